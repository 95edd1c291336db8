"""Rules on the lives of agents."""

from collections.abc import Iterator
from datetime import timedelta
from fnmatch import fnmatchcase

from episoded.analysis.episodes.blame import Consumer, losses
from episoded.analysis.episodes.evidence import (
    SHOWN,
    Observation,
    exit_lines,
    first,
    how_it_left,
    listed,
    log_line,
    seconds,
    when,
)
from episoded.analysis.episodes.rules.tasks import idle_submitters
from episoded.analysis.episodes.summary import Life, Summary
from episoded.analysis.findings import CannotEvaluateError, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()
_CLOCK_SKEW = timedelta(seconds=5)


def _told_of(episode: Summary) -> list[Life]:
    if lives := [life for life in episode.lives if life.last_seen_at]:
        return lives
    raise CannotEvaluateError("neither the monitor nor any record tells of its agents")


@book.rule(
    "agent-left-early",
    Category.STATE_LIFECYCLE_BUG,
    Severity.HIGH,
    FixSize.MEDIUM,
    severity_as_root=Severity.CRITICAL,
    impact="Whatever is sent to the agent while it is away is lost, and whatever it was to send never comes.",
    suggested_fix="Find what ended the agent. Give it a durable subscription, so that a restart loses nothing, and "
    "stop it only once the run has drained.",
)
def agent_left_early(episode: Summary) -> Iterator[Observation]:
    lives = _told_of(episode)
    missed = {loss.life for loss in losses(episode, Consumer.GONE)}.union(idle_submitters(episode))
    stalled = episode.status == "stale"
    left = [
        (life.gone_at, life)
        for life in lives
        if life.gone_at and (life.crash or (stalled and life.is_runner) or life in missed)
    ]
    for kind, same in grouped(sorted(left, key=lambda pair: pair[0]), lambda pair: pair[1].kind).items():
        (gone_at, earliest), shown = same[0], [life for _, life in same[:SHOWN]]
        names = first(life.agent for _, life in same)
        lines = [log_line(line) for line in episode.last_words if line.agent == earliest.agent]
        lines += [line for life in shown for line in exit_lines(life)]
        heirs = [(at, life) for life in episode.lives_of(kind) if (at := life.born_at) and at > gone_at]
        sequel = ""
        if heirs:
            born_at, heir = min(heirs, key=lambda pair: pair[0])
            sequel = f" {heir.agent} took its place {seconds(born_at - gone_at)} later."
            lines.append(f"{when(born_at)} {heir.agent} started")
        yield Observation(
            f"{earliest.agent} {how_it_left(earliest)} during the run"
            + (f", the first of {len(same):,} {kind} exits" if len(same) > 1 else ""),
            f"The {kind} agent {earliest.agent} {how_it_left(earliest)} at {when(gone_at)}, "
            f"while the run still needed it.{sequel}",
            tuple(lines),
            frozenset(f"agent:{life.agent}" for _, life in same),
            began_at=gone_at,
            subject=kind,
            consumer=kind,
            participants=names,
        )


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
    silent = (life for life in _told_of(episode) if life.exit_evidence == "inferred")
    for kind, same in grouped(silent, lambda life: life.kind).items():
        names = first(life.agent for life in same)
        yield Observation(
            f"{listed(names)} left no exit stamp",
            f"The end of {listed(names)} is inferred from silence: no exit was reported.",
            tuple(line for life in same[:SHOWN] for line in exit_lines(life)),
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
        (life, life.last_active_at, life.last_active_at - life.exited_at)
        for life in _told_of(episode)
        if life.exited_at and life.last_active_at and life.exit_evidence != "inferred"
    ]
    for kind, same in grouped((o for o in overruns if o[2] > _CLOCK_SKEW), lambda o: o[0].kind).items():
        life, active_at, overrun = same[0]
        yield Observation(
            f"{life.agent} was active after its exit",
            f"{life.agent} sent or took a message {seconds(overrun)} after its exit was reported.",
            (*exit_lines(life), f"{when(active_at)} {life.agent} was last active"),
            at=life.exited_at,
            subject=kind,
            participants=first(one.agent for one, _, _ in same),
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
    listening = [(life, place) for life in episode.lives for place in life.subscriptions or ()]
    if not listening:
        raise CannotEvaluateError("nothing tells where its agents listen")
    declared = episode.profile.findings.fed_destinations
    if not declared and episode.fed_by_source is None:
        raise CannotEvaluateError("the profile has no findings.fed_destinations")
    used = first(flow.destination for flow in episode.flows if flow.destination)
    expected = (entry.destination for entry in episode.profile.expect if entry.destination)
    fed = {*declared, *used, *expected, *(episode.fed_by_source or ())}
    for place, same in grouped(listening, lambda pair: pair[1]).items():
        if place in fed or any(_may_meet(place, one) for one in fed):
            continue
        names = first(life.agent for life, _ in same)
        is_idle = any(len(life.subscriptions or ()) == 1 for life, _ in same)
        yield Observation(
            f"{listed(names)} listens on {place}, where nothing is sent",
            f"{listed(names)} subscribes to {place}. No message of the episode went there, and no sender is known.",
            (
                *(f"{name} subscribes to {place}" for name in names[:SHOWN]),
                f"messages went to {listed(used) or 'no destination'}",
            ),
            frozenset({f"listener:{place}", *(f"agent:{life.agent}" for life, _ in same if is_idle)}),
            severity=None if is_idle else Severity.LOW,
            subject=place,
            consumer=same[0][0].kind,
            participants=names,
        )


def _may_meet(subscription: str, destination: str) -> bool:
    """Brokers drop the prefix, and let a subscription end in a wildcard."""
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
    if not any(life.in_monitor for life in episode.lives):
        raise CannotEvaluateError("the monitor's agents were not read")
    missing = episode.missing_kinds()
    for name, kinds in episode.enabled_agents().items():
        if missing.issuperset(kinds):
            yield Observation(
                f"The enabled agent {name} never registered",
                f"The parameters enable {name}, but no such agent was alive in the namespace during the run.",
                (
                    f"parameters: {episode.profile.findings.enabled_agents}.{name}.enabled = true",
                    f"took part: {', '.join(first(life.agent for life in episode.lives))}",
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
    if not episode.strangers:
        _told_of(episode)
    for kind, same in grouped(episode.strangers, lambda stranger: stranger.kind).items():
        yield Observation(
            f"The {kind} agent is in namespace {listed(one.namespace for one in same)}, not {episode.namespace}",
            f"The run needed a {kind} agent and had none, while {listed(one.agent for one in same)} was up in "
            "another namespace, where nothing ran.",
            tuple(
                f"{when(one.born_at)} {one.agent} started in namespace {one.namespace}"
                for one in same[:SHOWN]
            ),
            frozenset({f"absent:{kind}"}),
            began_at=episode.first_at,
            subject=kind,
        )
