"""What senders' own numbers and totals show: which messages never reached the bus."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from typing import NamedTuple

from episoded.capture.parsing.names import as_name
from episoded.consumption.rules.obligations import WaitingFor
from episoded.consumption.rules.verdicts import MonitorCoverage
from episoded.episodes.gaps.coverage import Gap, hiding, set_aside_during
from episoded.schemas.profile import Count

_LARGEST_TOTAL = 10**12
_MOST_DIGITS = 18


def as_number(value: object) -> int | None:
    """A whole number that is not negative, whether it was sent as a number or as text."""
    text = as_name(value) or ""
    return int(text) if text.isascii() and text.isdigit() and len(text) <= _MOST_DIGITS else None


@dataclass
class Tally:
    """A row of `tallies`: one episode's messages of one counted type. It does not depend on their order."""

    episode_id: str
    msg_type: str
    seen: int = 0
    # The numbers seen, as runs without holes, in order. The four lists have one entry for each run.
    firsts: list[int] = field(default_factory=list)
    lasts: list[int] = field(default_factory=list)
    earliest_at: list[datetime] = field(default_factory=list)
    last_number_at: list[datetime] = field(default_factory=list)
    unnumbered: bool = False
    repeated_number: int | None = None
    lowest_total: int | None = None
    highest_total: int | None = None
    unusable_total: bool = False
    total_at: datetime | None = None

    def add_message(self, number: int | None, received_at: datetime, is_resent: bool) -> None:
        """A message that is sent again with the same body is one piece of work, and so no repeated number."""
        if number is None:
            self.unnumbered, self.seen = True, self.seen + (not is_resent)
            return
        index = bisect_right(self.firsts, number)
        if index and number <= self.lasts[index - 1]:
            self._add_again(index - 1, number, received_at, is_resent)
            return
        self.seen += 1
        if index and number == self.lasts[index - 1] + 1:
            index -= 1
            self.lasts[index], self.last_number_at[index] = number, received_at
            self.earliest_at[index] = min(received_at, self.earliest_at[index])
        else:
            self.firsts.insert(index, number)
            self.lasts.insert(index, number)
            self.earliest_at.insert(index, received_at)
            self.last_number_at.insert(index, received_at)
        if index + 1 < len(self.firsts) and self.firsts[index + 1] == number + 1:
            del self.firsts[index + 1], self.lasts[index], self.last_number_at[index]
            self.earliest_at[index] = min(self.earliest_at.pop(index + 1), self.earliest_at[index])

    def _add_again(self, run: int, number: int, received_at: datetime, is_resent: bool) -> None:
        self.earliest_at[run] = min(received_at, self.earliest_at[run])
        if number == self.lasts[run]:
            self.last_number_at[run] = min(received_at, self.last_number_at[run])
        if not is_resent:
            self.repeated_number = (
                number if self.repeated_number is None else min(number, self.repeated_number)
            )

    def add_total(self, value: object, received_at: datetime) -> None:
        total = as_number(value)
        if total is None or total > _LARGEST_TOTAL:
            self.unusable_total = True
            return
        self.lowest_total = total if self.lowest_total is None else min(total, self.lowest_total)
        self.highest_total = max(total, self.highest_total or 0)
        self.total_at = min(received_at, self.total_at or received_at)

    @property
    def total(self) -> int | None:
        """None unless one usable total was announced."""
        agreed = self.lowest_total == self.highest_total and not self.unusable_total
        return self.lowest_total if agreed else None


def first_number(tally: Tally, count: Count) -> int:
    return count.first if count.first is not None else min([1, *tally.firsts[:1]])


def numbering_problem(tally: Tally, count: Count) -> str | None:
    """Why no hole in this tally can be trusted."""
    if count.sequence and tally.unnumbered:
        return f"a {count.message} has no whole number in `{count.sequence.field}`"
    if tally.repeated_number is not None:
        return f"different {count.message} messages have the number {tally.repeated_number}"
    if tally.firsts and tally.firsts[0] < first_number(tally, count):
        return f"a {count.message} has the number {tally.firsts[0]}, although numbers begin at {count.first}"
    if tally.total is not None and tally.total < (counted := _highest_count(tally, count)):
        return f"a total of {tally.total:,} was announced, but {count.message} was counted up to {counted:,}"
    return None


def total_problem(tally: Tally, count: Count, has_settled: bool) -> str | None:
    """Why we cannot tell whether messages are missing at the end."""
    if count.total is None or tally.total is not None:
        return None
    where = f"`{count.total.field}` of {count.total.message}"
    if tally.unusable_total:
        return f"{where} is not a plausible total"
    if tally.lowest_total is not None:
        return f"{where} was announced both as {tally.lowest_total:,} and as {tally.highest_total:,}"
    return f"no total was announced in {where}" if has_settled else None


