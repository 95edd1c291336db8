"""One process of an agent: how its reports make a session, and when its silence counts as an exit. Pure."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

from episoded.episodes.gaps.coverage import Gap, hiding

MISSED_HEARTBEATS = 3
# An agent that promised no heartbeats is taken to be alive for this long after its last report.
_ALIVE_WITHOUT_HEARTBEATS = timedelta(hours=1)


class SessionWitness(StrEnum):
    RECORD = "record"
    MONITOR = "monitor"
    BROKER = "broker"
    GROUP = "group"  # Kafka showed it as a member of a consumer group


class ExitEvidence(StrEnum):
    ANNOUNCED = "announced"
    OBSERVED = "observed"
    INFERRED = "inferred"


class AgentSession(NamedTuple):
    """A row of `agent_sessions`."""

    agent: str
    namespace: str
    witness: str
    born_at: datetime
    kind: str
    last_seen_at: datetime
    alive_until: datetime
    live: bool
    declared_kind: str | None = None
    exited_at: datetime | None = None
    exit_evidence: str | None = None
    exit_code: int | None = None
    signal: str | None = None
    exit_reason: str | None = None
    disconnected_at: datetime | None = None
    heartbeat: timedelta | None = None
    pid: int | None = None
    hostname: str | None = None
    subscriptions: list[str] | None = None
    last_received_at: datetime | None = None
    due_at: datetime | None = None

    @property
    def key(self) -> tuple[str, str, str, datetime]:
        return self.agent, self.namespace, self.witness, self.born_at

    def only_lengthens(self, earlier: "AgentSession") -> bool:
        """Whether it differs only as a heartbeat makes it differ. Episodes that are over are then unaffected."""
        return earlier == self._replace(
            last_seen_at=earlier.last_seen_at,
            alive_until=earlier.alive_until,
            last_received_at=earlier.last_received_at,
            due_at=earlier.due_at,
        )


class SessionReports(NamedTuple):
    """The reports that matter of those between one start of an agent and its next."""

    agent: str
    namespace: str
    kind: str
    first_at: datetime
    last_at: datetime
    last_received_at: datetime
    live: bool
    start: dict[str, Any] | None = None
    """The details of its start; None where we began to record after that."""
    last_connection: dict[str, Any] | None = None
    disconnected_at: datetime | None = None
    """The first report of being disconnected that no report of being connected follows."""
    exited_at: datetime | None = None
    exit: dict[str, Any] | None = None
    next_start_at: datetime | None = None


def session_from(reports: SessionReports) -> AgentSession:
    start, exit_details = reports.start or {}, reports.exit or {}
    heartbeat = timedelta(seconds=seconds) if (seconds := start.get("heartbeat_seconds")) else None
    alive_until = reports.last_at + (heartbeat or _ALIVE_WITHOUT_HEARTBEATS)
    exited_at = evidence = due_at = None
    if reports.exited_at:
        exited_at = alive_until = reports.exited_at
        evidence = ExitEvidence.ANNOUNCED
    elif reports.next_start_at:
        exited_at, alive_until = reports.last_at, min(alive_until, reports.next_start_at)
        evidence = ExitEvidence.INFERRED
    elif heartbeat:
        due_at = reports.last_received_at + MISSED_HEARTBEATS * heartbeat
    return AgentSession(
        reports.agent,
        reports.namespace,
        SessionWitness.RECORD,
        born_at=reports.first_at,
        kind=reports.kind,
        last_seen_at=reports.last_at,
        alive_until=alive_until,
        live=reports.live,
        declared_kind=start.get("kind"),
        exited_at=exited_at,
        exit_evidence=evidence,
        exit_code=exit_details.get("exit_code"),
        signal=exit_details.get("signal"),
        exit_reason=exit_details.get("reason"),
        disconnected_at=reports.disconnected_at,
        heartbeat=heartbeat,
        pid=start.get("pid"),
        hostname=start.get("hostname"),
        subscriptions=(reports.last_connection or start).get("subscriptions") or None,
        last_received_at=reports.last_received_at,
        due_at=due_at,
    )


def after_silence(session: AgentSession, gaps: Sequence[Gap], horizon: datetime) -> AgentSession:
    """For a session that awaits a heartbeat: it has exited, or has a new time at which it will have.

    Silence while we were blind says nothing, so the missed heartbeats are counted from the end of a gap.
    """
    assert session.heartbeat
    assert session.last_received_at
    limit, silent_since = MISSED_HEARTBEATS * session.heartbeat, session.last_received_at
    while True:
        blind = hiding(gaps, silent_since, silent_since + limit, live=session.live, records_too=True)
        seeing_since = max((gap.ended_at or horizon for gap in blind), default=silent_since)
        if seeing_since <= silent_since:
            break
        silent_since = seeing_since
    if silent_since + limit > horizon:
        return session._replace(due_at=silent_since + limit)
    return session._replace(due_at=None, exited_at=session.last_seen_at, exit_evidence=ExitEvidence.INFERRED)
