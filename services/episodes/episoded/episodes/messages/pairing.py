"""Reads receipts, and pairs each with the message that it names. Pure."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple

from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.times import REORDERING
from episoded.episodes.decoding.messages import id_ref
from episoded.schemas.records import MessageConsumed
from episoded.store.events import Event

_LONGEST_ERROR = 2000
_LONG_BEFORE = timedelta(minutes=5)


class Receipt(NamedTuple):
    """A row of `receipts`."""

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
        """Of two records of one receipt, the one with the later outcome counts, whichever arrived first."""
        by_arrival = sorted((self, other), key=lambda receipt: receipt.received_at)
        later = max(
            by_arrival, key=lambda r: (r.outcome != "received", r.finished_at or r.at, r.at, r.outcome)
        )
        return later._replace(
            at=min(self.at, other.at),
            first_received_at=min(self.first_received_at, other.first_received_at),
            positions=sorted({*self.positions, *other.positions}),
        )


class Candidate(NamedTuple):
    """A message that a ref names. Repeats share their ref."""

    ref: bytes
    position: int
    namespace: str | None
    received_at: datetime


def ref_of(own_id: str | None, digest: str | None, body: str | None = None) -> bytes | None:
    """The hash by which a record names a message."""
    if own_id := as_name(own_id):
        return id_ref(own_id)
    if body is not None:
        return sha256(body.encode()).digest()
    return bytes.fromhex(digest) if digest else None


def read_receipt(record: MessageConsumed, event: Event) -> Receipt:
    identity = record.receipt_id or f"{record.timestamp.timestamp()} {record.outcome}"
    return Receipt(
        ref_of(record.consumed_id, record.consumed_sha256, record.body) or b"",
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


def pair(receipts: Iterable[Receipt], candidates: Mapping[bytes, list[Candidate]]) -> Iterator[Receipt]:
    """An agent's receipts pair with repeats in order. A message's own id counts within its namespace."""
    by_agent = defaultdict(list)
    for receipt in receipts:
        by_agent[receipt.ref, receipt.agent, receipt.namespace].append(receipt)
    for (ref, _, namespace), own in by_agent.items():
        named = candidates.get(ref, [])
        if namespace and own[0].consumed_id:
            same = [each for each in named if each.namespace == namespace]
            named = same or [each for each in named if not each.namespace]
        if len(own) > 1:
            own.sort(key=lambda receipt: (receipt.at, receipt.key))
        for receipt, message in zip(own, in_order(own, named), strict=True):
            yield receipt._replace(message=message)


def in_order(receipts: list[Receipt], repeats: list[Candidate]) -> list[int | None]:
    """Where repeats outnumber receipts, one from long before a receipt is skipped: the agent was not there yet."""
    if len(repeats) <= 1:
        return [repeats[0].position if repeats else None] * len(receipts)
    spare = spare_repeats(receipts, repeats)
    paired: list[int | None] = []
    index = 0
    for receipt in receipts:
        while spare > 0 and is_passed_over(receipt, repeats[index], repeats[index + 1]):
            index, spare = index + 1, spare - 1
        paired.append(repeats[min(index, len(repeats) - 1)].position)
        index += 1
    return paired


def spare_repeats(receipts: list[Receipt], repeats: list[Candidate]) -> int:
    return sum(each.received_at <= receipts[-1].received_at + REORDERING for each in repeats) - len(receipts)


def is_passed_over(receipt: Receipt, message: Candidate, following: Candidate) -> bool:
    """An id that a producer has given out again means the later message from then on."""
    if receipt.consumed_id and following.received_at <= receipt.first_received_at:
        return True
    return message.received_at < receipt.first_received_at - _LONG_BEFORE
