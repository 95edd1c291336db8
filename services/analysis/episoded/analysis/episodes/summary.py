"""All that the rules know of an episode. Its size follows the kinds of things in it, not their number."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from episoded.schemas.profile import ANY, Profile

UNSETTLED = ("running", "draining")


class Quote(NamedTuple):
    """One message."""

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
    tells_of_failed_files: bool


class LogLine(NamedTuple):
    agent: str
    at: datetime
    level: str | None
    text: str


class LoggedError(NamedTuple):
    line: LogLine
    followed_by: list[LogLine]


@dataclass(slots=True, eq=False)
class Life:
    """One process of an agent. With no `born_at`, nobody told of its start."""

    agent: str
    kind: str
    is_runner: bool
    records: bool
    first_active_at: datetime | None
    last_active_at: datetime | None
    born_at: datetime | None = None
    last_seen_at: datetime | None = None
    exited_at: datetime | None = None
    exit_evidence: str | None = None
    exit_code: int | None = None
    signal: str | None = None
    exit_reason: str | None = None
    disconnected_at: datetime | None = None
    subscriptions: list[str] | None = None
    in_monitor: bool = False
    crash: str | None = None
    """How it was lost, where that raised an alert."""
    crashed_at: datetime | None = None
    reached: datetime | None = None
    """When the latest message that it took was sent. Read only where messages were lost."""

    @property
    def since(self) -> datetime | None:
        return self.born_at or self.first_active_at

    @property
    def gone_at(self) -> datetime | None:
        """When it stopped taking messages."""
        exited_at = self.exited_at
        if exited_at and self.exit_evidence == "inferred" and self.last_active_at:
            # A killed agent may have gone on sending after its last heartbeat.
            exited_at = max(exited_at, self.last_active_at)
        return min(filter(None, (exited_at, self.disconnected_at)), default=self.crashed_at)


@dataclass(slots=True)
class Fault:
    """Messages with one verdict. No agent of their consumer's kind came or went between them.

    The verdict is one of the view's, or `hidden`: the consumer reported a failure, and answered as if it had none.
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
    positions: list[int]
    quotes: list[Quote] = field(default_factory=list)


class Backlog(NamedTuple):
    """Messages that waited longer than their expectation allows, behind others."""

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


class Jobs(NamedTuple):
    """Jobs of one task and site that ended alike. Errors that differ only in their numbers are alike."""

    task_id: str
    site: str | None
    status: str
    retried: bool
    """A later job finished the same work."""
    started: bool
    jobs: int
    ended_at_site: int
    first_at: datetime
    error: str | None
    ids: list[str]
    inputs: list[str]


class EarlyJobs(NamedTuple):
    """Jobs that started before an input was ready. The times are those of the first."""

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


class Stranger(NamedTuple):
    """An agent of another namespace that was alive meanwhile, and served no episode."""

    agent: str
    kind: str
    namespace: str
    born_at: datetime


@dataclass(slots=True)
class Summary:
    profile: Profile
    episode_id: str
    workflow: str | None
    namespace: str | None
    run_id: str | None
    status: str
    message_count: int
    first_at: datetime
    last_at: datetime
    end_at: datetime | None
    paused_at: datetime | None
    resumed_at: datetime | None
    reported_status: str | None
    reported_outcomes: list[str]
    """The final states that the monitor was seen to give it, in order."""
    reported_end_at: datetime | None
    parameters: dict[str, Any] | None
    was_blind: bool
    """Whether messages after the last one may have gone unseen."""
    only_copies: bool
    """Whether its messages are known only from the monitor, whose listener can miss some."""
    has_faults: bool
    has_crashes: bool
    has_tasks: bool
    flows: list[Flow] = field(default_factory=list)
    lives: list[Life] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    backlogs: list[Backlog] = field(default_factory=list)
    errors: list[LoggedError] = field(default_factory=list)
    last_words: list[LogLine] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    jobs: list[Jobs] = field(default_factory=list)
    early_jobs: list[EarlyJobs] = field(default_factory=list)
    failed_files: list[FailedFiles] = field(default_factory=list)
    strangers: list[Stranger] = field(default_factory=list)
    fed_by_source: frozenset[str] | None = None
    """Where source code is given, the subscribed destinations to which it sends."""

    @property
    def is_settled(self) -> bool:
        return self.status not in UNSETTLED

    def lives_of(self, consumer: str) -> list[Life]:
        return [
            life for life in self.lives if life.kind == consumer or (consumer == ANY and not life.is_runner)
        ]

    def faults_of(self, verdict: str) -> list[Fault]:
        return [fault for fault in self.faults if fault.verdict == verdict]

    def enabled_agents(self) -> dict[str, tuple[str, ...]]:
        """Each that the parameters enable, with the kinds that it may be of."""
        known = self.profile.findings
        table = (self.parameters or {}).get(known.enabled_agents or "")
        return {
            name: known.enabled_kinds.get(name, (name,))
            for name, entry in (sorted(table.items()) if isinstance(table, dict) else ())
            if isinstance(entry, dict) and entry.get("enabled") is True
        }

    def missing_kinds(self) -> set[str]:
        """Those that are enabled or awaited, of which no agent took part."""
        wanted = [*self.enabled_agents().values(), *((f.consumer,) for f in self.faults_of("unconsumed"))]
        present = {ANY, *(life.kind for life in self.lives)}
        return {kind for kinds in wanted if present.isdisjoint(kinds) for kind in kinds}
