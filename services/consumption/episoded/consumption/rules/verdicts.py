"""The verdict on an obligation. Never accuse without evidence, and never reassure without it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from episoded.capture.parsing.times import BEGINNING
from episoded.consumption.rules.obligations import Obligation, Verdict, WaitingFor
from episoded.consumption.rules.offsets import Standing
from episoded.consumption.rules.participants import Participants
from episoded.consumption.rules.subscribers import Subscribers, nobody_subscribed
from episoded.episodes.gaps.coverage import Gap, hiding, set_aside_during
from episoded.schemas.profile import ANY


class Decision(NamedTuple):
    """The fields of an obligation that have the same names."""

    verdict: Verdict
    waiting_for: WaitingFor | None = None
    deadline: datetime | None = None
    reason: str | None = None

    def put_in(self, obligation: Obligation) -> None:
        obligation.verdict, obligation.waiting_for = self.verdict, self.waiting_for
        obligation.deadline, obligation.reason = self.deadline, self.reason

    def applied_to(self, obligation: Obligation) -> Obligation:
        """A new version of it."""
        decided = obligation.copy()
        self.put_in(decided)
        return decided


class Drop(NamedTuple):
    """A period in which an agent had to drop records."""

    agent: str
    kind: str
    started_at: datetime
    ended_at: datetime


class MonitorCoverage(NamedTuple):
    """How much of the monitor's evidence on an obligation we have."""

    message_is_a_copy: bool = False
    """We know the message only from the monitor, so its follow-up may be known only there too."""
    unread: Sequence[str] | None = None
    """The kinds of file whose table could not be read. None if the episode's execution was never read."""
    file_kind: str | None = None
    """The kind of file row that would be evidence."""
    polled: bool = False
    """False after a backfill, which has read all that there will be."""
    read_through: datetime = BEGINNING
    outage: str | None = None
    """Why it cannot be read now."""

    @property
    def has_rows(self) -> bool:
        """Whether its rows of the files in question are read."""
        return self.unread is not None and self.file_kind is not None and self.file_kind not in self.unread

    def is_behind(self, deadline: datetime) -> bool:
        return self.polled and self.read_through < deadline


@dataclass
class Coverage:
    """How far we were able to see whether an obligation was met."""

    deadline: datetime
    """Stretched by the consumer's backlog."""
    horizon: datetime
    gaps: Sequence[Gap] = ()
    held_from: Mapping[tuple[str, datetime], datetime] = field(default_factory=dict)
    """By a gap's source and start: from when an unbroken sequence shows that the broker held the messages."""
    drops: Sequence[Drop] = ()
    participants: Participants = field(default_factory=Participants)
    recording_kinds: frozenset[str] = frozenset()
    """The kinds of agent known to send records in its namespace. Needed only for a message in no episode."""
    monitor: MonitorCoverage = field(default_factory=MonitorCoverage)
    subscribers: Subscribers = field(default_factory=Subscribers)
    recorded_since: datetime | None = BEGINNING
    """From when on some agent of the consumer's kind has sent records; None if none ever has."""
    unreadable_follow_up: str | None = None
    """Names a reject that may be the follow-up."""
    group: Standing = field(default_factory=Standing)


_CONSUMED = Decision(Verdict.CONSUMED)
_PENDING = Decision(Verdict.PENDING, WaitingFor.DEADLINE)
# Evidence that came after the earliest deadline may have waited in a backlog. It counts as timely until a
# watermark has worked out the real deadline.
_CONSUMED_SO_FAR = Decision(Verdict.CONSUMED, WaitingFor.DEADLINE)


