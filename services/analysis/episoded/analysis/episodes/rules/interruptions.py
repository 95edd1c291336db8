"""Rules on outages of the broker, and on agents that were disconnected or frozen for a while."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.analysis.episodes.evidence import (
    MAX_LINES,
    Observation,
    clipped,
    fault_entity,
    first,
    listed,
    seconds,
    stop_entity,
    when,
)
from episoded.analysis.episodes.rules.consumer_states import ConsumerState, losses
from episoded.analysis.episodes.rules.errors import all_errors, failed_call, stops_after
from episoded.analysis.episodes.rules.follow_ups import short_answers
from episoded.analysis.episodes.summary import AgentSession, Interruption, InterruptionKind, Outage, Summary
from episoded.analysis.findings import RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.episodes.clock import FOREVER
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()
# Agents notice one outage at slightly different times.
_TOGETHER = timedelta(seconds=5)


class _Interrupted(NamedTuple):
    session: AgentSession
    interruption: Interruption
    effects: frozenset[str]
    """The entities of the findings that it explains."""


class _Disconnection(NamedTuple):
    at: datetime
    session: AgentSession

    @property
    def entity(self) -> str:
        return stop_entity(self.session, self.at)


def _interruptions(episode: Summary, kind: InterruptionKind) -> list[_Interrupted]:
    found = [
        (session, one) for session in episode.sessions for one in session.interruptions if one.kind is kind
    ]
    if not found:
        return []
    lost = {(loss.session, loss.interruption) for loss in losses(episode, ConsumerState.INTERRUPTED)}
    cut_short = {(short.stop.session, short.stop.at) for short in short_answers(episode) if short.stop}
    interrupted = []
    for session, one in sorted(found, key=lambda pair: pair[1].since):
        effects = {
            fault_entity(fault)
            for fault in episode.faults_of("late")
            if fault.consumer == session.kind
            and one.since <= fault.last_deadline
            and fault.first_at < one.until
        }
        if (session, one) in lost or (session, one.since) in cut_short:
            effects.add(stop_entity(session, one.since))
        if kind is not InterruptionKind.FROZEN:
            effects.update(_unsent(episode, session, one))
        interrupted.append(_Interrupted(session, one, frozenset(effects)))
    return interrupted


def _unsent(episode: Summary, session: AgentSession, interruption: Interruption) -> Iterator[str]:
    """The entities of the findings on what the agent could not send meanwhile."""
    if interruption.until < episode.first_at:
        return
    for missing in episode.missing:
        if session in episode.senders_of(missing.msg_type) and interruption.since <= missing.last_deadline:
            yield missing.entity
    for failed in episode.failed_sends:
        overlaps = interruption.since - _TOGETHER <= failed.last_at and failed.first_at <= interruption.until
        if failed.agent == session.agent and overlaps:
            yield failed.entity
    was_never_heard_again = session.last_active_at and session.last_active_at < interruption.until
    if episode.lacks_end and session.is_runner and was_never_heard_again and episode.status != "terminated":
        yield "end"


def _length(interruption: Interruption) -> str:
    return seconds(interruption.until - interruption.since)


@book.rule(
    "agent-disconnected",
    Category.STATE_LIFECYCLE_BUG,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("broker-outage", "agent-froze", "handler-failed", "service-failed"),
    severity_as_root=Severity.CRITICAL,
    impact="The agent's process looks healthy, but whatever is sent to a topic meanwhile is lost to it.",
    suggested_fix="Reconnect at once, keep a handler's exception from ending the connection, and use a durable "
    "subscription.",
)
def agent_disconnected(episode: Summary) -> Iterator[Observation]:
    harmful = [one for one in _interruptions(episode, InterruptionKind.DISCONNECTED) if one.effects]
    for kind, same in grouped(harmful, lambda one: one.session.kind).items():
        session, earliest, _ = same[0]
        yield Observation(
            f"{session.agent} was disconnected from the bus for {_length(earliest)}"
            + (f", the first of {len(same):,} times" if len(same) > 1 else ""),
            f"{session.agent} lost its connection at {when(earliest.since)}, while the run still needed it.",
            tuple(
                f"{when(one.since)} {of.agent} lost its connection, and had it again at {when(one.until)}"
                for of, one, _ in same[:MAX_LINES]
            ),
            frozenset(name for of, one, effects in same for name in (stop_entity(of, one.since), *effects)),
            began_at=earliest.since,
            subject=kind,
            consumer=kind,
            participants=first(one.session.agent for one in same),
        )


@book.rule(
    "agent-froze",
    Category.TIMEOUT_INADEQUACY,
    Severity.MEDIUM,
    FixSize.MEDIUM,
    severity_as_root=Severity.HIGH,
    impact="Its messages wait, and if the broker drops its connection meanwhile they are lost.",
    suggested_fix="Look for a stopped process, a starved or swapping host, or a call with no timeout.",
)
def agent_froze(episode: Summary) -> Iterator[Observation]:
    frozen = [
        one._replace(effects=one.effects | {stop_entity(one.session, at) for at in _dropped_in(one)})
        for one in _interruptions(episode, InterruptionKind.FROZEN)
    ]
    for kind, same in grouped((one for one in frozen if one.effects), lambda one: one.session.kind).items():
        session, earliest, _ = same[0]
        yield Observation(
            f"{session.agent} froze for {_length(earliest)}"
            + (f", the first of {len(same):,} times" if len(same) > 1 else ""),
            f"{session.agent} sent nothing, not even a heartbeat, and then carried on."
            if session.heartbeat
            else f"{session.agent} sent nothing while messages waited for it, and then caught up. Without its "
            "heartbeats, a freeze cannot be told from one slow call.",
            tuple(
                f"{when(one.since)} {of.agent} fell silent, until {when(one.until)}"
                for of, one, _ in same[:MAX_LINES]
            ),
            frozenset(name for one in same for name in one.effects),
            began_at=earliest.since,
            subject=kind,
            consumer=kind,
            participants=first(one.session.agent for one in same),
        )


def _dropped_in(frozen: _Interrupted) -> list[datetime]:
    """A frozen agent finds out only afterwards that the broker has dropped it."""
    return frozen.session.disconnections(frozen.interruption.since, frozen.interruption.until + _TOGETHER)


@book.rule(
    "broker-outage",
    Category.CASCADING_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    severity_as_root=Severity.CRITICAL,
    impact="Sends fail, and agents miss what is sent until they have reconnected, which may be much later.",
    suggested_fix="Find why the broker went away. Have agents reconnect at once, and keep a message whose send failed "
    "until it can be sent.",
)
def broker_outage(episode: Summary) -> Iterator[Observation]:
    disconnections = _disconnections(episode)
    cut_off = _interruptions(episode, InterruptionKind.OUTAGE)
    for outage in episode.outages:
        until = outage.until or FOREVER
        dropped = [one for one in disconnections if outage.since - _TOGETHER <= one.at <= until + _TOGETHER]
        disconnections = [one for one in disconnections if one not in dropped]
        effects = {name for one in cut_off if one.interruption.since == outage.since for name in one.effects}
        if effects := effects | _effects(episode, outage, dropped):
            length = f" for {seconds(outage.until - outage.since)}" if outage.until else ""
            yield _outage(
                f"The broker was unreachable{length}",
                f"episoded lost its connection to the broker after {when(outage.since)}, and faults followed.",
                outage,
                dropped,
                effects,
            )
    for together in _clusters(disconnections):
        outage = Outage(together[0].at, together[-1].at, "")
        if effects := _effects(episode, outage, together):
            agents = listed(one.session.agent for one in together)
            yield _outage(
                f"{agents} lost their connections to the broker at once",
                "That points to the broker or to the network, rather than to any one agent.",
                outage,
                together,
                effects,
            )


def _disconnections(episode: Summary) -> list[_Disconnection]:
    """Those that the agent's own failure does not explain."""
    own_errors = [one for one in all_errors(episode) if one.fault or failed_call(one.text)]
    explained = set(stops_after(episode, own_errors))
    found = (_Disconnection(at, session) for session in episode.sessions for at in session.disconnections())
    return sorted((one for one in found if one.entity not in explained), key=lambda one: one.at)


