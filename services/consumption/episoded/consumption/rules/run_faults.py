"""When an agent counts as lost, and a run as stalled or failed."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from episoded.capture.parsing.times import BEGINNING
from episoded.consumption.rules.alerts import AlertKind
from episoded.episodes.agents.session import AgentSession, ExitEvidence, SessionWitness
from episoded.episodes.gaps.coverage import Gap, hiding, may_hide_the_end
from episoded.schemas.profile import ANY

_PLANNED_SIGNALS = frozenset({"SIGTERM", "SIGINT", "SIGQUIT"})
# A shell gives 128 plus the number of the signal.
_PLANNED_EXIT_CODES = frozenset({0, 130, 131, 143})
# An agent also disconnects on its way to a planned exit.
_DISCONNECT_BEFORE_EXIT = timedelta(seconds=5)
# Two witnesses that put an exit this close together speak of the same one.
_EXIT_NOTICED_WITHIN = timedelta(seconds=30)
_MONITOR_WATCHES_A_SILENT_RUN = timedelta(minutes=5)


class LossCause(StrEnum):
    DISCONNECTED = "disconnected"
    SIGNAL = "signal"
    EXIT_CODE = "exit_code"
    SILENCE = "silence"
    UNSUBSCRIBED = "unsubscribed"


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


@dataclass
class AgentsInRun:
    """What decides whether the loss of an agent concerns an episode."""

    sessions: list[SessionInRun] = field(default_factory=list)
    """All that overlap it, from every witness."""
    lost_until: dict[str, datetime] = field(default_factory=dict)
    """For each kind of consumer, the latest deadline of a message that it lost."""
    messages_around: dict[datetime, tuple[datetime | None, datetime | None]] = field(default_factory=dict)
    """For the time of each sign of loss: when the episode's previous and next messages were sent."""
    returns: dict[tuple[str, datetime], datetime] = field(default_factory=dict)
    """By agent and time of leaving the broker: when it subscribed again."""


def run_faults(run: Run, agents: AgentsInRun, gaps: Sequence[Gap]) -> Iterator[RunFault]:
    if run.outcome == "failed":
        yield RunFault(
            run.episode_id, run.namespace, AlertKind.RUN_FAILED, run.end_at or run.last_at, run.live
        )
    is_stale = run.status == "stale" and run.began
    if is_stale and not may_hide_the_end(
        gaps, run.last_received_at, run.silence_limit, run.live, run.episode_id
    ):
        stalled_at = run.last_received_at + run.silence_limit
        yield RunFault(run.episode_id, run.namespace, AlertKind.RUN_STALLED, stalled_at, run.live)
    for each in agents.sessions:
        if loss := agent_lost(run, each, agents, gaps):
            yield RunFault(
                run.episode_id,
                run.namespace,
                AlertKind.AGENT_LOST,
                loss.at,
                live=run.live and each.session.live,
                consumer=kind_of(each.session),
                agent=each.session.agent,
                cause=loss.cause,
                description=loss.description,
            )


def agent_lost(
    run: Run, agent: SessionInRun, agents: AgentsInRun, gaps: Sequence[Gap] = ()
) -> LossSign | None:
    """The first crash, dropped connection or end of heartbeats that concerns the episode."""
    if not (signs := list(loss_signs(agent.session))) or _died_before(run, agent, gaps):
        return None
    if is_outranked(agent.session, [each.session for each in agents.sessions]):
        return None
    during = []
    for sign in signs:
        # An agent that was already disconnected when the episode began is lost from the beginning.
        at = max(sign.at, run.first_at) if sign.cause == LossCause.DISCONNECTED else sign.at
        in_time = run.first_at <= at < _last_moment_of_concern(run, agent, sign)
        lost_until = max(agents.lost_until.get(kind, BEGINNING) for kind in (kind_of(agent.session), ANY))
        if in_time and (at <= lost_until or not _did_no_harm(run, agent, sign, agents)):
            during.append(sign._replace(at=at))
    return min(during, key=lambda sign: sign.at, default=None)


def kind_of(session: AgentSession) -> str:
    return session.declared_kind or session.kind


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
    if exited_at and session.witness == SessionWitness.BROKER:
        yield LossSign(exited_at, LossCause.UNSUBSCRIBED, "left the bus")


def is_outranked(session: AgentSession, others: Iterable[AgentSession]) -> bool:
    """Whether another witness knows better how the session ended.

    The broker sees an exit at once, but only the agent's records or the monitor can say that it was planned.
    """
    return any(other.agent == session.agent and _outranks(other, session) for other in others)


def _outranks(other: AgentSession, session: AgentSession) -> bool:
    if session.witness == SessionWitness.BROKER and session.exited_at:
        if other.witness == SessionWitness.RECORD and other.exit_evidence != ExitEvidence.INFERRED:
            return other.born_at <= session.exited_at <= other.alive_until + _EXIT_NOTICED_WITHIN
        said_goodbye = (
            other.witness == SessionWitness.MONITOR and other.exit_evidence == ExitEvidence.OBSERVED
        )
        return said_goodbye and abs(other.last_seen_at - session.exited_at) <= _EXIT_NOTICED_WITHIN
    if session.exit_evidence == ExitEvidence.INFERRED and other.witness == SessionWitness.BROKER:
        return other.exited_at is not None and session.last_seen_at <= other.exited_at <= session.alive_until
    return False


def _died_before(run: Run, agent: SessionInRun, gaps: Sequence[Gap]) -> bool:
    """Silence is noticed a heartbeat late, so an agent that missed its first heartbeat of a run was gone already."""
    session = agent.session
    if session.exit_evidence != ExitEvidence.INFERRED or session.last_seen_at >= run.first_at:
        return False
    unseen = hiding(gaps, run.first_at, session.alive_until, live=session.live, records_too=True)
    return agent.last_acted_at is None and not (session.witness == SessionWitness.RECORD and any(unseen))


def _did_no_harm(run: Run, agent: SessionInRun, sign: LossSign, agents: AgentsInRun) -> bool:
    """For an episode that lost no message to it: whether the episode could do without the agent then."""
    session, has_ended = agent.session, run.end_at is not None and sign.at >= run.end_at
    previous_at, next_at = agents.messages_around.get(sign.at, (None, None))
    was_idle = previous_at and next_at and sign.at >= previous_at + run.silence_limit
    if was_idle and (has_ended or run.end_at is None):
        return True
    if sign.cause == LossCause.UNSUBSCRIBED:
        # This may be a planned stop after its work, or a connection that was dropped and made again.
        returned_at = agents.returns.get((session.agent, sign.at))
        completed_in_silence = run.status == "completed" and sign.at > run.last_at
        if (
            has_ended
            or completed_in_silence
            or (returned_at and returned_at <= run.last_at + run.silence_limit)
        ):
            return True
    replicas = (each.session for each in agents.sessions if each.session.agent != session.agent)
    return agent.last_acted_at is None and any(
        kind_of(other) == kind_of(session)
        and other.born_at <= session.last_seen_at
        and (other.exited_at is None or other.exited_at > sign.at)
        for other in replicas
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