def decide(obligation: Obligation, coverage: Coverage | None = None) -> Decision:
    """From its evidence. The `coverage` is given once a watermark has passed its earliest deadline."""
    if obligation.evidence_at:
        if obligation.evidence_at <= obligation.earliest_deadline:
            return _CONSUMED
        if coverage is None:
            return _CONSUMED_SO_FAR
        in_time = obligation.evidence_at <= coverage.deadline
        return Decision(Verdict.CONSUMED if in_time else Verdict.LATE, deadline=coverage.deadline)
    if obligation.failed_by:
        return Decision(Verdict.FAILED, reason=f"{obligation.failed_by} failed: {obligation.error}")
    if coverage is None or coverage.deadline > coverage.horizon:
        return _PENDING

    if why := set_aside_during(
        coverage.gaps, obligation.received_at, coverage.deadline, obligation.episode_id
    ):
        return Decision(Verdict.UNKNOWN, deadline=coverage.deadline, reason=why)
    gap = _gap_before_deadline(obligation, coverage)
    # Whatever a gap hid on the bus, a consumer that did the work has left a row in the monitor.
    rows_settle_gap = bool(gap and obligation.match_key and coverage.monitor.has_rows)
    if gap and not rows_settle_gap:
        reason = f"the {gap.source} source was blind before the deadline: {gap.reason}"
        return Decision(Verdict.UNKNOWN, deadline=coverage.deadline, reason=reason)
    needs_file_row = rows_settle_gap or bool(obligation.match_key and not obligation.follow_up_type)
    needs_monitor = needs_file_row or coverage.monitor.message_is_a_copy
    absence = nobody_subscribed(
        coverage.subscribers, obligation.consumer, obligation.received_at, obligation.live
    )
    group = coverage.group
    doubt = (
        _doubt_about_agents(obligation, coverage)
        or (None if absence else coverage.unreadable_follow_up or _doubt_about_history(obligation, coverage))
        or (_doubt_in_the_monitor(coverage) if needs_monitor else None)
    )
    if doubt and not group.never_fetched:
        return Decision(Verdict.UNKNOWN, deadline=coverage.deadline, reason=_joined(group.doubt, doubt))
    if needs_monitor and not doubt and coverage.monitor.is_behind(coverage.deadline):
        return Decision(Verdict.PENDING, WaitingFor.MONITOR, coverage.deadline)
    reason = _nothing_was_seen(obligation, coverage.deadline)
    if needs_file_row:
        reason = f"no matching file row and {reason}"
    reason = _joined(group.never_fetched or group.unanswered, absence, obligation.error, reason, group.doubt)
    return Decision(Verdict.UNCONSUMED, deadline=coverage.deadline, reason=reason)


def _joined(*reasons: str | None) -> str:
    return "; ".join(filter(None, reasons))


def _gap_before_deadline(obligation: Obligation, coverage: Coverage) -> Gap | None:
    """An unbroken sequence vouches for follow-ups, but not for records, which travel another way."""
    needs_receipt, gaps = obligation.follow_up_type is None, coverage.gaps
    if coverage.held_from and not needs_receipt:
        gaps = [
            gap._replace(ended_at=coverage.held_from.get((gap.source, gap.started_at), gap.ended_at))
            for gap in gaps
        ]
    start, end = obligation.received_at, coverage.deadline
    return next(hiding(gaps, start, end, live=obligation.live, records_too=needs_receipt), None)


def _doubt_about_agents(obligation: Obligation, coverage: Coverage) -> str | None:
    """Why a consumer may have sent no evidence."""
    start, end, consumer = obligation.received_at, coverage.deadline, obligation.consumer
    for drop in coverage.drops:
        kind = coverage.participants.declared.get(drop.agent, drop.kind)
        if drop.started_at <= end and drop.ended_at >= start and consumer in (ANY, kind):
            return f"{drop.agent} had to drop records at that time"
    if obligation.match_key:
        return None
    no_follow_up = _why_no_follow_up(obligation)
    if silent := coverage.participants.silent_agent(consumer, obligation.sender):
        return f"{silent} records nothing, and {no_follow_up}"
    if coverage.participants.lack(consumer):
        return f"no {consumer} agent was seen, and {no_follow_up}"
    anyone_records = (
        bool(coverage.recording_kinds) if consumer == ANY else consumer in coverage.recording_kinds
    )
    if not obligation.episode_id and not anyone_records:
        return f"it is in no episode, no such consumer is known to record, and {no_follow_up}"
    return None


def _doubt_about_history(obligation: Obligation, coverage: Coverage) -> str | None:
    """A consumer that sent no records yet may have taken the message unseen."""
    since = coverage.recorded_since
    if obligation.match_key or (since and since <= min(obligation.sent_at, obligation.received_at)):
        return None
    who = "consumer" if obligation.consumer == ANY else f"{obligation.consumer} agent"
    return f"no {who} had begun to record when it was sent, and {_why_no_follow_up(obligation)}"


def _why_no_follow_up(obligation: Obligation) -> str:
    if obligation.follow_up_type is None:
        return "no follow-up is declared"
    return "it lacks a field that ties a follow-up to it"


def _doubt_in_the_monitor(coverage: Coverage) -> str | None:
    monitor = coverage.monitor
    if monitor.unread is None:
        return "only the monitor's rows could tell, and none of this episode were read"
    if monitor.file_kind in monitor.unread:
        return f"the monitor's table of {monitor.file_kind} files could not be read"
    if monitor.outage and monitor.is_behind(coverage.deadline):
        return f"the monitor source is blind: {monitor.outage}"
    return None


def _nothing_was_seen(obligation: Obligation, deadline: datetime) -> str:
    who = "anyone" if obligation.consumer == ANY else obligation.consumer
    follow_up = obligation.follow_up_type
    sought = f"no matching {follow_up} and no receipt of handling" if follow_up else "no receipt"
    return f"{sought} was seen from {who} in {(deadline - obligation.received_at).total_seconds():.4g} s"
