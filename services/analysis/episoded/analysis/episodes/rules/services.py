"""The rule on a service, such as the monitor's API, that fails for the agents that call it."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import pairwise

from episoded.analysis.episodes.evidence import (
    MAX_LINES,
    Observation,
    clipped,
    examples_of,
    fault_entity,
    first,
    listed,
    when,
)
from episoded.analysis.episodes.rules.consumer_states import ConsumerState, losses
from episoded.analysis.episodes.rules.errors import (
    AgentError,
    all_errors,
    errors_before,
    failed_call,
    stops_after,
)
from episoded.analysis.episodes.rules.follow_ups import short_answers
from episoded.analysis.episodes.rules.restarts import harmful_restarts
from episoded.analysis.episodes.summary import Fault, Summary
from episoded.analysis.findings import RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()
_AT_THE_SAME_TIME = timedelta(minutes=1)


@book.rule(
    "service-failed",
    Category.CASCADING_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("duplicate-work",),
    severity_as_root=Severity.CRITICAL,
    impact="Every agent that needs the service fails with it, and drops the work that it had in hand.",
    suggested_fix="Find why the service failed at that time. Have the agents retry the call, and keep their "
    "connection to the bus when a handler fails.",
)
def service_failed(episode: Summary) -> Iterator[Observation]:
    calls = [(call, error) for error in all_errors(episode) if (call := failed_call(error.text))]
    if not calls:
        return
    after_restart = {fault_entity(fault) for restart in harmful_restarts(episode) for fault in restart.faults}
    for (address, rejected), same in grouped(
        calls, lambda one: (one[0].address, one[0].blames_the_request)
    ).items():
        errors = [error for _, error in same]
        faults = [
            fault for fault in _faults_after(episode, errors) if fault_entity(fault) not in after_restart
        ]
        effects = {*map(fault_entity, faults), *_short_answers_after(episode, errors)}
        if not rejected or effects:
            effects.update(stops_after(episode, errors))
        is_shared = any(a.agent != b.agent and b.at - a.at <= _AT_THE_SAME_TIME for a, b in pairwise(errors))
        if not effects and (rejected or not is_shared):
            continue
        agents = first(error.agent for error in errors)
        statuses = first(str(call.status) for call, _ in same if call.status)
        what = f"answered {listed(statuses)} to" if statuses else "did not answer"
        yield Observation(
            f"The API at {address} {what} {listed(agents)}",
            f"Calls to {address} failed from {when(errors[0].at)} on"
            + (
                ", and work was lost or an agent stopped right after." if effects else ", for several agents."
            ),
            tuple(f"{when(one.at)} {one.agent}: {clipped(one.text)}" for one in _first_of_each(errors)),
            frozenset({*effects, *(f"rejected:{agent}" for agent in agents if rejected)}),
            severity=None if effects else Severity.MEDIUM,
            suggested_fix="Correct the request that the agent sends." if rejected else None,
            began_at=errors[0].at,
            subject=address,
            consumer=next((one.kind for one in episode.sessions if one.agent == agents[0]), None),
            examples=examples_of(faults),
            participants=agents,
        )


def _first_of_each(errors: list[AgentError]) -> list[AgentError]:
    return [same[0] for same in grouped(errors, lambda error: error.agent).values()][:MAX_LINES]


def _faults_after(episode: Summary, errors: list[AgentError]) -> Iterator[Fault]:
    yield from (error.fault for error in errors if error.fault and error.fault.verdict == "failed")
    logged = {(error.agent, error.at) for error in errors}
    for loss in losses(episode, ConsumerState.UP, ConsumerState.UNKNOWN):
        agents = {session.agent for session in episode.sessions_of(loss.fault.consumer)}
        if any((one.agent, one.at) in logged for one in errors_before(episode, loss.fault, agents)):
            yield loss.fault


def _short_answers_after(episode: Summary, errors: list[AgentError]) -> Iterator[str]:
    logged = {(error.agent, error.at) for error in errors}
    for short in short_answers(episode):
        if any((one.agent, one.at) in logged for one in short.errors):
            yield short.entity
