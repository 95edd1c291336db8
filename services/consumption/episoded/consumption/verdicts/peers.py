"""Loads the obligations whose evidence must be worked out together.

*Peers* are in one episode, or in none and in one namespace. Either they share a match key, and so compete for the
same follow-ups, or they have no key and share a body.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from typing import NamedTuple

from episoded.consumption import tables
from episoded.consumption.rules.evidence import FollowUp
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.verdicts.equal_bodies import Body, load_equal_bodies
from episoded.store.database import Connection
from episoded.store.sql.statements import Statement

_COLUMNS = tables.obligations.c
_OF_MESSAGES = Statement("select * from obligations_and_copies where message = any(:messages)")
_BY_KEY = Statement(
    """
    select o.* from :batch cross join lateral (
        select * from obligations_and_copies o
        where o.match_key = batch.match_key and o.episode_id in (batch.episode_id, '') offset 0) o
    """,
    [_COLUMNS.match_key, _COLUMNS.episode_id],
)
_BY_KEY_ANYWHERE = Statement("select * from obligations_and_copies where match_key = any(:keys)")


class Peers(NamedTuple):
    groups: list[list[Obligation]]
    """Those in which any evidence may have changed."""
    stored: list[Obligation]
    """The members of those groups that were loaded."""
    match_keys: set[bytes | None]
    """Of all the obligations that were looked at."""
    to_anchor: set[Body]


async def load_peers(
    db: Connection,
    *,
    new: Sequence[Obligation],
    removed: Sequence[Obligation],
    of_messages: Collection[int],
    new_follow_ups: Sequence[FollowUp],
    changed_follow_ups: Sequence[FollowUp],
) -> Peers:
    """Of the `new` and `removed` obligations, of those of some messages, and of those that follow-ups may serve."""
    named = await _OF_MESSAGES.objects(db, Obligation, messages=of_messages) if of_messages else []
    changed, follow_ups = [*new, *removed, *named], [*new_follow_ups, *changed_follow_ups]
    loaded, to_anchor = await load_equal_bodies(db, new=new, removed=removed, stored=named)
    loaded += await _load_by_key(db, changed, follow_ups)

    groups: dict[tuple[object, ...], list[Obligation]] = defaultdict(list)
    for each in (*new, *loaded):
        groups[_group_of(each)].append(each)
    if not loaded:
        return Peers(list(groups.values()), [], {each.match_key for each in new}, to_anchor)
    # A message may have thousands of follow-ups. Once it has its first, the later ones need no work.
    revised = {each.match_key for each in changed} | {each.match_key for each in changed_follow_ups}
    latest_first = sorted(new_follow_ups, key=attrgetter("received_at"), reverse=True)
    earliest = {each.match_key: each.received_at for each in latest_first}
    stored = []
    for each in loaded:
        is_alone = each.match_key not in revised and len(groups[_group_of(each)]) == 1
        if is_alone and each.answered_at and each.match_key and each.answered_at < earliest[each.match_key]:
            del groups[_group_of(each)]
        else:
            stored.append(each)
    return Peers(list(groups.values()), stored, {each.match_key for each in (*new, *loaded)}, to_anchor)


def _group_of(obligation: Obligation) -> tuple[object, ...]:
    place = obligation.episode_id or (obligation.namespace,)
    if obligation.match_key:
        return obligation.match_key, place
    return obligation.content, place, obligation.consumer, obligation.expectation


async def _load_by_key(
    db: Connection, obligations: Sequence[Obligation], follow_ups: Iterable[FollowUp]
) -> list[Obligation]:
    """A follow-up counts in its original's episode, or where either of them has none."""
    keyed: dict[object, Obligation | FollowUp] = {
        (each.match_key, each.episode_id): each for each in obligations if each.match_key
    }
    anywhere = set()
    for follow_up in follow_ups:
        if follow_up.episode_id:
            keyed[follow_up.match_key, follow_up.episode_id] = follow_up
        else:
            anywhere.add(follow_up.match_key)
    found = await _BY_KEY.objects(db, Obligation, batch=keyed.values())
    if anywhere:
        found += await _BY_KEY_ANYWHERE.objects(db, Obligation, keys=anywhere)
    return list({(each.message, each.expectation): each for each in found}.values())
