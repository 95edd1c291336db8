"""The rule on an agent that was restarted in mid-run, and so never saw the run begin."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.analysis.episodes.evidence import (
    Observation,
    consumer_name,
    exit_lines,
    fault_entity,
    listed,
    message_lines,
    messages_of,
    when,
)
from episoded.analysis.episodes.rules.consumer_states import ConsumerState, losses
from episoded.analysis.episodes.rules.errors import errors_before, failed_call
from episoded.analysis.episodes.summary import AgentSession, Fault, Summary
from episoded.analysis.findings import RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()
# A supervisor may start the new process while the old one is still shutting down.
_OVERLAP = timedelta(seconds=5)
# Where both processes have one name, their messages can be told apart only by time.
_SOON_AFTER = timedelta(minutes=1)


class Restart(NamedTuple):
    before: AgentSession
    after: AgentSession
    started_at: datetime
    faults: list[Fault]
    """What went wrong from the new process's first message on, and had not gone wrong before."""


def harmful_restarts(episode: Summary) -> Iterator[Restart]:
    unexplained = [loss.fault for loss in losses(episode, ConsumerState.UP, ConsumerState.UNKNOWN)]
    faults = [
        fault for fault in episode.faults_of("failed") + unexplained if not _service_was_down(episode, fault)
    ]
    routes = grouped(sorted(faults, key=lambda one: one.first_at), lambda one: (one.msg_type, one.consumer))
    for after in episode.sessions if faults else ():
        if not after.since or after.since <= episode.first_at:
            continue
        gone = [
            (one.gone_at, one)
            for one in episode.sessions_of(after.kind)
            if one.gone_at and one.gone_at <= after.since + _OVERLAP and one.since and one.since < after.since
        ]
        if gone:
            before = max(gone, key=lambda pair: pair[0])[1]
            harmed = [same for same in routes.values() if _began_with(episode, after, after.since, same[0])]
            if harmed:
                yield Restart(before, after, after.since, [fault for same in harmed for fault in same])


def _began_with(episode: Summary, session: AgentSession, started_at: datetime, fault: Fault) -> bool:
    """Whether the fault is in the new process's first message of its type, or in all its work as a consumer."""
    if fault.first_at < started_at:
        return False
    own = [flow for flow in episode.flows if flow.sender == session.agent and flow.last_at >= started_at]
    if fault.consumer == session.kind:
        return not own and session.was_running(fault.first_at)
    if fault.examples[0].sender != session.agent:
        return False
    first_sent_at = min(
        (flow.first_at for flow in own if flow.msg_type == fault.msg_type), default=started_at
    )
    return fault.first_at <= (first_sent_at if first_sent_at >= started_at else started_at + _SOON_AFTER)


def _service_was_down(episode: Summary, fault: Fault) -> bool:
    agents = {session.agent for session in episode.sessions_of(fault.consumer)}
    texts = (
        [fault.reason]
        if fault.verdict == "failed"
        else [e.text for e in errors_before(episode, fault, agents)]
    )
    return any(call and not call.blames_the_request for call in map(failed_call, texts))


@book.rule(
    "restart-lost-state",
    Category.STATE_LIFECYCLE_BUG,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("agent-left-early",),
    impact="The new process looks healthy, but lacks what the old one knew of the run. Others fail on its work.",
    suggested_fix="Have the agent load the runs that are under way when it starts, or refuse the messages of a run "
    "that it does not know.",
)
def restart_lost_state(episode: Summary) -> Iterator[Observation]:
    for kind, same in grouped(harmful_restarts(episode), lambda restart: restart.after.kind).items():
        before, after, started_at, _ = same[0]
        faults = [fault for restart in same for fault in restart.faults]
        victims = listed(consumer_name(fault.consumer) for fault in faults)
        yield Observation(
            f"After {before.agent} was restarted in mid-run, {victims} did not process {messages_of(faults)}",
            f"{after.agent} started at {when(started_at)}, and so missed the start of the run. The faults begin with "
            "its first work, and there were none like them before.",
            (*exit_lines(before), f"{when(started_at)} {after.agent} started", *message_lines(faults)),
            frozenset({*(f"agent:{restart.before.agent}" for restart in same), *map(fault_entity, faults)}),
            began_at=started_at,
            subject=kind,
            consumer=kind,
            positions=tuple(example.position for fault in faults for example in fault.examples),
            participants=(before.agent, after.agent),
        )
