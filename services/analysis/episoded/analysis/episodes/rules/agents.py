"""Rules on agents: how they started, where they listened, and how they exited."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from fnmatch import fnmatchcase
from typing import NamedTuple

from episoded.analysis.episodes.evidence import (
    MAX_LINES,
    Observation,
    exit_lines,
    first,
    how_it_left,
    listed,
    log_line,
    seconds,
    stop_entity,
    when,
)
from episoded.analysis.episodes.rules.consumer_states import ConsumerState, losses
from episoded.analysis.episodes.rules.follow_ups import short_answers
from episoded.analysis.episodes.rules.restarts import harmful_restarts
from episoded.analysis.episodes.rules.tasks import idle_submitters
from episoded.analysis.episodes.summary import AgentSession, Summary
from episoded.analysis.findings import CannotEvaluateError, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()
_CLOCK_SKEW = timedelta(seconds=5)


class _Overrun(NamedTuple):
    """Activity of an agent after its reported exit."""

    session: AgentSession
    active_at: datetime
    length: timedelta


def _require_reported_sessions(episode: Summary) -> list[AgentSession]:
    if sessions := [session for session in episode.sessions if session.last_seen_at]:
        return sessions
    raise CannotEvaluateError("neither the monitor nor any record tells of its agents")


@book.rule(
    "agent-left-early",
    Category.STATE_LIFECYCLE_BUG,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("broker-outage", "agent-froze", "handler-failed", "service-failed"),
    severity_as_root=Severity.CRITICAL,
    impact="Whatever is sent to the agent while it is away is lost, and whatever it was to send never comes.",
    suggested_fix="Find what ended the agent. Give it a durable subscription, so that a restart loses nothing, and "
    "stop it only once the run has drained.",
)
def agent_left_early(episode: Summary) -> Iterator[Observation]:
    sessions = _require_reported_sessions(episode)
    missed = {loss.session for loss in losses(episode, ConsumerState.GONE)}.union(idle_submitters(episode))
    missed.update(restart.before for restart in harmful_restarts(episode))
    missed.update(short.stop.session for short in short_answers(episode) if short.stop and short.stop.is_exit)
    stalled = episode.status == "stale"
    left = [
        (session.gone_at, session)
        for session in sessions
        if session.gone_at and (session.lost_how or (stalled and session.is_runner) or session in missed)
    ]
    for kind, same in grouped(sorted(left, key=lambda pair: pair[0]), lambda pair: pair[1].kind).items():
        (gone_at, earliest), shown = same[0], [session for _, session in same[:MAX_LINES]]
        names = first(session.agent for _, session in same)
        lines = [log_line(line) for line in episode.last_log_lines if line.agent == earliest.agent]
        lines += [line for session in shown for line in exit_lines(session)]
        successors = [
            (at, session)
            for session in episode.sessions_of(kind)
            if (at := session.started_at) and at > gone_at
        ]
        replaced = ""
        if successors:
            started_at, successor = min(successors, key=lambda pair: pair[0])
            replaced = f" {successor.agent} took its place {seconds(started_at - gone_at)} later."
            lines.append(f"{when(started_at)} {successor.agent} started")
        yield Observation(
            f"{earliest.agent} {how_it_left(earliest)} {_time_in_run(episode, earliest, gone_at)}"
            + (f", the first of {len(same):,} {kind} exits" if len(same) > 1 else ""),
            f"The {kind} agent {earliest.agent} {how_it_left(earliest)} at {when(gone_at)}, "
            f"while the run still needed it.{replaced}",
            tuple(lines),
            frozenset(name for at, one in same for name in (f"agent:{one.agent}", stop_entity(one, at))),
            began_at=gone_at,
            subject=kind,
            consumer=kind,
            participants=names,
        )


def _time_in_run(episode: Summary, session: AgentSession, gone_at: datetime) -> str:
    if gone_at >= episode.first_at:
        return "during the run"
    # An inferred exit has the time of the last heartbeat, and the real one was somewhat later.
    return "around the start of the run" if session.exit_evidence == "inferred" else "before the run"


@book.rule(
    "exit-not-reported",
    Category.OBSERVABILITY_GAP,
    Severity.LOW,
    FixSize.SMALL,
    caused_by=("agent-left-early",),
    impact="When and why the agent ended can only be guessed.",
    suggested_fix="Start the agent with `episoded run`, which records its exit even when it is killed.",
)
def exit_not_reported(episode: Summary) -> Iterator[Observation]:
    silent = (
        session for session in _require_reported_sessions(episode) if session.exit_evidence == "inferred"
    )
    for kind, same in grouped(silent, lambda session: session.kind).items():
        names = first(session.agent for session in same)
        yield Observation(
            f"{listed(names)} left no exit stamp",
            f"The end of {listed(names)} is inferred from silence: no exit was reported.",
            tuple(line for session in same[:MAX_LINES] for line in exit_lines(session)),
            frozenset(f"agent:{name}" for name in names),
            began_at=same[0].gone_at,
            subject=kind,
            participants=names,
        )


@book.rule(
    "active-after-exit",
    Category.STATE_LIFECYCLE_BUG,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="Whoever trusts the exit starts a replacement or cleans up while the agent is still at work.",
    suggested_fix="Wait for the agent's threads and children before it reports its exit, and give each process a "
    "name of its own.",
)
def active_after_exit(episode: Summary) -> Iterator[Observation]:
    overruns = [
        _Overrun(session, session.last_active_at, session.last_active_at - session.exited_at)
        for session in _require_reported_sessions(episode)
        if session.exited_at and session.last_active_at and session.exit_evidence != "inferred"
    ]
    beyond_skew = (one for one in overruns if one.length > _CLOCK_SKEW)
    for kind, same in grouped(beyond_skew, lambda one: one.session.kind).items():
        session, active_at, overrun = same[0]
        yield Observation(
            f"{session.agent} was active after its exit",
            f"{session.agent} sent or took a message {seconds(overrun)} after its exit was reported.",
            (*exit_lines(session), f"{when(active_at)} {session.agent} was last active"),
            at=session.exited_at,
            subject=kind,
            participants=first(one.session.agent for one in same),
        )


@book.rule(
    "listens-where-nothing-is-sent",
    Category.MISSING_INTEGRATION,
    Severity.MEDIUM,
    FixSize.SMALL,
    caused_by=("destination-without-sender",),
    impact="The agent is up and looks healthy, and never gets that work.",
    suggested_fix="Subscribe it where its messages are sent. If something does send there, add the destination to "
    "`findings.fed_destinations` in the profile.",
)
def listens_where_nothing_is_sent(episode: Summary) -> Iterator[Observation]:
    listening = [
        (session, destination) for session in episode.sessions for destination in session.subscriptions or ()
    ]
    if not listening:
        raise CannotEvaluateError("nothing tells where its agents listen")
    declared = episode.profile.findings.fed_destinations
    if not declared and episode.destinations_in_source is None:
        raise CannotEvaluateError("the profile has no findings.fed_destinations")
    used = first(flow.destination for flow in episode.flows if flow.destination)
    expected = (entry.destination for entry in episode.profile.expect if entry.destination)
    fed = {*declared, *used, *expected, *(episode.destinations_in_source or ())}
    for destination, same in grouped(listening, lambda pair: pair[1]).items():
        if destination in fed or any(_subscription_matches(destination, one) for one in fed):
            continue
        names = first(session.agent for session, _ in same)
        is_idle = any(len(session.subscriptions or ()) == 1 for session, _ in same)
        yield Observation(
            f"{listed(names)} listens on {destination}, where nothing is sent",
            f"{listed(names)} subscribes to {destination}. No message of the episode went there, "
            "and no sender is known.",
            (
                *(f"{name} subscribes to {destination}" for name in names[:MAX_LINES]),
                f"messages went to {listed(used) or 'no destination'}",
            ),
            frozenset(
                {f"listener:{destination}", *(f"agent:{session.agent}" for session, _ in same if is_idle)}
            ),
            severity=None if is_idle else Severity.LOW,
            subject=destination,
            consumer=same[0][0].kind,
            participants=names,
        )


def _subscription_matches(subscription: str, destination: str) -> bool:
    """Allows for brokers that drop a prefix such as /topic/, and for a subscription that ends in a wildcard."""
    if subscription.startswith("/") != destination.startswith("/"):
        subscription, destination = (name.split("/", 2)[-1] for name in (subscription, destination))
    pattern = subscription[:-1] + "*" if subscription.endswith(("#", ">")) else subscription
    return fnmatchcase(subscription, destination) or fnmatchcase(destination, pattern)


@book.rule(
    "enabled-agent-never-started",
    Category.CONFIGURATION_GAP,
    Severity.HIGH,
    FixSize.SMALL,
    caused_by=("namespace-mismatch",),
    impact="Its part of the workflow is never done.",
    suggested_fix="Have the run wait until every enabled agent has registered, or disable this one.",
)
def enabled_agent_never_started(episode: Summary) -> Iterator[Observation]:
    if not episode.parameters or not episode.profile.findings.enabled_agents:
        raise CannotEvaluateError("the parameters that enable agents are not known")
    if not any(session.in_monitor for session in episode.sessions):
        raise CannotEvaluateError("the monitor's agents were not read")
    missing = episode.missing_kinds()
    for name, kinds in episode.enabled_agents().items():
        if missing.issuperset(kinds):
            yield Observation(
                f"The enabled agent {name} never registered",
                f"The parameters enable {name}, but no such agent was alive in the namespace during the run.",
                (
                    f"parameters: {episode.profile.findings.enabled_agents}.{name}.enabled = true",
                    f"took part: {', '.join(first(session.agent for session in episode.sessions))}",
                ),
                frozenset(f"absent:{kind}" for kind in kinds),
                began_at=episode.first_at,
                subject=name,
            )


@book.rule(
    "namespace-mismatch",
    Category.CONFIGURATION_GAP,
    Severity.MEDIUM,
    FixSize.SMALL,
    severity_as_root=Severity.HIGH,
    impact="The agent discards every message of the run.",
    suggested_fix="Start the agent with the run's namespace.",
)
def namespace_mismatch(episode: Summary) -> Iterator[Observation]:
    if not episode.agents_elsewhere:
        _require_reported_sessions(episode)
    for kind, same in grouped(episode.agents_elsewhere, lambda agent: agent.kind).items():
        yield Observation(
            f"The {kind} agent is in namespace {listed(one.namespace for one in same)}, not {episode.namespace}",
            f"The run needed a {kind} agent and had none, while {listed(one.agent for one in same)} was up in "
            "another namespace, where nothing ran.",
            tuple(
                f"{when(one.started_at)} {one.agent} started in namespace {one.namespace}"
                for one in same[:MAX_LINES]
            ),
            frozenset({f"absent:{kind}"}),
            began_at=episode.first_at,
            subject=kind,
        )
