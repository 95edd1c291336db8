"""Combines the findings of an episode with those of its source code.

A finding of the episode gets the lines of code that it concerns. A finding in the code is marked as confirmed when
the episode shows that it happened, and is otherwise ranked after all that the episode shows.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from episoded.analysis import source
from episoded.analysis.episodes.evidence import Observation, first, flow_line, log_line, type_name
from episoded.analysis.episodes.report.agent_code import AgentCode
from episoded.analysis.episodes.report_data import ReportData
from episoded.analysis.episodes.rules import evaluate
from episoded.analysis.episodes.summary import Summary
from episoded.analysis.findings import Draft, Evaluation, Match
from episoded.analysis.source import Project
from episoded.analysis.source.code.literals import UNKNOWN_PART, matches_template
from episoded.analysis.source.facts.messaging.bus import may_be_same
from episoded.schemas.findings import Location

_MIN_TEMPLATE_LENGTH = 8


@dataclass
class _Context:
    episode: Summary
    project: Project
    agent_code: AgentCode
    observed: list[tuple[str, Observation]]


class _Proof(NamedTuple):
    text: str
    entity: str | None = None
    """Added to the finding in the code, which then causes the episode's finding that has the same entity."""


def evaluate_with_source(data: ReportData, project: Project) -> Evaluation:
    destinations = {
        destination for session in data.summary.sessions for destination in session.subscriptions or ()
    }
    fed = frozenset(
        destination
        for destination in destinations
        if project.sends_to(destination) or project.is_external(destination)
    )
    episode = replace(data.summary, destinations_in_source=fed if project.sends else None)
    seen, in_source = evaluate(episode), source.evaluate(project)
    agent_code = AgentCode(data, project)
    located = [
        (m.rule, _locate(m.draft, agent_code)) for m in seen.matches if isinstance(m.draft, Observation)
    ]
    context = _Context(episode, project, agent_code, [(rule.id, draft) for rule, draft in located])
    return replace(seen, matches=tuple(Match(*pair) for pair in located)) + replace(
        in_source, matches=tuple(_confirm(match, context) for match in in_source.matches)
    )


def _locate(draft: Observation, agent_code: AgentCode) -> Observation:
    """Its first location is the code at fault: the consumer's, unless the finding blames the sender."""
    senders: list[tuple[str, Location]] = []
    receivers: list[tuple[str, Location]] = []
    lines = []
    for msg_type, sender in first([*((q.msg_type, q.sender) for q in draft.examples), *draft.sent_by]):
        senders += [
            (f"{type_name(msg_type)} is sent at", send.location)
            for send in agent_code.senders(msg_type, sender)
        ]
    if draft.consumer and draft.examples:
        what = type_name(draft.examples[0].msg_type)
        handlers = agent_code.handlers(draft.examples[0].msg_type, draft.consumer)
        receivers += [(f"{draft.consumer}'s handler of {what} is at", one.location) for one in handlers]
        if not handlers:
            lines.append(f"no handler of {what} for {draft.consumer} was found in the source")
    if draft.consumer and not receivers:
        receivers += [
            (f"{draft.consumer} takes its messages at", at) for at in agent_code.receivers(draft.consumer)
        ]
    named = senders + receivers
    lines[:0] = first(f"{what} {at.file}:{at.line} in {at.function or 'the module'}" for what, at in named)
    return replace(
        draft,
        evidence=(*draft.evidence, *lines),
        locations=first(at for _, at in (named if draft.blames_sender else receivers + senders)),
        entities=draft.entities | {f"in:{at.file}:{at.function}" for _, at in named if draft.consumer},
    )


def _confirm(match: Match, context: _Context) -> Match:
    check = _CHECKS.get(match.rule.id)
    proof = next(check(match.draft, context), None) if check else None
    if proof is None:
        return Match(match.rule, replace(match.draft, is_only_in_source=bool(context.observed)))
    entities = match.draft.entities | ({proof.entity} if proof.entity else set())
    confirmed = f"in {context.episode.episode_id}, {proof.text}"
    return Match(match.rule, replace(match.draft, confirmed=confirmed, entities=entities))