def _clusters(disconnections: list[_Disconnection]) -> Iterator[list[_Disconnection]]:
    """Disconnections of several agents at about one time. Agents that are stopped together also disconnect."""
    left = [
        one
        for one in disconnections
        if one.at != one.session.unsubscribed_at and (one.session.exited_at or FOREVER) - one.at > _TOGETHER
    ]
    while left:
        together = [one for one in left if one.at - left[0].at <= _TOGETHER]
        is_several = len({one.session.agent for one in together}) > 1
        if is_several:
            yield together
        left = left[len(together) if is_several else 1 :]


def _effects(episode: Summary, outage: Outage, dropped: list[_Disconnection]) -> set[str]:
    harmful = {
        stop_entity(session, one.since)
        for session, one, effects in _interruptions(episode, InterruptionKind.DISCONNECTED)
        if effects
    }
    gone = {loss.session for loss in losses(episode, ConsumerState.GONE)}
    harmful.update(
        stop_entity(s, s.gone_at) for s in episode.sessions if s.gone_at and (s.lost_how or s in gone)
    )
    return harmful.intersection(one.entity for one in dropped)


def _outage(
    title: str, description: str, outage: Outage, dropped: list[_Disconnection], effects: set[str]
) -> Observation:
    lines = [f"{when(outage.since)} episoded had {clipped(outage.reason)}"] if outage.reason else []
    lines += [f"{when(one.at)} {one.session.agent} lost its connection" for one in dropped[:MAX_LINES]]
    return Observation(
        title,
        description,
        tuple(lines),
        frozenset(effects),
        began_at=outage.since,
        participants=first(one.session.agent for one in dropped),
    )
