"""When an agent counts as lost, and a run as stalled or failed."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from episoded.consumption.rules.alerts import AlertKind
from episoded.episodes.agents.session import AgentSession, ExitEvidence, SessionWitness
from episoded.episodes.gaps.coverage import Gap, may_hide_the_end

_PLANNED_SIGNALS = frozenset({"SIGTERM", "SIGINT", "SIGQUIT"})
# A shell gives 128 plus the number of the signal.
_PLANNED_EXIT_CODES = frozenset({0, 130, 131, 143})
# An agent also disconnects on its way to a planned exit.
_DISCONNECT_BEFORE_EXIT = timedelta(seconds=5)
_MONITOR_WATCHES_A_SILENT_RUN = timedelta(minutes=5)


class LossCause(StrEnum):
    DISCONNECTED = "disconnected"
    SIGNAL = "signal"
    EXIT_CODE = "exit_code"
    SILENCE = "silence"


class LossSign(NamedTuple):
    at: datetime
    cause: LossCause
    description: str


class Run(NamedTuple):
    """What these rules need to know of an episode."""

    episode_id: str
    namespace: str | None
    status: str
    outcome: str | None
    live: bool
    first_at: datetime
    last_at: datetime
    last_received_at: datetime
    silence_limit: timedelta
    end_at: datetime | None = None
    began: bool = True
    """False if only a command has named it, which does not show that it ever ran."""


class SessionInRun(NamedTuple):
    session: AgentSession
    last_acted_at: datetime | None = None
    """The agent's last message or receipt in the episode."""


class RunFault(NamedTuple):
    """A row of `run_faults`."""

    episode_id: str
    namespace: str | None
    kind: str
    at: datetime
    live: bool
    consumer: str | None = None
    agent: str | None = None
    cause: str | None = None
    description: str | None = None


def run_faults(run: Run, sessions: Iterable[SessionInRun], gaps: Sequence[Gap]) -> Iterator[RunFault]:
    if run.outcome == "failed":
        yield RunFault(
            run.episode_id, run.namespace, AlertKind.RUN_FAILED, run.end_at or run.last_at, run.live
        )
    is_stale = run.status == "stale" and run.began
    if is_stale and not may_hide_the_end(gaps, run.last_received_at, run.silence_limit, run.live):
        stalled_at = run.last_received_at + run.silence_limit
        yield RunFault(run.episode_id, run.namespace, AlertKind.RUN_STALLED, stalled_at, run.live)
    for each in sessions:
        if loss := agent_lost(run, each):
            yield RunFault(
                run.episode_id,
                run.namespace,
                AlertKind.AGENT_LOST,
                loss.at,
                live=run.live and each.session.live,
                consumer=each.session.declared_kind or each.session.kind,
                agent=each.session.agent,
                cause=loss.cause,
                description=loss.description,
            )


def agent_lost(run: Run, agent: SessionInRun) -> LossSign | None:
    """The first crash, dropped connection or end of heartbeats that happened while the episode ran."""
    during = []
    for sign in loss_signs(agent.session):
        # An agent that was already disconnected when the episode began is lost from the beginning.
        if sign.cause == LossCause.DISCONNECTED:
            sign = sign._replace(at=max(sign.at, run.first_at))
        if run.first_at <= sign.at < _last_moment_of_concern(run, agent, sign):
            during.append(sign)
    return min(during, key=lambda sign: sign.at, default=None)


def loss_signs(session: AgentSession) -> Iterator[LossSign]:
    """What shows that an agent stopped working when nobody meant it to."""
    exited_at = session.exited_at
    if disconnected_at := session.disconnected_at:
        announced_at = exited_at if session.exit_evidence == ExitEvidence.ANNOUNCED else None
        if announced_at is None or disconnected_at < announced_at - _DISCONNECT_BEFORE_EXIT:
            yield LossSign(disconnected_at, LossCause.DISCONNECTED, "lost its connection to the bus")
    if exited_at and session.signal is not None:
        if session.signal not in _PLANNED_SIGNALS:
            yield LossSign(exited_at, LossCause.SIGNAL, f"was ended by {session.signal}")
    elif exited_at and session.exit_code is not None and session.exit_code not in _PLANNED_EXIT_CODES:
        yield LossSign(exited_at, LossCause.EXIT_CODE, f"exited with code {session.exit_code}")
    if session.exit_evidence == ExitEvidence.INFERRED and session.heartbeat:
        yield LossSign(
            session.last_seen_at + session.heartbeat, LossCause.SILENCE, "stopped sending heartbeats"
        )


def _last_moment_of_concern(run: Run, agent: SessionInRun, sign: LossSign) -> datetime:
    """A sign at or after this instant is no loss to the episode."""
    if agent.session.witness == SessionWitness.MONITOR:
        # The monitor also marks an agent as dead when it is only too busy to send heartbeats.
        if agent.last_acted_at and agent.last_acted_at > sign.at:
            return sign.at
        # Some runners never tell the monitor that they have exited.
        return run.end_at or run.last_at + (_MONITOR_WATCHES_A_SILENT_RUN if run.live else timedelta())
    # Where a file simply ends, the silence of its agents after that is no loss.
    if run.end_at or (not run.live and sign.cause == LossCause.SILENCE):
        return run.last_at
    return run.last_at + run.silence_limit