def _entity_values(draft: Draft, prefix: str) -> list[str]:
    return sorted(name.removeprefix(prefix) for name in draft.entities if name.startswith(prefix))


def _idle_listener(draft: Draft, context: _Context) -> Iterator[_Proof]:
    for rule, seen in context.observed:
        if rule == "listens-where-nothing-is-sent" and seen.subject in _entity_values(draft, "destination:"):
            yield _Proof(seen.title, f"listener:{seen.subject}")


def _unread_destination(draft: Draft, context: _Context) -> Iterator[_Proof]:
    sessions = context.episode.sessions
    unconsumed = {
        example.destination for f in context.episode.faults_of("unconsumed") for example in f.examples
    }
    for flow in context.episode.flows:
        if flow.destination in _entity_values(draft, "destination:"):
            nobody_listens = all(
                session.subscriptions
                and not any(may_be_same(own, flow.destination or "") for own in session.subscriptions)
                for session in sessions
            )
            if flow.destination in unconsumed or (sessions and nobody_listens):
                yield _Proof(f"{flow_line(flow)}, and no agent took it", f"sent to:{flow.destination}")


def _early_broadcast(draft: Draft, context: _Context) -> Iterator[_Proof]:
    for rule, seen in context.observed:
        for destination in _entity_values(draft, "destination:") if rule == "sent-before-consumer" else ():
            if f"sent to:{destination}" in seen.entities:
                yield _Proof(seen.title, f"sent to:{destination}")


def _dropped_correlation_id(draft: Draft, context: _Context) -> Iterator[_Proof]:
    (key,) = _entity_values(draft, "key:")
    for flow, sends in context.agent_code.sends.items():
        if key not in context.agent_code.keys_of(flow) and any(
            send.location in draft.locations for send in sends
        ):
            is_execution = key in context.episode.profile.fields.execution_id
            yield _Proof(
                f"{flow_line(flow)}, without {key}", f"bare:{flow.msg_type}" if is_execution else None
            )


def _unsent_key(draft: Draft, context: _Context) -> Iterator[_Proof]:
    sending = {send.location for send in context.project.sends}
    if any(context.agent_code.ran(at.file) for at in draft.locations if at not in sending):
        for flow in context.episode.flows:
            for key in (
                _entity_values(draft, "key:") if flow.msg_type in _entity_values(draft, "type:") else ()
            ):
                if key not in context.agent_code.keys_of(flow):
                    yield _Proof(f"{flow_line(flow)}, without {key}")


def _swallowed_error(draft: Draft, context: _Context) -> Iterator[_Proof]:
    swallow, project = draft.locations[0], context.project
    entity = f"in:{swallow.file}:{swallow.function}"
    for rule, seen in context.observed:
        if rule == "error-then-success" and entity in seen.entities:
            yield _Proof(seen.title, entity)
    for call in project.log_calls.values() if context.episode.errors else ():
        at = project.code.location(call.call)
        is_inside = (at.file, at.function) == (swallow.file, swallow.function) and at.line >= swallow.line
        if (
            is_inside
            and call.reports_failure
            and len(call.template.replace(UNKNOWN_PART, "")) >= _MIN_TEMPLATE_LENGTH
        ):
            yield from (
                _Proof(log_line(e.line))
                for e in context.episode.errors
                if matches_template(call.template, e.line.text)
            )


_CHECKS: dict[str, Callable[[Draft, _Context], Iterator[_Proof]]] = {
    "destination-without-sender": _idle_listener,
    "destination-without-listener": _unread_destination,
    "sleep-as-synchronisation": _early_broadcast,
    "correlation-id-lost": _dropped_correlation_id,
    "payload-key-never-sent": _unsent_key,
    "swallowed-then-success": _swallowed_error,
}
