"""Rules on the queues and topics that senders and subscribers name."""

import ast
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeVar

from episoded.analysis.findings import CannotEvaluateError, Draft, RuleBook, Unchecked
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.code.literals import texts, with_wildcards
from episoded.analysis.source.code.syntax import arguments, last_name, literal_text
from episoded.analysis.source.facts.messaging.bindings import find_bindings
from episoded.analysis.source.facts.messaging.bus import (
    Send,
    Subscription,
    is_reply_key,
    is_unknown,
    may_be_same,
    without_prefix,
)
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, listed
from episoded.analysis.source.rules.messages.names import is_misspelling
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
_NO_SENDER, _NO_LISTENER = "destination-without-sender", "destination-without-listener"
_End = TypeVar("_End", Send, Subscription)
# If this many files send to one name, it is not a typo, and its reader is in another project.
_SENDERS_THAT_RULE_OUT_A_TYPO = 3


@book.rule(
    _NO_SENDER,
    Category.MISSING_INTEGRATION,
    Severity.HIGH,
    FixSize.SMALL,
    impact="The listener starts, looks healthy and never gets any work.",
    suggested_fix="Subscribe where the messages are sent. If another system sends here, list the destination "
    'under "external" in [tool.episoded.analysis].',
    caused_by=(_NO_LISTENER,),
)
def destination_without_sender(project: Project) -> Iterator[Draft | Unchecked]:
    _require_both_ends(project)
    if all(send.is_reply and is_unknown(send.destination) for send in project.sends):
        raise CannotEvaluateError("the source only replies, so its requests come from elsewhere")
    outside = _prefixes_of_other_systems(project)
    listening = [one for one in project.subscriptions if project.reports(_NO_SENDER, one.node)]
    computed = [send for send in project.sends if is_unknown(send.destination) and not send.is_reply]
    fed_indirectly = _reply_addresses(project) | _queues_fed_by_bindings(project)
    for destination, same in grouped(listening, lambda one: one.destination).items():
        if is_unknown(destination):
            yield Unchecked(
                f"the subscription at {project.code.place(same[0].node)} has a computed destination"
            )
            continue
        if _has_peer(project.sends_to(destination)) or any(
            may_be_same(destination, name) for name in fed_indirectly
        ):
            continue
        if project.is_external(destination) or _name_prefix(destination) in outside:
            continue
        receivers = {function for one in same for function in one.receivers}
        kinds = _types_handled(project, same)
        misdirected = [
            send for kind in sorted(kinds) for send in project.senders_of(kind) if send not in computed
        ]
        misspelt = _misspellings(
            destination, (s for s in project.sends if not _has_peer(project.listeners_on(s.destination)))
        )
        has_evidence = bool(misspelt) or any(
            not project.listeners_on(send.destination) for send in misdirected
        )
        if doubt := next((send for send in computed if _may_take(send, kinds, has_evidence)), None):
            yield Unchecked(
                f"{destination} may be the computed destination of the send at {project.code.place(doubt.call)}"
            )
            continue
        misdirected = misdirected or misspelt
        # Unless its message types are sent somewhere else, another system may be the sender.
        is_uncertain = not misdirected and (bool(kinds) or "*" in destination or "reply" in destination)
        detail = (
            f" Its messages seem to be sent to {listed(s.destination for s in misdirected)}."
            if misdirected
            else ""
        )
        yield draft(
            project,
            f"Nothing sends to {destination}",
            f"{listed(f.name for f in receivers)} listens on {destination}, and nothing sends there.{detail}",
            [*(one.node for one in same), *(send.call for send in misdirected[:2])],
            about=[
                f"destination:{name}" for name in (destination, *(send.destination for send in misdirected))
            ],
            severity=Severity.LOW if is_uncertain else None,
        )


