"""Everything that the rules know of an episode.

Messages, jobs and files are aggregated into groups, so a summary stays small however long the episode is.
"""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import Any, NamedTuple

from episoded.capture.parsing.times import BEGINNING
from episoded.episodes.clock import FOREVER
from episoded.schemas.profile import ANY, Profile

UNSETTLED = ("running", "draining")


class ExampleMessage(NamedTuple):
    """One message that a finding quotes as evidence."""

    position: int
    sent_at: datetime
    msg_type: str | None
    sender: str | None
    destination: str | None
    message_id: str
    filename: str | None


class Flow(NamedTuple):
    """The messages of one type from one sender to one destination."""

    msg_type: str | None
    sender: str | None
    destination: str | None
    messages: int
    without_execution: int
    first_at: datetime
    last_at: datetime
    position: int
    reports_failed_files: bool


class LogLine(NamedTuple):
    agent: str
    at: datetime
    level: str | None
    text: str


class LoggedError(NamedTuple):
    line: LogLine
    followed_by: list[LogLine]


class InterruptionKind(Enum):
    DISCONNECTED = auto()
    FROZEN = auto()
    OUTAGE = auto()
    """Inferred from an outage of the broker, for an agent that did not report a disconnection itself."""


class Interruption(NamedTuple):
    """A period in which an agent was running but took no messages, and after which it carried on."""

    kind: InterruptionKind
    since: datetime
    until: datetime


class Outage(NamedTuple):
    """A period in which capture could not reach the broker."""

    since: datetime
    until: datetime | None
    reason: str


@dataclass(slots=True, eq=False)
class AgentSession:
    """One process of an agent. `started_at` is None if its start was not reported."""

    agent: str
    kind: str
    is_runner: bool
    sends_records: bool
    first_active_at: datetime | None
    last_active_at: datetime | None
    started_at: datetime | None = None
    last_seen_at: datetime | None = None
    exited_at: datetime | None = None
    exit_evidence: str | None = None
    exit_code: int | None = None
    signal: str | None = None
    exit_reason: str | None = None
    disconnected_at: datetime | None = None
    unsubscribed_at: datetime | None = None
    """When the broker saw its last subscription end, if no exit is known for that time."""
    subscribed_until: datetime | None = None
    """None unless the broker told of its subscriptions."""
    subscriptions: list[str] | None = None
    in_monitor: bool = False
    heartbeat: timedelta | None = None
    """The interval between the heartbeats in its own records."""
    interruptions: list[Interruption] = field(default_factory=list)
    lost_how: str | None = None
    """How the agent was lost, if that raised an `agent_lost` alert or if another agent took its place."""
    lost_at: datetime | None = None
    consumed_up_to: datetime | None = None
    """The send time of the newest message that it consumed. Loaded only for episodes with faults."""

    @property
    def since(self) -> datetime | None:
        return self.started_at or self.first_active_at

    @property
    def gone_at(self) -> datetime | None:
        """When the agent stopped consuming messages."""
        exited_at = self.exited_at
        if exited_at and self.exit_evidence == "inferred" and self.last_active_at:
            # A killed agent may have gone on sending after its last heartbeat.
            exited_at = max(exited_at, self.last_active_at)
        return min(
            filter(None, (exited_at, self.disconnected_at, self.unsubscribed_at)), default=self.lost_at
        )

    def interrupt(self, interruption: Interruption) -> None:
        """Two witnesses may tell of one interruption. The first to do so counts."""
        kind, since, until = interruption
        if not any(
            one.kind is kind and one.since < until and since < one.until for one in self.interruptions
        ):
            self.interruptions.append(interruption)

    def was_running(self, at: datetime) -> bool:
        return self.since is not None and self.since <= at < (self.gone_at or FOREVER)

    def disconnections(self, since: datetime = BEGINNING, until: datetime = FOREVER) -> list[datetime]:
        """When it was seen to lose its connection, whether or not it got it back."""
        ended = (one.since for one in self.interruptions if one.kind is InterruptionKind.DISCONNECTED)
        return [
            at for at in (*ended, self.disconnected_at, self.unsubscribed_at) if at and since <= at <= until
        ]


@dataclass(slots=True)
class Fault:
    """Messages of one type with the same consumer and verdict.

    The verdict is one of those in the view `verdicts`, or one of two more. `hidden`: the consumer reported a failure,
    but sent its usual follow-up. `unfinished`: the message failed because its agent died while handling it.
    Unconsumed messages are split into several faults wherever the state of an agent of that kind changed.
    """

    verdict: str
    msg_type: str | None
    consumer: str
    messages: int
    first_at: datetime
    last_at: datetime
    deadline: datetime
    reason: str
    agents: list[str]
    examples: list[ExampleMessage]

    @property
    def last_deadline(self) -> datetime:
        return self.last_at + (self.deadline - self.first_at)


class Missing(NamedTuple):
    """Messages of one type that their sender counted, and that never reached the bus."""

    msg_type: str
    messages: int
    last_deadline: datetime
    reasons: list[str]

    @property
    def entity(self) -> str:
        return f"missing:{self.msg_type}"


class FailedSends(NamedTuple):
    """Messages that one agent tried to send, and that never reached the bus."""

    agent: str
    messages: int
    first_at: datetime
    last_at: datetime
    destination: str
    error: str | None

    @property
    def entity(self) -> str:
        return f"unsent:{self.agent}"


class Answer(NamedTuple):
    """The follow-ups of one message."""

    message: ExampleMessage
    follow_ups: int
    agent: str | None
    last_at: datetime


