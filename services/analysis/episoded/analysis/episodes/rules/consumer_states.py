"""Works out whether the consumer was up, interrupted, gone or not yet started when messages went unconsumed."""

from enum import Enum, auto
from typing import NamedTuple

from episoded.analysis.episodes.summary import AgentSession, Fault, Interruption, Summary
from episoded.schemas.profile import ANY


class ConsumerState(Enum):
    UP = auto()
    INTERRUPTED = auto()
    GONE = auto()
    NOT_STARTED = auto()
    UNKNOWN = auto()


class Loss(NamedTuple):
    """Unconsumed messages, their consumer's state, and the agent session that shows that state."""

    fault: Fault
    state: ConsumerState
    session: AgentSession | None
    interruption: Interruption | None = None


def losses(episode: Summary, *states: ConsumerState) -> list[Loss]:
    """The episode's unconsumed and unfinished messages whose consumer was in one of these states."""
    faults = sorted(episode.faults_of("unconsumed", "unfinished"), key=lambda fault: fault.first_at)
    sessions = {kind: episode.sessions_of(kind) for kind in {fault.consumer for fault in faults}}
    explained = (_explain(episode, fault, sessions[fault.consumer]) for fault in faults)
    return [loss for loss in explained if loss.state in states]


def _explain(episode: Summary, fault: Fault, sessions: list[AgentSession]) -> Loss:
    if fault.verdict == "unfinished":
        died = (one for one in sessions if one.agent in fault.agents and one.gone_at)
        session = next((one for one in died if one.gone_at and one.gone_at >= fault.first_at), None)
        if session:
            return Loss(fault, ConsumerState.GONE, session)
    if fault.consumer == ANY:
        senders = {example.sender for example in fault.examples}
        sessions = [session for session in sessions if {session.agent} != senders]
    started = [session for session in sessions if session.since and session.since <= fault.first_at]
    interrupted = {one: found for one in started if (found := _interruption(one, fault))}
    if up := [one for one in started if one not in interrupted and _was_up(episode, one, fault)]:
        return Loss(fault, ConsumerState.UP, up[0])
    if interrupted:
        return Loss(fault, ConsumerState.INTERRUPTED, *next(iter(interrupted.items())))
    gone = [(session.gone_at, session) for session in started if session.gone_at]
    if gone and len(gone) == len(started):
        return Loss(fault, ConsumerState.GONE, max(gone, key=lambda pair: pair[0])[1])
    later = [(session.started_at, session) for session in sessions if session.started_at]
    if later and not started and len(later) == len(sessions):
        return Loss(fault, ConsumerState.NOT_STARTED, min(later, key=lambda pair: pair[0])[1])
    return Loss(fault, ConsumerState.UNKNOWN, None)


def _interruption(session: AgentSession, fault: Fault) -> Interruption | None:
    """The one in which the messages were sent, or else one that began while they were waiting."""
    overlapping = (
        one
        for one in session.interruptions
        if one.since <= fault.last_deadline and fault.first_at < one.until
    )
    return min(
        overlapping, key=lambda one: (one.since > fault.last_at, one.kind.value, one.since), default=None
    )


def _was_up(episode: Summary, session: AgentSession, fault: Fault) -> bool:
    if session.gone_at and session.gone_at <= fault.first_at:
        return False
    if any(at and at <= fault.deadline for at in (session.disconnected_at, session.unsubscribed_at)):
        # What it was sending when the connection broke is lost too, however long it had seemed idle.
        return False
    if session.consumed_up_to and session.consumed_up_to > fault.last_at:
        return True
    # When the agent went away, the messages may still have been queued behind others. So it counts as up only if
    # it had been idle for a while by then.
    idle_from = max(filter(None, (fault.first_at, session.last_active_at)))
    idle_long_enough_at = min(fault.deadline, idle_from + episode.profile.episodes.drain)
    if session.gone_at:
        return session.gone_at > idle_long_enough_at
    return any(
        at and at > idle_long_enough_at for at in (session.last_seen_at, session.subscribed_until)
    ) or (session.sends_records and session.started_at is not None)
