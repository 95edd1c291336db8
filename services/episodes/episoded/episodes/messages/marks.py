"""Pairs receipts with the repeats of a body that is sent over and over, without going back to the first. Pure.

A *mark* says how far one agent's receipts are paired for good: no number of spare repeats would pair them otherwise.
Pairing goes on from there, unless some news comes before the mark.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from episoded.capture.parsing.times import BEGINNING, REORDERING
from episoded.episodes.messages.pairing import Candidate, Receipt, in_order, is_passed_over, spare_repeats

# An agent's newest receipts may still be updated, or be overtaken. They stay open until it has long been silent.
_KEPT_OPEN = 20
_LONG_SILENCE = timedelta(minutes=5)
_IN_ORDER = attrgetter("at", "key")


class Mark(NamedTuple):
    """A row of `pairing_marks`."""

    ref: bytes
    agent: str
    namespace: str
    message: int = 0
    message_received_at: datetime = BEGINNING
    at: datetime = BEGINNING
    key: bytes = b""
    has_skipped: bool = False
    is_open: bool = True


def reader_of(each: Receipt | Mark) -> tuple[bytes, str, str]:
    return each.ref, each.agent, each.namespace or ""


def resume(
    marks: Iterable[Mark], receipts: Iterable[Receipt], repeats: Sequence[Candidate]
) -> tuple[list[Receipt], list[Mark]] | None:
    """For one ref: the open receipts, paired, and the new marks. None if all must be paired from the start.

    `repeats` are in the order received. They include the new ones, and all that follow the marks of those receipts.
    """
    by_reader: dict[tuple[bytes, str, str], list[Receipt]] = defaultdict(list)
    for each in sorted(receipts, key=_IN_ORDER):
        by_reader[reader_of(each)].append(each)
    stored = {reader: Mark(*reader) for reader in by_reader} | {reader_of(each): each for each in marks}
    paired, advanced = [], []
    for reader, mark in stored.items():
        own, later = by_reader[reader], [each for each in repeats if each.position > mark.message]
        if not _still_holds(mark, own, later):
            return None
        if own:
            own = [each._replace(message=to) for each, to in zip(own, in_order(own, later), strict=True)]
            paired += own
            advanced.append(_advanced(mark, own, later))
    return paired, advanced


def _still_holds(mark: Mark, own: list[Receipt], later: list[Candidate]) -> bool:
    if later and later[0].received_at < mark.message_received_at:
        return False
    if not own:
        return True
    # A message's own id counts only within its namespace, which marks do not allow for.
    if not later or any(each.consumed_id for each in own):
        return False
    return not mark.message or (
        _IN_ORDER(own[0]) > _IN_ORDER(mark)
        and mark.message_received_at <= own[-1].received_at + REORDERING
        and not (mark.has_skipped and spare_repeats(own, later) < 0)
    )


def _advanced(mark: Mark, own: list[Receipt], later: list[Candidate]) -> Mark:
    is_silent = later[-1].received_at - own[-1].received_at > _LONG_SILENCE
    index_of = {each.position: index for index, each in enumerate(later)}
    # The repeats after a mark are loaded by position, so it can stand only where both orders agree.
    cuts, highest = set(), 0
    for each, expected in zip(later, sorted(index_of), strict=True):
        highest = max(highest, each.position)
        if each.position == highest == expected:
            cuts.add(highest)

    advanced = mark._replace(is_open=True)
    for number, receipt in enumerate(own if is_silent else own[:-_KEPT_OPEN]):
        index = index_of[receipt.message or 0]
        repeat = later[index]
        if index == len(later) - 1 or is_passed_over(receipt, repeat, later[index + 1]):
            break
        if repeat.position in cuts:
            advanced = Mark(
                *reader_of(mark),
                repeat.position,
                repeat.received_at,
                receipt.at,
                receipt.key,
                has_skipped=mark.has_skipped or index > number,
                is_open=receipt is not own[-1],
            )
    return advanced
