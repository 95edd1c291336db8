"""Loads messages' receipts, and keeps the list of agents that acted on a message without being allowed to."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from asyncpg import Record

from episoded.consumption import tables
from episoded.consumption.rules.attempts import Publisher
from episoded.consumption.rules.evidence import Receipt
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.storage import VerdictChanges
from episoded.episodes.changes import Changes
from episoded.episodes.messages.pairing import ref_of
from episoded.schemas.records import MessageSent
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete_by
from episoded.store.sql.statements import Statement

_RECEIPTS = Statement("""
select r.message, m.episode_id, m.live, m.namespace, m.msg_type, m.destination, m.sender,
       r.agent, r.outcome, r.at, r.first_received_at, r.received_at,
       coalesce(i.description, r.error) as error, i.at as interrupted_at,
       r.positions[cardinality(r.positions)] as position
from receipts r join messages m on m.position = r.message
left join interruptions i on (i.message, i.agent, i.episode_id) = (r.message, r.agent, m.episode_id)
                         and r.outcome = 'received'
where r.message = any(:messages) and (r.namespace = m.namespace) is not false
""")
# A copy has its original's bytes, so only the destination tells whose send it was.
_PUBLISHERS = Statement("""
select m.position, m.episode_id, m.live, (
    select s.agent from sends s where (s.digest, s.destination, s.outcome) = (m.digest, m.destination, 'sent')
    order by abs(extract(epoch from s.at - m.received_at)), s.agent limit 1) as agent
from messages m where m.position = any(:messages)
""")
_SENT_COPIES = Statement("""
select m.position from sends s join messages m on (m.digest, m.destination) = (s.digest, s.destination)
where s.digest = any(:digests)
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
                row["at"],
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


async def load_publishers(
    db: Connection, obligations: Iterable[Obligation], contexts: EpisodeContexts
) -> dict[int, Publisher]:
    """By message, for the retries and dead letters among them whose sending was recorded."""
    copies = {each.message for each in obligations if each.redelivery}
    rows = [row for row in await _PUBLISHERS.rows(db, messages=copies) if row["agent"]] if copies else []
    await contexts.load(db, [row["episode_id"] for row in rows])
    publishers = {}
    for row in rows:
        context = contexts.of(row["episode_id"], row["live"])
        kind = context.expectations.kind(row["agent"], context.participants)
        publishers[row["position"]] = Publisher(row["agent"], kind)
    return publishers


async def copies_with_new_publishers(db: Connection, batch: Changes) -> set[int]:
    """The retries and dead letters whose sending the batch records."""
    digests = {
        ref_of(None, record.sent_sha256, record.body)
        for record, event in batch.records
        if isinstance(record, MessageSent) and batch.profiles.in_force(event.live).copy_at(record.destination)
    }
    return set(await _SENT_COPIES.column(db, digests=digests)) if digests else set()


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
