"""Loads the obligations that share a body with some others: all of them, or where they are many, their anchors."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from episoded.consumption import tables
from episoded.consumption.rules.anchors import are_enough, choose_anchors
from episoded.consumption.rules.evidence import Receipt
from episoded.consumption.rules.obligations import Obligation
from episoded.store.database import Connection
from episoded.store.sql.derived import copy
from episoded.store.sql.statements import Statement

_MANY = 20
_BODY = [tables.anchors.c.content, tables.anchors.c.episode_id]
_BY_BODY = Statement(
    """
    select o.* from :batch cross join lateral (
        select * from obligations_and_copies o
        where o.match_key is null and (o.content, o.episode_id) = (batch.content, batch.episode_id) limit :most) o
    """,
    _BODY,
)
_ANCHORS = Statement(
    """
    select o.* from :batch join anchors a using (content, episode_id) cross join lateral (
        select * from obligations o where (o.message, o.expectation) = (a.message, a.expectation) offset 0) o
    """,
    _BODY,
)
_DELETE_ANCHORS = Statement(
    "delete from anchors a using :batch where (a.content, a.episode_id) = (batch.content, batch.episode_id)",
    _BODY,
)
_TAKEN_AT = Statement("""
select message, min(first_received_at) as at from receipts
where message = any(:messages) and outcome <> 'failed' group by 1
""")


class Body(NamedTuple):
    content: int
    episode_id: str


async def load_equal_bodies(
    db: Connection, *, new: Sequence[Obligation], removed: Sequence[Obligation], stored: Sequence[Obligation]
) -> tuple[list[Obligation], set[Body]]:
    """For the changed obligations that have no match key. Also returns the bodies that need new anchors."""
    await _DELETE_ANCHORS.run(db, batch=_by_body(removed).keys())
    changed = {
        (each.content, each.episode_id): each for each in (*new, *removed, *stored) if not each.match_key
    }
    found = await _BY_BODY.objects(db, Obligation, batch=changed.values(), most=_MANY)
    many = (
        {body for body, own in _by_body(found).items() if len(own) == _MANY} if len(found) >= _MANY else set()
    )
    if not many:
        return found, set()

    news, old = _by_body([*new, *stored]), _by_body(stored)
    anchors = _by_body(await _ANCHORS.objects(db, Obligation, batch=many))
    rows = await _TAKEN_AT.rows(db, messages=[each.message for body in anchors for each in news[body]])
    taken_at = {row["message"]: row["at"] for row in rows}
    anchored = {body for body, own in anchors.items() if are_enough(own, news[body], taken_at)}
    found = [each for each in found if (each.content, each.episode_id) not in many]
    found += [each for body in anchored for each in (*anchors[body], *old[body])]
    return found + await _BY_BODY.objects(db, Obligation, batch=many - anchored, most=None), many - anchored


async def save_anchors(
    db: Connection,
    bodies: Collection[Body],
    groups: Iterable[Sequence[Obligation]],
    receipts: Mapping[int, Sequence[Receipt]],
) -> None:
    """The groups hold all the obligations of those bodies."""
    if bodies:
        attempts = _by_body(each for group in groups for each in group)
        await _DELETE_ANCHORS.run(db, batch=bodies)
        await copy(
            db, tables.anchors, [each for body in bodies for each in choose_anchors(attempts[body], receipts)]
        )


def _by_body(obligations: Iterable[Obligation]) -> dict[Body, list[Obligation]]:
    found = defaultdict(list)
    for each in obligations:
        if not each.match_key:
            found[Body(each.content, each.episode_id)].append(each)
    return found
