"""Receipts, paired with their messages whichever comes first, and what agents sent in answer to what."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from episoded.capture.decode import Reported, id_ref
from episoded.capture.reader import as_name
from episoded.schemas.records import MessageConsumed, MessageSent
from episoded.store.database import Connection, columns
from episoded.store.events import Event

_LONGEST_ERROR = 2000
_MESSAGES = """
select distinct ref, position, namespace, received_at from refs join messages on position = message
where ref = any($1::bytea[]) order by received_at, position
"""
_FORGET = """
delete from receipts r using unnest($1::bytea[], $2::bytea[]) as old (ref, key)
where (r.ref, r.key) = (old.ref, old.key)
"""


class Receipt(NamedTuple):
    ref: bytes
    key: bytes
    agent: str
    namespace: str | None
    consumed_id: str | None
    outcome: str
    at: datetime
    finished_at: datetime | None
    error: str | None
    first_received_at: datetime
    received_at: datetime
    positions: list[int]
    message: int | None = None

    def merged(self, other: "Receipt") -> "Receipt":
        """Of two records of one receipt, the later stands, whichever came first."""
        by_arrival = sorted((self, other), key=lambda receipt: receipt.received_at)
        later = max(
            by_arrival, key=lambda r: (r.outcome != "received", r.finished_at or r.at, r.at, r.outcome)
        )
        return later._replace(
            at=min(self.at, other.at),
            first_received_at=min(self.first_received_at, other.first_received_at),
            positions=sorted({*self.positions, *other.positions}),
        )


def _ref(own_id: str | None, digest: str | None, body: str | None = None) -> bytes | None:
    if own_id := as_name(own_id):
        return id_ref(own_id)
    if body is not None:
        return sha256(body.encode()).digest()
    return bytes.fromhex(digest) if digest else None


def _read(record: MessageConsumed, event: Event) -> Receipt:
    identity = record.receipt_id or f"{record.timestamp.timestamp()} {record.outcome}"
    return Receipt(
        _ref(record.consumed_id, record.consumed_sha256, record.body) or b"",
        sha256(f"{record.namespace}\0{record.sender}\0{identity}".encode()).digest()[:12],
        as_name(record.sender) or "",
        as_name(record.namespace),
        as_name(record.consumed_id),
        record.outcome,
        record.timestamp,
        record.finished_at,
        record.error and record.error[:_LONGEST_ERROR],
        event.received_at,
        event.received_at,
        [event.position],
    )


async def save_receipts(db: Connection, reports: list[Reported], new_refs: list[bytes]) -> set[int]:
    """`new_refs` name the batch's messages. Returns the messages whose receipts changed."""
    arrived = [_read(record, event) for record, event in reports if isinstance(record, MessageConsumed)]
    refs = new_refs + [receipt.ref for receipt in arrived]
    rows = await db.fetch("select * from receipts where ref = any($1::bytea[])", refs) if refs else []
    stored = {(row[0], row[1]): Receipt(*row) for row in rows}
    receipts = dict(stored)
    for receipt in arrived:
        earlier = receipts.get(receipt[:2])
        receipts[receipt[:2]] = earlier.merged(receipt) if earlier else receipt
    if not receipts:
        return set()
    named = defaultdict(list)
    for ref, position, namespace, _ in await db.fetch(_MESSAGES, {ref for ref, _ in receipts}):
        named[ref].append((position, namespace))
    changed = [receipt for receipt in _pair(receipts.values(), named) if receipt != stored.get(receipt[:2])]
    outdated = [stored[receipt[:2]] for receipt in changed if receipt[:2] in stored]
    if outdated:
        await db.execute(_FORGET, *columns(outdated)[:2])
    if changed:
        await db.copy_records_to_table("receipts", records=changed, columns=Receipt._fields)
    return {receipt.message for receipt in changed + outdated if receipt.message}


def _pair(receipts: Iterable[Receipt], named: dict[bytes, list[tuple[int, str | None]]]) -> Iterable[Receipt]:
    """An agent's receipts pair with twins in order. An id counts within its namespace."""
    by_agent = defaultdict(list)
    for receipt in receipts:
        by_agent[receipt.ref, receipt.agent, receipt.namespace].append(receipt)
    for (ref, _, namespace), own in by_agent.items():
        twins = named.get(ref, [])
        if namespace and own[0].consumed_id:
            twins = [twin for twin in twins if twin[1] == namespace] or [
                twin for twin in twins if not twin[1]
            ]
        if len(own) > 1:
            own.sort(key=lambda receipt: (receipt.at, receipt.key))
        for number, receipt in enumerate(own):
            yield Receipt(*receipt[:-1], twins[min(number, len(twins) - 1)][0] if twins else None)


async def save_causes(db: Connection, reports: list[Reported]) -> None:
    causes = [
        (
            _ref(None, record.sent_sha256, record.body),
            _ref(record.caused_by_id, record.caused_by_sha256),
            at.position,
        )
        for record, at in reports
        if isinstance(record, MessageSent)
    ]
    if causes:
        await db.copy_records_to_table("causes", records=causes)
