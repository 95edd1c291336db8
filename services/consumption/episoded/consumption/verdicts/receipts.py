"""Loads messages' receipts, and keeps the list of agents that acted on a message without being allowed to."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from asyncpg import Record

from episoded.consumption import tables
from episoded.consumption.rules.evidence import Receipt
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.storage import VerdictChanges
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete_by
from episoded.store.sql.statements import Statement

_RECEIPTS = Statement("""
select r.message, m.episode_id, m.live, m.namespace, m.msg_type, m.destination, m.sender,
       r.agent, r.outcome, r.first_received_at, r.received_at,
       coalesce(i.description, r.error) as error, i.at as interrupted_at,
       r.positions[cardinality(r.positions)] as position
from receipts r join messages m on m.position = r.message
left join interruptions i on (i.message, i.agent, i.episode_id) = (r.message, r.agent, m.episode_id)
                         and r.outcome = 'received'
where r.message = any(:messages) and (r.namespace = m.namespace) is not false
""")
_DELETE_UNEXPECTED = delete_by(tables.unexpected_consumptions.c.message)


class _Unexpected(NamedTuple):
    """A row of `unexpected_consumptions`. Of several agents of one kind, the first by name stands for all."""

    message: int
    consumer: str
    episode_id: str
    namespace: str
    msg_type: str | None
    agent: str
    received_at: datetime
    live: bool


async def load_receipts(
    db: Connection, changed: set[int], others: set[int], contexts: EpisodeContexts, changes: VerdictChanges
) -> dict[int, list[Receipt]]:
    """By message. For the `changed` messages, it also updates the unexpected consumptions."""
    if not changed and not others:
        return {}
    rows = await _RECEIPTS.rows(db, messages=changed | others)
    await contexts.load(db, [row["episode_id"] for row in rows])
    receipts = defaultdict(list)
    for row in rows:
        context = contexts.of(row["episode_id"], row["live"])
        kind = context.expectations.kind(row["agent"], context.participants)
        receipts[row["message"]].append(
            Receipt(
                row["agent"],
                kind,
                row["outcome"],
                row["first_received_at"],
                row["received_at"],
                row["error"],
                row["position"],
                row["interrupted_at"],
            )
        )
    if changed:
        found = sorted(
            _unexpected_in([row for row in rows if row["message"] in changed], contexts), reverse=True
        )
        await _save_unexpected(
            db, changed, {(each.message, each.consumer): each for each in found}.values(), changes
        )
    return receipts


def _unexpected_in(receipts: list[Record], contexts: EpisodeContexts) -> Iterator[_Unexpected]:
    for row in receipts:
        if row["outcome"] == "handled" and row["agent"] != row["sender"]:
            expectations, participants, workflow, _ = contexts.of(row["episode_id"], row["live"])
            kind = expectations.kind(row["agent"], participants)
            if not expectations.allows(kind, row["msg_type"], workflow, row["destination"]):
                place = (row["episode_id"] or "", row["namespace"] or "")
                yield _Unexpected(
                    row["message"],
                    kind,
                    *place,
                    row["msg_type"],
                    row["agent"],
                    row["received_at"],
                    row["live"],
                )


async def _save_unexpected(
    db: Connection, messages: set[int], found: Collection[_Unexpected], changes: VerdictChanges
) -> None:
    before, after = set(await _DELETE_UNEXPECTED.objects(db, _Unexpected, values=messages)), set(found)
    await copy(db, tables.unexpected_consumptions, after)
    episodes = {each.episode_id for each in before ^ after}
    changes.episodes |= episodes
    changes.dirty_episodes |= episodes
    changes.withdrawn_faults |= before - after
