"""The two halves joined: findings of an episode get their lines of code, and findings from code their proof."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from episoded.analysis import source
from episoded.analysis.episodes.casting import Casting
from episoded.analysis.episodes.evidence import Observation, first, flow_line, log_line, type_name
from episoded.analysis.episodes.report_data import ReportData
from episoded.analysis.episodes.rules import evaluate
from episoded.analysis.episodes.summary import Summary
from episoded.analysis.findings import Draft, Evaluation, Match
from episoded.analysis.source import Project
from episoded.analysis.source.code.literals import HOLE, fits
from episoded.analysis.source.facts.bus import may_meet
from episoded.schemas.findings import Location

_SHORTEST_TEMPLATE = 8


@dataclass
class _Both:
    episode: Summary
    project: Project
    casting: Casting
    observed: list[tuple[str, Observation]]


class _Proof(NamedTuple):
    text: str
    entity: str | None = None
    """Makes the finding from code the cause of the episode's finding that has this entity."""


def evaluate_both(data: ReportData, project: Project) -> Evaluation:
    places = {place for life in data.summary.lives for place in life.subscriptions or ()}
    fed = frozenset(place for place in places if project.sends_to(place) or project.is_external(place))
    episode = replace(data.summary, fed_by_source=fed if project.sends else None)
    seen, read = evaluate(episode), source.RULES.evaluate(project)
    casting = Casting(data, project)
    located = [(m.rule, _locate(m.draft, casting)) for m in seen.matches if isinstance(m.draft, Observation)]
    both = _Both(episode, project, casting, [(rule.id, draft) for rule, draft in located])
    return replace(seen, matches=tuple(Match(*pair) for pair in located)) + replace(
        read, matches=tuple(_confirm(match, both) for match in read.matches)
    )


def _locate(draft: Observation, casting: Casting) -> Observation:
    named: list[tuple[str, Location]] = []
    lines = []
    for msg_type, sender in first([*((q.msg_type, q.sender) for q in draft.quotes), *draft.sent_by]):
        named += [
            (f"{type_name(msg_type)} is sent at", send.location) for send in casting.senders(msg_type, sender)
        ]
    if draft.consumer and draft.quotes:
        what = type_name(draft.quotes[0].msg_type)
        handlers = casting.handlers(draft.quotes[0].msg_type, draft.consumer)
        named += [(f"{draft.consumer}'s handler of {what} is at", one.location) for one in handlers]
        if not handlers:
            lines.append(f"no handler of {what} for {draft.consumer} was found in the source")
    elif draft.consumer:
        named += [(f"{draft.consumer} takes its messages at", at) for at in casting.receivers(draft.consumer)]
    lines[:0] = first(f"{what} {at.file}:{at.line} in {at.function or 'the module'}" for what, at in named)
    return replace(
        draft,
        evidence=(*draft.evidence, *lines),
        locations=first(at for _, at in named),
        entities=draft.entities | {f"in:{at.file}:{at.function}" for _, at in named if draft.consumer},
    )


def _confirm(match: Match, both: _Both) -> Match:
    check = _CHECKS.get(match.rule.id)
    proof = next(check(match.draft, both), None) if check else None
    if proof is None:
        return match
    entities = match.draft.entities | ({proof.entity} if proof.entity else set())
    confirmed = f"in {both.episode.episode_id}, {proof.text}"
    return Match(match.rule, replace(match.draft, confirmed=confirmed, entities=entities))


def _about(draft: Draft, prefix: str) -> list[str]:
    return sorted(name.removeprefix(prefix) for name in draft.entities if name.startswith(prefix))


def _idle_listener(draft: Draft, both: _Both) -> Iterator[_Proof]:
    for rule, seen in both.observed:
        if rule == "listens-where-nothing-is-sent" and seen.subject in _about(draft, "destination:"):
            yield _Proof(seen.title, f"listener:{seen.subject}")


def _unread_destination(draft: Draft, both: _Both) -> Iterator[_Proof]:
    lives = both.episode.lives
    unconsumed = {quote.destination for f in both.episode.faults_of("unconsumed") for quote in f.quotes}
    for flow in both.episode.flows:
        if flow.destination in _about(draft, "destination:"):
            deaf = all(
                life.subscriptions
                and not any(may_meet(own, flow.destination or "") for own in life.subscriptions)
                for life in lives
            )
            if flow.destination in unconsumed or (lives and deaf):
                yield _Proof(f"{flow_line(flow)}, and no agent took it", f"sent to:{flow.destination}")


def _early_broadcast(draft: Draft, both: _Both) -> Iterator[_Proof]:
    for rule, seen in both.observed:
        for place in _about(draft, "destination:") if rule == "sent-before-consumer" else ():
            if f"sent to:{place}" in seen.entities:
                yield _Proof(seen.title, f"sent to:{place}")


def _dropped_id(draft: Draft, both: _Both) -> Iterator[_Proof]:
    (key,) = _about(draft, "key:")
    for flow, sends in both.casting.sends.items():
        if key not in both.casting.keys_of(flow) and any(send.location in draft.locations for send in sends):
            is_execution = key in both.episode.profile.fields.execution_id
            yield _Proof(
                f"{flow_line(flow)}, without {key}", f"bare:{flow.msg_type}" if is_execution else None
            )


def _unsent_key(draft: Draft, both: _Both) -> Iterator[_Proof]:
    sending = {send.location for send in both.project.sends}
    if any(both.casting.ran(at.file) for at in draft.locations if at not in sending):
        for flow in both.episode.flows:
            for key in _about(draft, "key:") if flow.msg_type in _about(draft, "type:") else ():
                if key not in both.casting.keys_of(flow):
                    yield _Proof(f"{flow_line(flow)}, without {key}")


def _swallowed_error(draft: Draft, both: _Both) -> Iterator[_Proof]:
    swallow, project = draft.locations[0], both.project
    entity = f"in:{swallow.file}:{swallow.function}"
    for rule, seen in both.observed:
        if rule == "error-then-success" and entity in seen.entities:
            yield _Proof(seen.title, entity)
    for call in project.log_calls.values() if both.episode.errors else ():
        at = project.code.location(call.call)
        is_inside = (at.file, at.function) == (swallow.file, swallow.function) and at.line >= swallow.line
        if is_inside and call.reports_failure and len(call.template.replace(HOLE, "")) >= _SHORTEST_TEMPLATE:
            yield from (
                _Proof(log_line(e.line)) for e in both.episode.errors if fits(call.template, e.line.text)
            )


_CHECKS: dict[str, Callable[[Draft, _Both], Iterator[_Proof]]] = {
    "destination-without-sender": _idle_listener,
    "destination-without-listener": _unread_destination,
    "sleep-as-synchronisation": _early_broadcast,
    "correlation-id-lost": _dropped_id,
    "payload-key-never-sent": _unsent_key,
    "swallowed-then-success": _swallowed_error,
}