@book.rule(
    _NO_LISTENER,
    Category.MISSING_INTEGRATION,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="The messages pile up in the broker or are dropped, and whatever should follow them never happens.",
    suggested_fix="Send where the consumer listens. If another system reads here, list the destination under "
    '"external" in [tool.episoded.analysis].',
)
def destination_without_listener(project: Project) -> Iterator[Draft | Unchecked]:
    _require_both_ends(project)
    outside = _prefixes_of_other_systems(project)
    with_callbacks = _names_given_with_a_callback(project)
    styles = {one.destination.startswith("/") for one in project.subscriptions}
    bindings = [one for one in find_bindings(project.code) if _has_peer(project.listeners_on(one.queue))]
    sending = [
        send
        for send in project.sends
        if project.reports(_NO_LISTENER, send.call)
        and (is_unknown(send.destination) or not any(one.takes(project.code, send) for one in bindings))
    ]
    computed = [one for one in project.subscriptions if is_unknown(one.destination)]
    for destination, same in grouped(sending, lambda send: send.destination).items():
        if is_unknown(destination):
            places = (project.code.place(send.call) for send in same if not send.is_reply)
            yield from (Unchecked(f"the send at {place} has a computed destination") for place in places)
            continue
        if _has_peer(project.listeners_on(destination)):
            continue
        if project.is_external(destination) or _name_prefix(destination) in outside:
            continue
        if "*" in destination:
            yield Unchecked(
                f"{destination}, sent to at {project.code.place(same[0].call)}, is partly computed"
            )
            continue
        idle = (one for one in project.subscriptions if not _has_peer(project.sends_to(one.destination)))
        misspelt = _misspellings(destination, idle)
        wanted = {send.message_type for send in same}
        handlers = [h for kind in wanted if kind for h in project.handlers_of(kind) if h.destinations]
        has_evidence = bool(misspelt) or any(not any(map(project.sends_to, h.destinations)) for h in handlers)
        possible = (
            one
            for one in computed
            for send in same
            if _may_take(send, _types_handled(project, [one]), has_evidence)
        )
        if doubt := next(possible, None):
            yield Unchecked(
                f"{destination} may be the computed destination of the subscription at {project.code.place(doubt.node)}"
            )
            continue
        kinds = [send.message_type for send in same if send.message_type]
        # A topic needs no subscriber. A name in another style may be on another system's broker.
        is_uncertain = destination.startswith("/topic/") or destination.startswith("/") not in styles
        is_uncertain |= destination in with_callbacks
        is_uncertain |= len({send.location.file for send in same}) >= _SENDERS_THAT_RULE_OUT_A_TYPO
        is_wanted = destination not in with_callbacks and any(project.handlers_of(kind) for kind in kinds)
        yield draft(
            project,
            f"Nothing reads {destination}",
            f"{listed(kinds) or 'A message'} is sent to {destination}, and no code subscribes to it.",
            [send.call for send in same],
            about=[f"destination:{destination}"],
            severity=Severity.LOW if is_uncertain and not is_wanted and not misspelt else None,
        )


@book.rule(
    "destination-prefix-mismatch",
    Category.MISSING_INTEGRATION,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="A broker may treat the two spellings as different destinations, and then drops or holds the messages.",
    suggested_fix="Spell the destination in one way on both sides, with its /queue/ or /topic/ prefix.",
)
def destination_prefix_mismatch(project: Project) -> Iterator[Draft]:
    subscriptions = grouped(project.subscriptions, lambda one: without_prefix(one.destination))
    for name, sends in grouped(project.sends, lambda send: without_prefix(send.destination)).items():
        pairs = [
            (send, one)
            for send in sends
            for one in subscriptions.get(name, [])
            if (send.destination == name) != (one.destination == name) and not is_unknown(name)
        ]
        bare = [send.call if send.destination == name else one.node for send, one in pairs]
        prefixed = [one.node if send.destination == name else send.call for send, one in pairs]
        reported = [
            node for node in dict.fromkeys(bare) if project.reports("destination-prefix-mismatch", node)
        ]
        spellings = {end.destination for pair in pairs for end in pair}
        if not reported or any(map(project.is_external, spellings)):
            continue
        # AMQP clients have no prefixes, and RabbitMQ maps STOMP's /queue/x to their x.
        is_amqp = all(any(last_name(end.call).startswith("basic_") for end in pair) for pair in pairs)
        yield draft(
            project,
            f"{name} is spelled with and without its prefix",
            f"One side says {name} and the other says {listed(spellings - {name})}. "
            "Whether they meet depends on the broker's configuration.",
            [*reported, *prefixed],
            about=[f"destination:{spelling}" for spelling in spellings],
            severity=Severity.LOW if is_amqp else None,
        )


