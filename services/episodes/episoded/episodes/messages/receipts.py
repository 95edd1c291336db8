"""Saves what agents record of the messages that they take and send. A receipt may come before its message."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from episoded.capture.parsing.names import as_name
from episoded.episodes import tables
from episoded.episodes.decoding.messages import Reported
from episoded.episodes.messages.marks import Mark, reader_of, resume
from episoded.episodes.messages.pairing import Candidate, Receipt, pair, read_receipt, ref_of
from episoded.episodes.messages.repeats import Identified
from episoded.schemas.records import MessageConsumed, MessageSent
from episoded.store.database import Connection
from episoded.store.events import storable
from episoded.store.sql.derived import copy, delete, delete_by, select_by, upsert
from episoded.store.sql.statements import Statement

_RECEIPTS = select_by(tables.receipts.c.ref)
_NAMED = """
select distinct r.ref, m.* from message_refs r cross join lateral (
    select position, namespace, received_at from messages where position = r.message offset 0) m
"""
_CANDIDATES = Statement(f"{_NAMED} where r.ref = any(:refs) order by received_at, position")
_MANY_REPEATS = 40
_IN_USE = Statement(
    "select exists (select from receipts) as receipts, exists (select from pairing_marks) as marks"
)
_MARKS = select_by(tables.pairing_marks.c.ref)
_DELETE_MARKS = delete_by(tables.pairing_marks.c.ref)
_SAVE_MARKS = upsert(tables.pairing_marks)
_CANDIDATES_AFTER = Statement(
    f"{_NAMED} where r.ref = :ref and r.message > :after order by received_at, position"
)
_OF_MESSAGES = select_by(tables.receipts.c.message)
_SAME = Statement(
    """
    select r.* from :batch cross join lateral (
        select * from receipts r where (r.ref, r.key) = (batch.ref, batch.key) offset 0) r
    """,
    list(tables.receipts.primary_key),
)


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


@dataclass
class _Pairing:
    stored: dict[tuple[bytes, bytes], Receipt] = field(default_factory=dict)
    """By ref and key: the receipts that were loaded."""
    paired: list[Receipt] = field(default_factory=list)
    candidates: dict[bytes, list[Candidate]] = field(default_factory=lambda: defaultdict(list))


async def save_receipts(
    db: Connection, records: list[Reported], identified: Identified, first_position: int
) -> ReceiptChanges:
    arrived = [
        read_receipt(record, event) for record, event in records if isinstance(record, MessageConsumed)
    ]
    if not (arrived or identified.messages or identified.aliases):
        return ReceiptChanges()
    [in_use] = await _IN_USE.rows(db)
    if not (arrived or in_use["receipts"] or in_use["marks"]):
        return ReceiptChanges()
    # Where a stored message changes, or gets another name, the marks no longer hold.
    revised = {each.ref for each in identified.aliases if each.message < first_position}
    revised.update(filter(None, (identified.messages[position].digest for position in identified.rewritten)))
    refs = [
        *(each.digest for each in identified.messages.values() if each.digest),
        *(each.ref for each in identified.aliases),
        *(each.ref for each in arrived),
    ]
    pairing, marks = _Pairing(), defaultdict(list)
    for mark in await _MARKS.objects(db, Mark, values=refs) if refs and in_use["marks"] else ():
        marks[mark.ref].append(mark)
    resumed = set()
    for ref, own in marks.items():
        news = [each for each in arrived if each.ref == ref]
        if ref not in revised and await _pair_from_marks(db, pairing, own, news, first_position):
            resumed.add(ref)
        else:
            await _DELETE_MARKS.run(db, values=[ref])
    if resumed:
        refs = [ref for ref in refs if ref not in resumed]
    await _pair_from_the_start(db, pairing, refs, [each for each in arrived if each.ref not in resumed])

    stored, candidates = pairing.stored, pairing.candidates
    changed = [each for each in pairing.paired if each != stored.get((each.ref, each.key))]
    outdated = [stored[each.ref, each.key] for each in changed if (each.ref, each.key) in stored]
    await delete(db, tables.receipts, outdated)
    await copy(db, tables.receipts, changed)
    repeated = resumed | {ref for ref, named in candidates.items() if len(named) > 1}
    return ReceiptChanges(
        messages={each.message for each in changed + outdated if each.message},
        unmatched_at=[each.received_at for each in changed + outdated if not each.message],
        among_repeats={each.positions[-1] for each in arrived if each.ref in repeated}
        | {each.position for ref in repeated for each in candidates[ref]},
    )


async def _pair_from_the_start(
    db: Connection, pairing: _Pairing, refs: list[bytes], arrived: list[Receipt]
) -> None:
    loaded = await _RECEIPTS.objects(db, Receipt, values=refs) if refs else []
    if not (receipts := _merged(pairing, loaded, arrived)):
        return
    candidates = pairing.candidates
    for candidate in await _CANDIDATES.objects(db, Candidate, refs={each.ref for each in receipts}):
        candidates[candidate.ref].append(candidate)
    pairing.paired += pair(receipts, candidates)

    of_many = defaultdict(list)
    for each in receipts:
        if len(candidates[each.ref]) >= _MANY_REPEATS:
            of_many[each.ref].append(each)
    results = (resume((), own, candidates[ref]) for ref, own in of_many.items())
    await _SAVE_MARKS.run(db, batch=[mark for _, marks in filter(None, results) for mark in marks])


async def _pair_from_marks(
    db: Connection, pairing: _Pairing, marks: list[Mark], arrived: list[Receipt], first_position: int
) -> bool:
    """For one ref. Returns whether the marks held."""
    ref, settled = marks[0].ref, {reader_of(each): each.message for each in marks}
    readers = {*map(reader_of, arrived), *(reader_of(each) for each in marks if each.is_open)}
    after = min([first_position - 1, *(settled.get(reader, 0) for reader in readers)])
    repeats = await _CANDIDATES_AFTER.objects(db, Candidate, ref=ref, after=after)
    loaded = [
        each
        for each in await _OF_MESSAGES.objects(db, Receipt, values=[each.position for each in repeats])
        if each.ref == ref and (each.message or 0) > settled[reader_of(each)]
    ]
    loaded += await _SAME.objects(db, Receipt, batch=arrived)
    if not (result := resume(marks, _merged(pairing, loaded, arrived), repeats)):
        return False
    paired, advanced = result
    pairing.paired += paired
    pairing.candidates[ref] = repeats
    await _SAVE_MARKS.run(db, batch=set(advanced).difference(marks))
    return True


def _merged(pairing: _Pairing, loaded: list[Receipt], arrived: list[Receipt]) -> Collection[Receipt]:
    receipts = {(each.ref, each.key): each for each in loaded}
    pairing.stored |= receipts
    for each in arrived:
        earlier = receipts.get((each.ref, each.key))
        receipts[each.ref, each.key] = earlier.merged(each) if earlier else each
    return receipts.values()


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