def _highest_count(tally: Tally, count: Count) -> int:
    return tally.lasts[-1] - first_number(tally, count) + 1 if tally.lasts else tally.seen


class Hole(NamedTuple):
    """Consecutive messages that were counted, and not seen."""

    first: int | None
    """None where messages have no numbers, and only the total shows that some are lacking."""
    size: int
    after: datetime | None
    """When the message before it was received. None if it is at the start."""
    revealed_at: datetime
    """When a higher number, or the total, was first received."""
    shown_by: str


def holes_in(tally: Tally, count: Count) -> Iterator[Hole]:
    total, total_at = tally.total, tally.total_at if tally.total is not None else None
    revealed = list(accumulate(reversed(tally.earliest_at), min))[::-1]
    expected, after = first_number(tally, count), None
    for run, first in enumerate(tally.firsts):
        if first > expected:
            jump = f"jumps from {expected - 1:,} to {first:,}" if run else f"begins at {first:,}"
            revealed_at = min(revealed[run], total_at or revealed[run])
            yield Hole(expected, first - expected, after, revealed_at, f"the numbering {jump}")
        expected, after = tally.lasts[run] + 1, tally.last_number_at[run]
    if count.total and total and total_at and (lacking := total - _highest_count(tally, count)) > 0:
        shown_by = f"{count.total.message} announced {total:,}, and {tally.seen:,} were seen"
        yield Hole(expected if count.sequence else None, lacking, after, total_at, shown_by)


class HoleCoverage(NamedTuple):
    """How far we were able to see an episode's counted messages."""

    horizon: datetime
    first_at: datetime
    live: bool = True
    saw_start: bool = True
    gaps: Sequence[Gap] = ()
    monitor: MonitorCoverage = MonitorCoverage()
    unannounced_files: Sequence[datetime] = ()
    """When the monitor's rows were made of those files that such a message should have announced, and none did."""
    episode_id: str | None = None


class HoleDecision(NamedTuple):
    state: str
    """missing, unknown or pending."""
    deadline: datetime
    reason: str
    waiting_for: WaitingFor | None = None


def decide_hole(hole: Hole, count: Count, problem: str | None, coverage: HoleCoverage) -> HoleDecision:
    """Messages overtake each other, so a hole has until its deadline to fill."""
    start, deadline = hole.after or coverage.first_at, hole.revealed_at + count.within
    if problem:
        return HoleDecision("unknown", deadline, problem)
    if deadline > coverage.horizon:
        return HoleDecision("pending", deadline, hole.shown_by, WaitingFor.DEADLINE)
    if hole.after is None and not coverage.saw_start:
        return HoleDecision(
            "unknown", deadline, f"{hole.shown_by}, but the start of the run was not recorded"
        )
    if sum(start < made_at <= deadline for made_at in coverage.unannounced_files) >= hole.size:
        return HoleDecision(
            "unknown", deadline, f"{hole.shown_by}, but the monitor has files that fill the hole"
        )
    if why := set_aside_during(coverage.gaps, start, deadline, coverage.episode_id):
        return HoleDecision("unknown", deadline, f"{hole.shown_by}, but {why}")
    gap = next(hiding(coverage.gaps, start, hole.revealed_at, live=coverage.live, records_too=False), None)
    if gap is None:
        return HoleDecision("missing", deadline, hole.shown_by)
    monitor = coverage.monitor
    if not monitor.has_rows or (monitor.is_behind(deadline) and monitor.outage):
        return HoleDecision(
            "unknown", deadline, f"{hole.shown_by}, but the {gap.source} source was blind: {gap.reason}"
        )
    if monitor.is_behind(deadline):
        return HoleDecision("pending", deadline, hole.shown_by, WaitingFor.MONITOR)
    return HoleDecision("missing", deadline, f"{hole.shown_by}, and the monitor has no trace of them either")


def is_unbroken_across(tally: Tally, count: Count, gap: Gap) -> bool:
    """Whether every number was seen from before the gap to after it, or to the announced end."""
    if gap.ended_at is None or not count.sequence or numbering_problem(tally, count):
        return False
    if not tally.lasts or max(tally.last_number_at) < gap.started_at:
        return False
    goes_past = tally.total is not None or any(at > gap.ended_at for at in tally.last_number_at[-1:])
    return goes_past and not any(
        (hole.after is None or hole.after <= gap.ended_at) and hole.revealed_at >= gap.started_at
        for hole in holes_in(tally, count)
    )
