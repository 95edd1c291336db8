"""Receipts, paired with their messages whichever comes first, and what agents sent in answer to what."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple

from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.times import REORDERING
from episoded.episodes.decoding.messages import Reported, id_ref
from episoded.schemas.records import MessageConsumed, MessageSent
from episoded.store.database import Connection, columns
from episoded.store.events import Event

_LONGEST_ERROR = 2000
_LONG_BEFORE = timedelta(minutes=5)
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


class _Twin(NamedTuple):
    position: int
    namespace: str | None
    received_at: datetime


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


async def save_receipts(
    db: Connection, reports: list[Reported], new_refs: list[bytes]
) -> tuple[set[int], list[datetime]]:
    """`new_refs` name the batch's messages.

    Returns the messages whose receipts changed, and when the changed ones with no message were received.
    """
    arrived = [_read(record, event) for record, event in reports if isinstance(record, MessageConsumed)]
    refs = new_refs + [receipt.ref for receipt in arrived]
    rows = await db.fetch("select * from receipts where ref = any($1::bytea[])", refs) if refs else []
    stored = {(row[0], row[1]): Receipt(*row) for row in rows}
    receipts = dict(stored)
    for receipt in arrived:
        earlier = receipts.get(receipt[:2])
        receipts[receipt[:2]] = earlier.merged(receipt) if earlier else receipt
    if not receipts:
        return set(), []
    named = defaultdict(list)
    for ref, position, namespace, received_at in await db.fetch(_MESSAGES, {ref for ref, _ in receipts}):
        named[ref].append(_Twin(position, namespace, received_at))
    changed = [receipt for receipt in _pair(receipts.values(), named) if receipt != stored.get(receipt[:2])]
    outdated = [stored[receipt[:2]] for receipt in changed if receipt[:2] in stored]
    if outdated:
        await db.execute(_FORGET, *columns(outdated)[:2])
    if changed:
        await db.copy_records_to_table("receipts", records=changed, columns=Receipt._fields)
    unmatched = [receipt.received_at for receipt in changed + outdated if not receipt.message]
    return {receipt.message for receipt in changed + outdated if receipt.message}, unmatched


def _pair(receipts: Iterable[Receipt], named: dict[bytes, list[_Twin]]) -> Iterable[Receipt]:
    """An agent's receipts pair with twins in order. An id counts within its namespace."""
    by_agent = defaultdict(list)
    for receipt in receipts:
        by_agent[receipt.ref, receipt.agent, receipt.namespace].append(receipt)
    for (ref, _, namespace), own in by_agent.items():
        twins = named.get(ref, [])
        if namespace and own[0].consumed_id:
            same = [twin for twin in twins if twin.namespace == namespace]
            twins = same or [twin for twin in twins if not twin.namespace]
        if len(own) > 1:
            own.sort(key=lambda receipt: (receipt.at, receipt.key))
        for receipt, message in zip(own, _in_order(own, twins), strict=True):
            yield Receipt(*receipt[:-1], message)


def _in_order(receipts: list[Receipt], twins: list[_Twin]) -> list[int | None]:
    """While there are twins to spare, one sent long before a receipt is passed over: the agent was not there."""
    if len(twins) <= 1:
        return [twins[0].position if twins else None] * len(receipts)
    spare = sum(twin.received_at <= receipts[-1].received_at + REORDERING for twin in twins) - len(receipts)
    paired: list[int | None] = []
    index = 0
    for receipt in receipts:
        while spare > 0 and twins[index].received_at < receipt.first_received_at - _LONG_BEFORE:
            index, spare = index + 1, spare - 1
        paired.append(twins[min(index, len(twins) - 1)].position)
        index += 1
    return paired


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
