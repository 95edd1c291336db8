"""Saves what agents record of the messages that they take and send. A receipt may come before its message."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from episoded.capture.parsing.names import as_name
from episoded.episodes import tables
from episoded.episodes.decoding.messages import Reported
from episoded.episodes.messages.pairing import Candidate, Receipt, pair, read_receipt, ref_of
from episoded.schemas.records import MessageConsumed, MessageSent
from episoded.store.database import Connection
from episoded.store.events import storable
from episoded.store.sql.derived import copy, delete, select_by
from episoded.store.sql.statements import Statement

_RECEIPTS = select_by(tables.receipts.c.ref)
_CANDIDATES = Statement("""
select distinct ref, position, namespace, received_at from message_refs join messages on position = message
where ref = any(:refs) order by received_at, position
""")


class _Send(NamedTuple):
    digest: bytes | None
    position: int
    cause_ref: bytes | None
    agent: str
    at: datetime
    destination: str
    outcome: str
    error: str | None


@dataclass
class ReceiptChanges:
    messages: set[int] = field(default_factory=set)
    """The messages whose receipts changed."""
    unmatched_at: list[datetime] = field(default_factory=list)
    """Arrival times of the receipts that became matched or unmatched in this batch."""
    among_repeats: set[int] = field(default_factory=set)
    """Positions of the repeats that have receipts, and of those receipts. Each may shift the pairing of others."""


async def save_receipts(
    db: Connection, records: list[Reported], new_refs: Collection[bytes]
) -> ReceiptChanges:
    """`new_refs` name the batch's messages."""
    arrived = [
        read_receipt(record, event) for record, event in records if isinstance(record, MessageConsumed)
    ]
    refs = [*new_refs, *(receipt.ref for receipt in arrived)]
    loaded = await _RECEIPTS.objects(db, Receipt, values=refs) if refs else []
    stored = {(each.ref, each.key): each for each in loaded}
    receipts = dict(stored)
    for each in arrived:
        earlier = receipts.get((each.ref, each.key))
        receipts[each.ref, each.key] = earlier.merged(each) if earlier else each
    if not receipts:
        return ReceiptChanges()
    candidates = defaultdict(list)
    for candidate in await _CANDIDATES.objects(db, Candidate, refs={ref for ref, _ in receipts}):
        candidates[candidate.ref].append(candidate)

    changed = [
        each for each in pair(receipts.values(), candidates) if each != stored.get((each.ref, each.key))
    ]
    outdated = [stored[each.ref, each.key] for each in changed if (each.ref, each.key) in stored]
    await delete(db, tables.receipts, outdated)
    await copy(db, tables.receipts, changed)
    repeated = {ref for ref, named in candidates.items() if len(named) > 1}
    return ReceiptChanges(
        messages={each.message for each in changed + outdated if each.message},
        unmatched_at=[each.received_at for each in changed + outdated if not each.message],
        among_repeats={each.positions[-1] for each in arrived if each.ref in repeated}
        | {each.position for ref in repeated for each in candidates[ref]},
    )


async def save_sends(db: Connection, records: list[Reported]) -> None:
    sends = [
        _Send(
            ref_of(None, record.sent_sha256, record.body),
            event.position,
            ref_of(record.caused_by_id, record.caused_by_sha256),
            as_name(record.sender) or "",
            record.timestamp,
            as_name(record.destination) or "",
            record.outcome,
            record.error and storable(record.error),
        )
        for record, event in records
        if isinstance(record, MessageSent)
    ]
    await copy(db, tables.sends, sends)
