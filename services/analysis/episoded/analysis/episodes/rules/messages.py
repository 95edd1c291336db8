"""Rules on messages that were lost, mishandled or cannot be traced."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from episoded.analysis.episodes.evidence import (
    MAX_LINES,
    Observation,
    clipped,
    consumer_name,
    examples_of,
    exit_lines,
    fault_entity,
    first,
    flow_line,
    listed,
    log_line,
    message_lines,
    messages_of,
    seconds,
    stop_entity,
    type_name,
    when,
)
from episoded.analysis.episodes.rules.consumer_states import ConsumerState, Loss, losses
from episoded.analysis.episodes.rules.errors import errors_before, failures, stops_after
from episoded.analysis.episodes.summary import Fault, InterruptionKind, LoggedError, LogLine, Summary
from episoded.analysis.findings import RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.findings.text import counted
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()
LOSS_RULES = (
    "lost-while-consumer-down",
    "lost-while-interrupted",
    "sent-before-consumer",
    "ignored-by-live-consumer",
    "unconsumed",
    "never-reached-the-bus",
)
_WHILE = {
    InterruptionKind.DISCONNECTED: "was disconnected",
    InterruptionKind.FROZEN: "was frozen",
    InterruptionKind.OUTAGE: "was cut off by the broker's outage",
}
_SUCCESS = re.compile(
    r"(?i)(?<!not )\b(success(ful(ly)?)?|succeeded|completed?|done|finished|processed|sent)\b"
)
_FAILURE = re.compile(r"(?i)fail|error|retr(y|ie)|attempt|skip")
# A name with a digit in it, such as a file's.
_NAME = re.compile(r"(?=[\w.-]*\d)(?=[\w.-]*[^\W\d])\w[\w.-]{2,}\w")


def about_messages(
    faults: Sequence[Fault],
    title: str,
    description: str,
    more: Iterable[str] = (),
    agents: Iterable[str] = (),
    entities: Iterable[str] = (),
) -> Observation:
    names = first([*agents, *(agent for fault in faults for agent in fault.agents)])
    destinations = (f"sent to:{example.destination}" for example in examples_of(faults))
    return Observation(
        title,
        description,
        (*message_lines(faults), *more),
        frozenset({*entities, *map(fault_entity, faults), *destinations}),
        min(fault.first_at for fault in faults),
        subject=f"{type_name(faults[0].msg_type)} to {faults[0].consumer}",
        consumer=faults[0].consumer,
        examples=examples_of(faults),
        participants=names,
    )


def by_route(faults: Iterable[Fault]) -> Iterable[list[Fault]]:
    return grouped(faults, lambda fault: (fault.msg_type, fault.consumer)).values()


def _lost(episode: Summary, state: ConsumerState) -> Iterator[tuple[list[Fault], list[Loss], list[str]]]:
    """For each message type and consumer: the faults, the losses, and the agents that missed the messages."""
    routes = grouped(losses(episode, state), lambda loss: (loss.fault.msg_type, loss.fault.consumer))
    for same in routes.values():
        yield (
            [loss.fault for loss in same],
            same,
            list(first(loss.session.agent for loss in same if loss.session)),
        )


def _files(faults: Sequence[Fault]) -> str:
    names = first(example.filename for example in examples_of(faults) if example.filename)
    span = listed(names) if len(names) <= 3 else f"{', '.join(names[:3])} and others"
    return f" The files concerned are {span}." if names else ""


@book.rule(
    "lost-while-consumer-down",
    Category.CASCADING_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("agent-left-early",),
    impact="The work that these messages asked for was never done, nor anything that should have followed it.",
    suggested_fix="Use a durable subscription or a queue, acknowledged after handling, and send these again.",
)
def lost_while_consumer_down(episode: Summary) -> Iterator[Observation]:
    for faults, same, agents in _lost(episode, ConsumerState.GONE):
        yield about_messages(
            faults,
            f"{messages_of(faults)} lost while {consumer_name(faults[0].consumer)} was down",
            f"{listed(agents)} had gone before it could take {messages_of(faults)}.{_files(faults)}",
            first((line for loss in same if loss.session for line in exit_lines(loss.session)), MAX_LINES),
            agents,
            ["lost work", *(f"agent:{agent}" for agent in agents)],
        )


@book.rule(
    "lost-while-interrupted",
    Category.CASCADING_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("agent-disconnected", "agent-froze", "broker-outage"),
    impact="The work that these messages asked for was never done, nor anything that should have followed it.",
    suggested_fix="Use a durable subscription or a queue, acknowledged after handling, and send these again.",
)
def lost_while_interrupted(episode: Summary) -> Iterator[Observation]:
    explained = [
        (loss.fault, loss.session, loss.interruption)
        for loss in losses(episode, ConsumerState.INTERRUPTED)
        if loss.session and loss.interruption
    ]
    for (_, consumer, kind), same in grouped(
        explained, lambda one: (one[0].msg_type, one[0].consumer, one[2].kind)
    ).items():
        faults, agents = [fault for fault, _, _ in same], first(session.agent for _, session, _ in same)
        periods = (f"{when(i.since)} {s.agent} {_WHILE[kind]}, until {when(i.until)}" for _, s, i in same)
        yield about_messages(
            faults,
            f"{messages_of(faults)} lost while {consumer_name(consumer)} {_WHILE[kind]}",
            f"{listed(agents)} was running, but could not take them or answer them.{_files(faults)}",
            first(periods, MAX_LINES),
            agents,
            ["lost work", *(stop_entity(session, one.since) for _, session, one in same)],
        )


@book.rule(
    "sent-before-consumer",
    Category.RACE_CONDITION,
    Severity.HIGH,
    FixSize.SMALL,
    caused_by=("sleep-as-synchronisation",),
    impact="A broadcast is not kept for those who subscribe later, so the start of the run is lost to them.",
    suggested_fix="Have the sender wait until the consumer has subscribed, or make the subscription durable.",
)
def sent_before_consumer(episode: Summary) -> Iterator[Observation]:
    for faults, same, agents in _lost(episode, ConsumerState.NOT_STARTED):
        started_at = min(loss.session.started_at for loss in same if loss.session and loss.session.started_at)
        found = about_messages(
            faults,
            f"{messages_of(faults)} sent before {consumer_name(faults[0].consumer)} had started",
            f"{agents[0]} started {seconds(started_at - faults[0].first_at)} after the first.{_files(faults)}",
            [f"{when(started_at)} {agents[0]} started"],
            agents,
            ["lost work"],
        )
        yield replace(found, blames_sender=True)


@book.rule(
    "ignored-by-live-consumer",
    Category.MISSING_INTEGRATION,
    Severity.HIGH,
    FixSize.SMALL,
    caused_by=(
        "restart-lost-state",
        "service-failed",
        "listens-where-nothing-is-sent",
        "destination-without-listener",
    ),
    impact="The consumer looks healthy while its work goes undone.",
    suggested_fix="Check that the consumer subscribes to this destination, has a handler for this type, and neither "
    "filters these messages out nor swallows an exception.",
)
def ignored_by_live_consumer(episode: Summary) -> Iterator[Observation]:
    for faults, _, agents in _lost(episode, ConsumerState.UP):
        errors = [log_line(error.line) for error in episode.errors if error.line.agent in agents]
        title = f"{messages_of(faults)} unconsumed although {consumer_name(faults[0].consumer)} was up"
        description = f"{listed(agents)} was running at the time, yet did not act."
        if erring := first(e.agent for fault in faults for e in errors_before(episode, fault, agents)):
            title = f"{messages_of(faults)} unconsumed after {listed(erring)} logged an error"
            description = f"{listed(erring)} went on running, but the error may have stopped its work."
        yield about_messages(
            faults,
            title,
            description + _files(faults),
            [faults[0].reason, *errors[:MAX_LINES]],
            agents,
            ["lost work", *(f"agent:{agent}" for agent in agents)],
        )


@book.rule(
    "unconsumed",
    Category.MISSING_INTEGRATION,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=(
        "restart-lost-state",
        "service-failed",
        "enabled-agent-never-started",
        "namespace-mismatch",
        "listens-where-nothing-is-sent",
        "destination-without-listener",
    ),
    impact="The work that these messages asked for was never done, nor anything that should have followed it.",
    suggested_fix="See whether the consumer was running. `episoded backfill` reads that from the monitor, and "
    "`episoded run` records it.",
)
def unconsumed(episode: Summary) -> Iterator[Observation]:
    for faults, _, _ in _lost(episode, ConsumerState.UNKNOWN):
        consumer, sessions = faults[0].consumer, episode.sessions_of(faults[0].consumer)
        activity = [
            f"{session.agent} was active from {when(session.first_active_at)} to {when(session.last_active_at)}"
            for session in sessions
            if session.first_active_at and session.last_active_at
        ]
        cause = (
            "The record does not tell whether it was up" if sessions else "No such agent is known to have run"
        )
        yield about_messages(
            faults,
            f"{messages_of(faults)} unconsumed by {consumer_name(consumer)}",
            f"Nothing shows that {consumer_name(consumer)} took them. {cause}.{_files(faults)}",
            [faults[0].reason, *activity[:MAX_LINES]],
            (session.agent for session in sessions),
            ["lost work", f"absent:{consumer}", *(f"agent:{session.agent}" for session in sessions)],
        )


@book.rule(
    "handler-failed",
    Category.SILENT_FAILURE,
    Severity.HIGH,
    FixSize.SMALL,
    caused_by=("restart-lost-state", "service-failed"),
    impact="The message is used up, its work is not done, and its sender is not told.",
    suggested_fix="Fix the error, and have the handler retry or announce a failure.",
)
def handler_failed(episode: Summary) -> Iterator[Observation]:
    for faults in by_route(episode.faults_of("failed")):
        agents = listed(agent for fault in faults for agent in fault.agents)
        yield about_messages(
            faults,
            f"{agents} failed on {messages_of(faults)}",
            f"{agents} took {messages_of(faults)} and reported a failure.{_files(faults)}",
            (
                f"{f.messages:,} with the error: {clipped(f.reason) or 'none given'}"
                for f in faults[:MAX_LINES]
            ),
            entities=["lost work", "failed handler", *stops_after(episode, failures(faults))],
        )


@book.rule(
    "error-then-success",
    Category.SILENT_FAILURE,
    Severity.MEDIUM,
    FixSize.SMALL,
    caused_by=("swallowed-then-success",),
    impact="Everyone downstream takes the work for done.",
    suggested_fix="Let the error end the handler, so that success is announced only when there was one.",
)
def error_then_success(episode: Summary) -> Iterator[Observation]:
    for faults in by_route(episode.faults_of("hidden")):
        yield about_messages(
            faults,
            f"{listed(faults[0].agents)} answered {messages_of(faults)} that it had failed on",
            f"It reported a failure and no retry, yet sent the usual follow-up.{_files(faults)}",
            [f"its error: {clipped(faults[0].reason) or 'none given'}"],
        )
    kinds = {session.agent: session.kind for session in episode.sessions} if episode.errors else {}
    pairs = [(error.line, *found) for error in episode.errors if (found := _contradiction(episode, error))]
    for kind, same in grouped(pairs, lambda pair: kinds[pair[0].agent]).items():
        yield Observation(
            f"{same[0][0].agent} logged an error and then success for {listed(name for _, _, name in same)}",
            "The line that claims success follows the error at once, with no retry between them.",
            tuple(log_line(line) for pair in same[:MAX_LINES] for line in pair[:2]),
            at=same[0][0].at,
            subject=kind,
            participants=first(error.agent for error, _, _ in same),
        )


def _contradiction(episode: Summary, error: LoggedError) -> tuple[LogLine, str] | None:
    """A following log line that reports success for something that the error names, and the shared name."""
    if re.search(r"(?i)retr(y|ie)", error.line.text):
        return None
    names = set(_NAME.findall(error.line.text)) - {error.line.agent, episode.episode_id.partition("~")[0]}
    for line in error.followed_by:
        if _FAILURE.search(line.text):
            return None
        if _SUCCESS.search(line.text) and (shared := names.intersection(_NAME.findall(line.text))):
            return line, min(shared)
    return None


@book.rule(
    "unexpected-consumer",
    Category.CONFIGURATION_GAP,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="The work may be done twice, or by an agent that is not meant for this workflow.",
    suggested_fix="Stop or reconfigure the agent. If it is meant to act, add its kind to `may_act` in the profile.",
)
def unexpected_consumer(episode: Summary) -> Iterator[Observation]:
    for faults in by_route(episode.faults_of("unexpected")):
        yield about_messages(
            faults,
            f"{listed(faults[0].agents)} acted on {messages_of(faults)} meant for others",
            f"The profile does not allow for {faults[0].consumer} to act on them.",
        )


@book.rule(
    "no-execution-id",
    Category.OBSERVABILITY_GAP,
    Severity.LOW,
    FixSize.SMALL,
    caused_by=("correlation-id-lost",),
    impact="These messages are tied to their execution only by its run, and a search by execution misses them.",
    suggested_fix="Copy the execution id from the message being handled into the one being sent.",
)
def no_execution_id(episode: Summary) -> Iterator[Observation]:
    if without_id := [flow for flow in episode.flows if flow.without_execution]:
        types = first(type_name(flow.msg_type) for flow in without_id)
        number = counted(sum(flow.without_execution for flow in without_id), "message")
        yield Observation(
            f"{number} without an execution id: {listed(types)}",
            f"{number} of {episode.message_count:,} named no execution.",
            tuple(flow_line(flow) for flow in without_id[:MAX_LINES]),
            frozenset(f"bare:{name}" for name in types),
            without_id[0].first_at,
            sent_by=first((flow.msg_type, flow.sender) for flow in without_id),
            positions=first(flow.position for flow in without_id),
            participants=first(flow.sender for flow in without_id if flow.sender),
        )
