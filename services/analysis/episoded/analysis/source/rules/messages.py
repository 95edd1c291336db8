"""Rules on what senders and handlers expect of each other."""

import ast
from collections import Counter
from collections.abc import Iterator

from episoded.analysis.findings import CannotEvaluateError, Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.code.literals import texts
from episoded.analysis.source.code.syntax import arguments, words
from episoded.analysis.source.facts.bus import Send, may_meet
from episoded.analysis.source.facts.handlers import Handler
from episoded.analysis.source.facts.mappings import KeyUse, payload_of
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, listed
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
# A name on which so many files agree is no slip: its reader is in another project.
_FILES_THAT_AGREE = 3


@book.rule(
    "destination-without-sender",
    Category.MISSING_INTEGRATION,
    Severity.HIGH,
    FixSize.SMALL,
    impact="The listener starts, looks healthy and never gets any work.",
    suggested_fix="Subscribe where the messages are sent. If another system sends here, list the destination "
    'under "external" in [tool.episoded.analysis].',
    caused_by=("destination-without-listener",),
)
def destination_without_sender(project: Project) -> Iterator[Draft]:
    _require_both_ends(project)
    if unknown := [send for send in project.sends if send.destination == "*" and not send.is_reply]:
        raise CannotEvaluateError(f"the destination at {project.code.place(unknown[0].call)} is not known")
    outside = _families_served_elsewhere(project)
    listening = (
        one for one in project.subscriptions if project.in_scope(one.node) and one.destination != "*"
    )
    for destination, same in grouped(listening, lambda one: one.destination).items():
        if (
            project.sends_to(destination)
            or project.is_external(destination)
            or _family(destination) in outside
        ):
            continue
        receivers = {function for one in same for function in one.receivers}
        kinds = [h.message_type for f in receivers for h in project.handlers_in.get(f, []) if h.message_type]
        strays = [send for kind in sorted(set(kinds)) for send in project.senders_of(kind)]
        # With no sign that its messages go elsewhere, it may well be fed from outside.
        is_doubtful = not strays and (bool(kinds) or "*" in destination or "reply" in destination)
        detail = (
            f" The types that it handles are sent to {listed(s.destination for s in strays)}."
            if strays
            else ""
        )
        yield draft(
            project,
            f"Nothing sends to {destination}",
            f"{listed(f.name for f in receivers)} listens on {destination}, and nothing sends there.{detail}",
            [*(one.node for one in same), *(send.call for send in strays[:2])],
            about=[f"destination:{name}" for name in (destination, *(send.destination for send in strays))],
            severity=Severity.LOW if is_doubtful else None,
        )


@book.rule(
    "destination-without-listener",
    Category.MISSING_INTEGRATION,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="The messages pile up in the broker or are dropped, and whatever should follow them never happens.",
    suggested_fix="Send where the consumer listens. If another system reads here, list the destination under "
    '"external" in [tool.episoded.analysis].',
)
def destination_without_listener(project: Project) -> Iterator[Draft]:
    _require_both_ends(project)
    if unknown := [one for one in project.subscriptions if one.destination == "*"]:
        raise CannotEvaluateError(f"the destination at {project.code.place(unknown[0].node)} is not known")
    outside = _families_served_elsewhere(project)
    with_callbacks = _names_given_with_a_callback(project)
    styles = {one.destination.startswith("/") for one in project.subscriptions}
    sending = (send for send in project.sends if project.in_scope(send.call) and "*" not in send.destination)
    for destination, same in grouped(sending, lambda send: send.destination).items():
        if (
            project.listeners_on(destination)
            or project.is_external(destination)
            or _family(destination) in outside
        ):
            continue
        kinds = [send.message_type for send in same if send.message_type]
        # A broadcast needs no audience, and a broker on which nothing here listens has its readers elsewhere.
        is_doubtful = destination.startswith("/topic/") or destination.startswith("/") not in styles
        is_doubtful |= destination in with_callbacks
        is_doubtful |= len({send.location.file for send in same}) >= _FILES_THAT_AGREE
        is_wanted = destination not in with_callbacks and any(project.handlers_of(kind) for kind in kinds)
        yield draft(
            project,
            f"Nothing reads {destination}",
            f"{listed(kinds) or 'A message'} is sent to {destination}, and no code subscribes to it.",
            [send.call for send in same],
            about=[f"destination:{destination}"],
            severity=Severity.LOW if is_doubtful and not is_wanted else None,
        )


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


def _family(destination: str) -> str | None:
    head, dot, _ = destination.rpartition("/")[2].partition(".")
    return head if dot else None


def _families_served_elsewhere(project: Project) -> set[str | None]:
    """Several `x.requests` going out and an `x.results` coming in, with none matched: x is another system."""
    out = {send.destination for send in project.sends}
    back = {one.destination for one in project.subscriptions}
    matched = {_family(destination) for destination in out if project.listeners_on(destination)}
    sizes = Counter(map(_family, out | back))
    both_ways = set(map(_family, out)) & set(map(_family, back))
    return {family for family in both_ways - matched - {None} if sizes[family] > 2}