def _has_peer(ends: Iterable[Send | Subscription]) -> bool:
    return any(not is_unknown(end.destination) for end in ends)


def _misspellings(destination: str, ends: Iterable[_End]) -> list[_End]:
    name = without_prefix(destination)
    return [
        end
        for end in ends
        if "*" not in end.destination and is_misspelling(name, without_prefix(end.destination))
    ]


def _types_handled(project: Project, subscriptions: Iterable[Subscription]) -> set[str]:
    receivers = project.code.called_from((function for one in subscriptions for function in one.receivers), 2)
    return {
        h.message_type
        for function in receivers
        for h in project.handlers_in.get(function, [])
        if h.message_type
    }


def _may_take(send: Send, types_handled: set[str], has_contrary_evidence: bool) -> bool:
    """Whether a send and a subscriber may belong together, when the destination of one is computed.

    Message types decide if both are known. Otherwise they may, unless there is evidence of a wrong name.
    """
    if types_handled and send.message_type:
        return send.message_type in types_handled
    return not has_contrary_evidence and not (types_handled and send.is_text)


def _reply_addresses(project: Project) -> set[str]:
    """The destinations that messages name for their replies, in the body, a header or a property."""
    code = project.code
    given: list[ast.AST] = [
        k.value for call in code.calls for k in call.keywords if is_reply_key(k.arg or "")
    ]
    for node in (node for function in code.functions.values() for node in function.nodes):
        if isinstance(node, ast.Dict):
            rows = zip(node.keys, node.values, strict=True)
            given += [value for key, value in rows if is_reply_key(literal_text(key) or "")]
        elif isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Subscript):
            given += [node.value] if is_reply_key(literal_text(target.slice) or "") else []
    names = {with_wildcards(text) for node in given for text in texts(code.values, node)}
    return {name for name in names if not is_unknown(name)}


def _queues_fed_by_bindings(project: Project) -> set[str]:
    return {
        one.queue
        for one in find_bindings(project.code)
        if not is_unknown(one.queue)
        and any(one.takes(project.code, send) for send in project.sends if not is_unknown(send.destination))
    }


def _names_given_with_a_callback(project: Project) -> set[str]:
    """`library.listen("jobs", self.take)` is most likely a subscription, whatever the call is named."""
    code = project.code
    calls = (call for call in code.calls if not code.target(call) and call not in project.sends_at)
    return {
        text
        for given in map(arguments, calls)
        if len(given) > 1 and any(map(code.local.functions, given))
        for node in given
        for text in texts(code.local, node)
    }


def _require_both_ends(project: Project) -> None:
    if not project.sends or not project.subscriptions:
        raise CannotEvaluateError("the source does not hold both a sender and a subscriber")


def _name_prefix(destination: str) -> str | None:
    head, dot, _ = destination.rpartition("/")[2].partition(".")
    return head if dot else None


def _prefixes_of_other_systems(project: Project) -> set[str | None]:
    """Several `x.requests` going out and an `x.results` coming in, with none matched: x is another system."""
    out = {send.destination for send in project.sends}
    back = {one.destination for one in project.subscriptions}
    matched = {_name_prefix(destination) for destination in out if project.listeners_on(destination)}
    sizes = Counter(map(_name_prefix, out | back))
    both_ways = set(map(_name_prefix, out)) & set(map(_name_prefix, back))
    return {family for family in both_ways - matched - {None} if sizes[family] > 2}