class FanOut(NamedTuple):
    """How many follow-ups a consumer sent for each message of a type, where the numbers differ."""

    msg_type: str | None
    consumer: str
    follow_up_type: str | None
    messages_by_count: dict[int, int]
    smallest: list[Answer]
    """The messages with the fewest follow-ups, fewest first."""


class SharedWork(NamedTuple):
    """Messages on which several agents of one kind worked."""

    msg_type: str | None
    consumer: str
    agents: list[str]
    messages: int
    examples: list[ExampleMessage]


class Backlog(NamedTuple):
    """Messages that were queued behind others for longer than their expectation's `within`."""

    msg_type: str | None
    consumer: str
    messages: int
    first_at: datetime
    last_at: datetime
    first_wait: timedelta
    last_wait: timedelta
    longest_wait: timedelta
    positions: list[int]


class Task(NamedTuple):
    task_id: str
    name: str | None
    site: str | None
    status: str | None
    announced: bool
    created_at: datetime | None
    ended_at: datetime | None
    error: str | None
    has_jobs: bool


class JobGroup(NamedTuple):
    """Unsuccessful jobs with the same task, site, status and error. Numbers in the error are ignored."""

    task_id: str
    site: str | None
    status: str
    retried: bool
    """A later job finished the same work."""
    started: bool
    jobs: int
    ended_at_site: int
    """How many of the episode's jobs failed or succeeded at this site."""
    first_at: datetime
    error: str | None
    ids: list[str]
    inputs: list[str]


class EarlyJobs(NamedTuple):
    """Jobs that started before an input was ready. The times are those of the first such job."""

    jobs: int
    started_at: datetime
    ready_at: datetime
    ids: list[str]
    inputs: list[str]


class FailedFiles(NamedTuple):
    kind: str
    files: int
    first_at: datetime
    names: list[str]


class AgentElsewhere(NamedTuple):
    """An agent that was up in another namespace during the episode, and took part in no episode there."""

    agent: str
    kind: str
    namespace: str
    started_at: datetime


@dataclass(slots=True)
class Summary:
    profile: Profile
    episode_id: str
    workflow: str | None
    namespace: str | None
    run_id: str | None
    status: str
    live: bool
    message_count: int
    first_at: datetime
    last_at: datetime
    end_at: datetime | None
    paused_at: datetime | None
    resumed_at: datetime | None
    reported_status: str | None
    reported_outcomes: list[str]
    """The final states that the monitor gave the execution, in the order in which they were read."""
    reported_end_at: datetime | None
    parameters: dict[str, Any] | None
    may_have_missed_messages: bool
    """Whether capture may have missed messages after the last one that it has."""
    only_from_monitor: bool
    """Whether its messages are known only from the monitor, whose listener can miss some."""
    has_faults: bool
    has_lost_agents: bool
    has_tasks: bool
    flows: list[Flow] = field(default_factory=list)
    sessions: list[AgentSession] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    missing: list[Missing] = field(default_factory=list)
    failed_sends: list[FailedSends] = field(default_factory=list)
    backlogs: list[Backlog] = field(default_factory=list)
    fan_outs: list[FanOut] = field(default_factory=list)
    shared_work: list[SharedWork] = field(default_factory=list)
    blind_periods: list[tuple[datetime, datetime]] = field(default_factory=list)
    """When capture may have missed messages or records."""
    outages: list[Outage] = field(default_factory=list)
    errors: list[LoggedError] = field(default_factory=list)
    last_log_lines: list[LogLine] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    jobs: list[JobGroup] = field(default_factory=list)
    early_jobs: list[EarlyJobs] = field(default_factory=list)
    failed_files: list[FailedFiles] = field(default_factory=list)
    agents_elsewhere: list[AgentElsewhere] = field(default_factory=list)
    destinations_in_source: frozenset[str] | None = None
    """The subscribed destinations to which the source code sends. None if no source code was given."""

    @property
    def is_settled(self) -> bool:
        return self.status not in UNSETTLED

    @property
    def lacks_end(self) -> bool:
        """The profile has messages that end a run, and none was seen."""
        ends = self.profile.episodes.ends
        return bool(ends) and not any(flow.msg_type in ends for flow in self.flows)

    def senders_of(self, msg_type: str) -> list[AgentSession]:
        """Where no such message was seen, the runners."""
        names = {flow.sender for flow in self.flows if flow.msg_type == msg_type}
        return [one for one in self.sessions if (one.agent in names if names else one.is_runner)]

    def sessions_of(self, consumer: str) -> list[AgentSession]:
        return [
            session
            for session in self.sessions
            if session.kind == consumer or (consumer == ANY and not session.is_runner)
        ]

    def faults_of(self, *verdicts: str) -> list[Fault]:
        return [fault for verdict in verdicts for fault in self.faults if fault.verdict == verdict]

    def was_blind(self, since: datetime, until: datetime) -> bool:
        return any(start < until and end > since for start, end in self.blind_periods)

    def enabled_agents(self) -> dict[str, tuple[str, ...]]:
        """The agents that the execution's parameters enable, each with the kinds that it may have."""
        return self.profile.roster(self.parameters)

    def missing_kinds(self) -> set[str]:
        """The kinds of agent that were enabled or expected to consume, but did not take part."""
        wanted = [*self.enabled_agents().values(), *((f.consumer,) for f in self.faults_of("unconsumed"))]
        present = {ANY, *(session.kind for session in self.sessions)}
        return {kind for kinds in wanted if present.isdisjoint(kinds) for kind in kinds}
