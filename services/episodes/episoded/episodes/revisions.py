"""Finds the events of a merged batch that revise what was known at a watermark which the batch passed over. Pure.

Such an event may take back a fault, so that an alert would have opened and then resolved. `projector/batches.py`
says what is done about it. To name too many events only costs time; to miss one loses a resolved alert.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from episoded.episodes.agents.reports import agent_of
from episoded.episodes.agents.session import MISSED_HEARTBEATS, AgentSession, ExitEvidence, SessionWitness
from episoded.episodes.changes import Changes
from episoded.episodes.clock import Clock
from episoded.episodes.decoding.messages import Message, Reported
from episoded.episodes.decoding.monitor_rows import FileRow, LogLine
from episoded.episodes.decoding.panda_rows import Job
from episoded.schemas.records import AgentHeartbeat, MessageConsumed, MessageSent, TaskSubmitted
from episoded.store.events import Event, Kind
from episoded.store.projector.batches import Batch


class Timeline:
    """How far time had passed as each event of a batch was appended."""

    def __init__(self, batch: Batch, clock: Clock) -> None:
        self._batch = batch
        self._horizons = [clock.horizon(live=True)]
        for event in batch.events:
            if event.kind == Kind.WATERMARK:
                clock = clock.after([event])
                self._horizons.append(clock.horizon(live=True))

    def contains(self, position: int) -> bool:
        return self._batch.segment_of(position) >= 0

    def horizon_before(self, position: int) -> datetime:
        return self._horizons[max(0, self._batch.segment_of(position))]


def find_revisions(batch: Batch, changes: Changes) -> Iterator[int | None]:
    timeline = Timeline(batch, changes.clock_before)
    if changes.ranges.moved_messages or changes.links.shrunk_episodes or changes.overlaps.lost:
        yield None
    yield from (gap.position for gap in changes.gaps)
    yield from (copy.position for copy in changes.read_again)
    yield from _unusual_records(changes.records)
    yield from _unusual_rows(changes)
    yield from _arrivals_after_their_watermark(changes, timeline)
    yield from _late_mentions(batch, changes)
    for message, shown_by in changes.ranges.joined_by:
        if batch.segment_of(message) < batch.segment_of(shown_by):
            yield shown_by
    yield from _returns_of_silent_episodes(changes, timeline)
    yield from _returns_of_silent_agents(changes, timeline)
    yield from (position for position in changes.receipts.among_repeats if position >= changes.first_position)
    for delivery in changes.identified.later_deliveries:
        if delivery.changes_message and batch.segment_of(delivery.message) < batch.segment_of(
            delivery.position
        ):
            yield delivery.position


def _unusual_records(records: list[Reported]) -> Iterator[int]:
    """Any record is unusual unless it is listed here, so a new kind of record is safe by default."""
    for record, event in records:
        if isinstance(record, AgentHeartbeat):
            usual = record.connected is not False
        elif isinstance(record, MessageConsumed):
            usual = record.outcome != "failed"
        else:
            usual = isinstance(record, MessageSent | TaskSubmitted)
        if not usual:
            yield event.position


def _unusual_rows(changes: Changes) -> Iterator[int]:
    """Likewise. An agent's row is usual if it is a heartbeat of an agent that was known, and not known as gone."""
    not_known_alive = {
        after.key
        for before, after in changes.rows.sessions
        if after and (before is None or before.exit_evidence)
    }
    for version in changes.rows.versions:
        content = version.content
        if isinstance(content, AgentSession):
            usual = not content.exit_evidence and content.key not in not_known_alive
            not_known_alive.discard(content.key)
        else:
            usual = isinstance(content, FileRow | LogLine | Job | Message)
        if not usual:
            yield version.event.position


def _arrivals_after_their_watermark(changes: Changes, timeline: Timeline) -> Iterator[int]:
    """These may show progress that stretches deadlines which had already passed."""
    arrivals: list[Message | Event] = [*changes.new_messages, *(event for _, event in changes.records)]
    return (each.position for each in arrivals if each.received_at < timeline.horizon_before(each.position))


def _late_mentions(batch: Batch, changes: Changes) -> Iterator[int]:
    """A mention of an execution or a run that was in use before may move messages from one episode to another."""
    ranges = changes.ranges
    if not ranges.executions:
        return
    first_by_execution: dict[str, int] = {}
    first_by_run: dict[str, int] = {}
    for message in changes.new_messages:
        first, name = (
            (first_by_execution, message.execution_id)
            if message.execution_id
            else (first_by_run, message.run_id)
        )
        if name:
            first[name] = min(message.position, first.get(name, message.position))
    for mention, origin in changes.mentions.items():
        if mention.execution_id in ranges.executions:
            in_use_since = min(
                first_by_execution.get(mention.execution_id, origin.position),
                first_by_run.get(mention.run_id, origin.position),
            )
            was_in_use = batch.segment_of(in_use_since) < batch.segment_of(origin.position)
            if was_in_use or mention.execution_id in ranges.known_executions:
                yield origin.position


def _returns_of_silent_episodes(changes: Changes, timeline: Timeline) -> Iterator[int]:
    """An event of an episode that may have been stale until then."""
    activity: dict[str | None, list[tuple[int, datetime, str | None]]] = defaultdict(list)
    for message in changes.new_messages:
        activity[message.episode_id].append((message.position, message.received_at, message.msg_type))
    for version in changes.rows.versions:
        if version.owner and (owning := changes.links.episode_by_owner.get(version.owner)):
            activity[owning].append((version.event.position, version.event.received_at, None))
    for episode_id, episode in changes.totals.before.items():
        rules, last_received_at = episode.reader.profile.episodes, episode.last_received_at
        if episode.outcome or not rules.ends:
            continue
        limit = min(rules.stale_after, rules.paused_stale_after)
        for position, received_at, msg_type in sorted(activity[episode_id], key=lambda each: each[0]):
            if last_received_at and timeline.horizon_before(position) >= last_received_at + limit:
                yield position
            if msg_type in rules.ends:
                break
            last_received_at = max(received_at, last_received_at or received_at)


def _returns_of_silent_agents(changes: Changes, timeline: Timeline) -> Iterator[int]:
    """A record from an agent that may have counted as lost until then."""
    by_agent = defaultdict(list)
    for reported in changes.records:
        by_agent[agent_of(reported.record)].append(reported)
    for session, _ in changes.sessions:
        if session is None or session.witness != SessionWitness.RECORD:
            continue
        due_at, last_seen_at, disconnected = session.due_at, session.last_seen_at, session.disconnected_at
        for record, event in by_agent[session.agent, session.namespace]:
            if disconnected and isinstance(record, AgentHeartbeat) and record.connected:
                disconnected = None
                yield event.position
            if not session.heartbeat or session.exit_evidence == ExitEvidence.ANNOUNCED:
                continue
            if due_at is None or timeline.horizon_before(event.position) >= due_at:
                yield event.position
            if isinstance(record, AgentHeartbeat) and record.timestamp > last_seen_at:
                due_at, last_seen_at = (
                    event.received_at + MISSED_HEARTBEATS * session.heartbeat,
                    record.timestamp,
                )
