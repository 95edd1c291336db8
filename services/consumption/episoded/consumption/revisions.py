"""Finds the events of a merged batch that may have taken back a fault. Pure.

`episodes/revisions.py` finds those that revise messages, episodes and sessions. These revise evidence.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime

from episoded.consumption.alerts.run_faults import RunFaultChanges
from episoded.consumption.rules.alerts import Alert
from episoded.consumption.rules.attempts import Work
from episoded.consumption.rules.evidence import FollowUp, is_from_consumer
from episoded.consumption.rules.obligations import EvidenceKind
from episoded.consumption.rules.offsets import is_rewind
from episoded.consumption.rules.run_faults import loss_signs
from episoded.consumption.verdicts.participants import ParticipantChange
from episoded.consumption.verdicts.storage import MatchedObligation, VerdictChanges
from episoded.episodes.agents.reports import agent_of
from episoded.episodes.agents.session import SessionWitness
from episoded.episodes.changes import Changes
from episoded.episodes.clock import FOREVER
from episoded.episodes.groups.rows import GroupRows
from episoded.episodes.revisions import Timeline


def find_revisions(
    timeline: Timeline,
    batch: Changes,
    participants: Mapping[str, ParticipantChange],
    verdicts: VerdictChanges,
    runs: RunFaultChanges,
    alerts_of_new_members: Iterable[Alert],
) -> Iterator[int | None]:
    """The alerts are those, from before the batch, of the episodes whose members changed."""
    if (
        verdicts.withdrawn_faults
        or runs.any_withdrawn
        or any(not each.resolved_at for each in alerts_of_new_members)
    ):
        yield None
    yield from (position for position in verdicts.drop_reports if position >= batch.first_position)
    yield from _late_evidence(timeline, verdicts.matched, batch.rows.new_files)
    yield from _shared_evidence(timeline, verdicts.shared)
    yield from _unusual_readings(timeline, batch.groups, verdicts.matched)
    yield from _late_participants(timeline, batch, participants, verdicts)
    yield from _excuses_for_lost_agents(batch, runs)


def _late_evidence(
    timeline: Timeline, matched: Iterable[MatchedObligation], file_positions: Mapping[bytes, int]
) -> Iterator[int]:
    """The first evidence of an obligation, where a watermark before it had passed the deadline, or its own time."""
    for obligation, receipts, follow_up in matched:
        positions = [each.position for each in receipts if is_from_consumer(each, obligation)]
        if follow_up:
            positions.append(follow_up.message or file_positions.get(follow_up.file or b"", 0))
        if obligation.dead_letter:
            positions.append(obligation.dead_letter)
        if positions and obligation.progress_at and timeline.contains(position := min(positions)):
            horizon = timeline.horizon_before(position)
            if horizon >= obligation.earliest_deadline or horizon > obligation.progress_at:
                yield position


def _shared_evidence(
    timeline: Timeline, groups: Iterable[tuple[Sequence[Work], Sequence[FollowUp]]]
) -> Iterator[int]:
    """A dead letter is a fault that a success takes back. A message that is out of order may shift others' evidence."""
    for works, follow_ups in groups:
        members = [(each.message, each.sent_at) for each in follow_ups if each.message]
        for work in works:
            yield from (each.message for each in work.dead_letters if timeline.contains(each.message))
            members += [(each.message, each.sent_at) for each in (*work.attempts, *work.copies)]
        for position, sent_at in members:
            if timeline.contains(position) and sent_at < timeline.horizon_before(position):
                yield position


def _unusual_readings(
    timeline: Timeline, news: GroupRows, matched: Iterable[MatchedObligation]
) -> Iterator[int]:
    """All news of consumer groups, but for members' commits that came in order and passed nothing overdue."""
    yield from (each.position for each in news.coverage)
    yield from (each.position for each in news.members)
    earliest_deadlines: dict[datetime | None, datetime] = {}
    for each, _, _ in matched:
        if each.group_id and each.evidence in (None, EvidenceKind.BROKER):
            for at in (each.committed_at, each.evidence_at):
                earliest_deadlines[at] = min(each.earliest_deadline, earliest_deadlines.get(at, FOREVER))
    for move in news.offsets:
        is_usual = move.attended and move.previous is not None and not is_rewind(move)
        limit = min(move.read_at, earliest_deadlines.get(move.read_at, FOREVER))
        if not is_usual or timeline.horizon_before(move.position) >= limit:
            yield move.position


def _late_participants(
    timeline: Timeline,
    batch: Changes,
    participants: Mapping[str, ParticipantChange],
    verdicts: VerdictChanges,
) -> Iterator[None]:
    """An agent that records nothing makes `unconsumed` verdicts `unknown`. A declared kind changes obligations.

    An agent that the roster lacked ends its absence.
    """
    for before, after in participants.values():
        if (before.kinds and before.declared != after.declared) or any(map(before.lack, after.silent)):
            yield None
    for message in batch.new_messages:
        episode = message.episode_id or ""
        unknown_at = verdicts.first_unknown_at.get(episode)
        if unknown_at and episode in participants and timeline.horizon_before(message.position) >= unknown_at:
            yield None


def _excuses_for_lost_agents(batch: Changes, runs: RunFaultChanges) -> Iterator[int | None]:
    """A loss stops counting if the run turns out to have ended first, the agent was only busy, or it had a replica."""
    suspects = {
        episode: [each.session for each in sessions if any(loss_signs(each.session))]
        for episode, sessions in runs.ended_sessions.items()
    }
    busy = {each.agent for own in suspects.values() for each in own if each.witness == SessionWitness.MONITOR}
    if any(suspects.get(episode) for episode in batch.overlaps.gained):
        yield None
    # A subscriber's exit counts from one watermark, and the silence that completes its run may end at a later one.
    if any(
        after and after.witness == SessionWitness.BROKER and after.exited_at for _, after in batch.sessions
    ):
        yield None
    for message in batch.new_messages:
        if message.episode_id and suspects.get(message.episode_id):
            rules = batch.totals.before[message.episode_id].reader.profile.episodes
            if message.msg_type in (*rules.ends, *rules.pauses, *rules.resumes) or message.sender in busy:
                yield message.position
    if busy:
        yield from (event.position for record, event in batch.records if agent_of(record)[0] in busy)