@book.rule(
    "payload-key-never-sent",
    Category.MISSING_INTEGRATION,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="The handler always gets its default, or raises KeyError, in place of the sender's value.",
    suggested_fix="Use one name for the key on both sides, or have the sender include it.",
)
def payload_key_never_sent(project: Project) -> Iterator[Draft]:
    misses = [
        miss for h in project.handlers if h.function in project.scope for miss in _unsent_reads(project, h)
    ]
    grave = [m for m in misses if _near_name(m[1], m[2]) or _is_demanded(project, m[1])]
    for (kind, key), same in grouped(grave, lambda miss: (miss[0].message_type, miss[1].key)).items():
        _, use, senders = same[0]
        near = _near_name(use, senders)
        yield draft(
            project,
            f"{key} is read from {kind or 'a message'} but never sent",
            f"{listed(h.function.name for h, _, _ in same)} reads {key}, which no sender includes."
            + (f" The senders write {near}." if near else ""),
            [*(use.node for _, use, _ in same), *(send.call for send in senders)],
            about=[f"key:{key}", f"type:{kind}"],
        )
    reported = {use for _, use, _ in grave}
    minor = (miss for miss in misses if miss[1] not in reported)
    for path, same in grouped(minor, lambda miss: miss[0].location.file).items():
        yield draft(
            project,
            f"Optional keys that nothing sends are read in {path}",
            f"These always take their defaults: {listed(str(use.key) for _, use, _ in same)}.",
            [use.node for _, use, _ in same],
            severity=Severity.LOW,
        )


def _unsent_reads(project: Project, handler: Handler) -> Iterator[tuple[Handler, KeyUse, list[Send]]]:
    senders = _senders_for(project, handler)
    if not senders or not all(send.payload.is_closed for send in senders):
        return
    if any(map(project.is_external, handler.destinations)):
        return
    present = {key for send in senders for key in send.payload.fields}
    present |= {use.key for use in handler.keys if use.is_write and use.key}
    # `m.get("new") or m.get("old")` is one read.
    parent = project.code.parent
    answered = {parent[use.node] for use in handler.keys if use.key in present}
    for use in handler.keys:
        has_alternative = isinstance(parent[use.node], ast.BoolOp) and parent[use.node] in answered
        if use.key and use.key not in present and not has_alternative and not project.is_external(use.key):
            yield handler, use, senders


def _senders_for(project: Project, handler: Handler) -> list[Send]:
    here = [send for destination in handler.destinations for send in project.sends_to(destination)]
    if handler.message_type is None:
        return here
    # A body that is not a dictionary at all, such as a line of text, is not this type in disguise.
    unnamed = [send for send in here if send.message_type is None and not send.is_text]
    typed = project.senders_of(handler.message_type)
    return typed and typed + unnamed


def _near_name(use: KeyUse, senders: list[Send]) -> str | None:
    """A sent key that is this one with a word more or less, or spelt another way."""
    wanted = words(use.key or "")
    for key in sorted({key for send in senders for key in send.payload.fields}):
        fewer, more = sorted((set(wanted), set(words(key))), key=len)
        if "".join(wanted) == "".join(words(key)) or (len(fewer) > 1 and fewer <= more):
            return key
    return None


def _is_demanded(project: Project, use: KeyUse) -> bool:
    return isinstance(use.node, ast.Subscript) and project.code.branch_around(use.node) is None


@book.rule(
    "correlation-id-lost",
    Category.OBSERVABILITY_GAP,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="The reply, and all that follows from it, cannot be traced to the work that caused it.",
    suggested_fix="Copy the id from the message being handled into the one being sent.",
)
def correlation_id_lost(project: Project) -> Iterator[Draft]:
    ids = _correlation_keys(project)
    losses = []
    for handler in project.handlers:
        incoming = [send for send in _senders_for(project, handler) if not send.is_text]
        carried = {key for key in ids if incoming and all(key in send.payload.fields for send in incoming)}
        replies = [send for call in handler.calls for send in project.sends_at.get(call, ())]
        for reply in replies:
            if (
                reply.payload.is_closed
                and project.in_scope(reply.call)
                and _reaches_a_listener(handler, incoming)
            ):
                losses += [(reply, key, handler) for key in sorted(carried - _all_keys(project, reply))]
    for (reply, key), same in grouped(losses, lambda loss: loss[:2]).items():
        causes = listed(handler.message_type or "a message" for _, _, handler in same)
        yield draft(
            project,
            f"{reply.message_type or 'A reply'} drops {key}",
            f"{reply.location.function} answers {causes}, which carries {key}, with a message that does not.",
            [*filter(None, [reply.payload.node]), reply.call],
            about=[f"key:{key}", f"type:{reply.message_type}"],
        )


def _reaches_a_listener(handler: Handler, incoming: list[Send]) -> bool:
    return any(may_meet(send.destination, own) for send in incoming for own in handler.destinations or "*")


def _correlation_keys(project: Project) -> set[str]:
    """Those that are declared, and any id that at least half of three or more message types carry."""
    kinds = grouped(project.sends, lambda send: send.message_type or send.destination)
    carriers = Counter(key for same in kinds.values() for key in {k for s in same for k in s.payload.fields})
    common = {key for key, count in carriers.items() if count >= max(2, len(kinds) / 2)}
    return {key for key in common if words(key)[1:][-1:] == ["id"]} | set(
        project.conventions.correlation_keys
    )


def _all_keys(project: Project, send: Send) -> set[str]:
    """With those one level down, and those in the call's other arguments, such as its headers."""
    nested = (payload_of(project.code, value) for values in send.payload.fields.values() for value in values)
    named = (node.value for node in ast.walk(send.call) if isinstance(node, ast.Constant))
    return {*send.payload.fields, *(key for payload in nested for key in payload.fields), *map(str, named)}
