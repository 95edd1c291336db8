"""Rules on the keys that messages carry."""

import ast
from collections import Counter
from collections.abc import Iterator

from episoded.analysis.findings import Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.code.syntax import words
from episoded.analysis.source.facts.mappings import KeyUse, payload_of
from episoded.analysis.source.facts.messaging.bus import Send, may_be_same
from episoded.analysis.source.facts.messaging.handlers import Handler
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, function_entity, listed
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()


@book.rule(
    "payload-key-never-sent",
    Category.MISSING_INTEGRATION,
    Severity.MEDIUM,
    FixSize.SMALL,
    impact="The handler always gets its default, or raises KeyError, in place of the sender's value.",
    suggested_fix="Use one name for the key on both sides, or have the sender include it.",
    caused_by=("correlation-id-lost", "message-type-mismatch"),
)
def payload_key_never_sent(project: Project) -> Iterator[Draft]:
    misses = [
        miss
        for h in project.handlers
        if h.function in project.scope
        for miss in _unsent_reads(project, h)
        if not project.suppressions.hides("payload-key-never-sent", project.code.location(miss[1].node))
    ]
    serious = [m for m in misses if _near_name(m[1], m[2]) or _is_required(project, m[1])]
    for (kind, key), same in grouped(serious, lambda miss: (miss[0].message_type, miss[1].key)).items():
        _, use, senders = same[0]
        near = _near_name(use, senders)
        yield draft(
            project,
            f"{key} is read from {kind or 'a message'} but never sent",
            f"{listed(h.function.name for h, _, _ in same)} reads {key}, which no sender includes."
            + (f" The senders write {near}." if near else ""),
            [*(use.node for _, use, _ in same), *(send.call for send in senders)],
            about=[f"key:{key}", f"type:{kind}", *(function_entity(project, use.node) for _, use, _ in same)],
        )
    reported = {use for _, use, _ in serious}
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
    # A send of unknown type may be of this type, unless its body is plain text.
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


def _is_required(project: Project, use: KeyUse) -> bool:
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
    return any(may_be_same(send.destination, own) for send in incoming for own in handler.destinations or "*")


def _correlation_keys(project: Project) -> set[str]:
    """The configured keys, and any id that at least half of three or more message types carry."""
    kinds = grouped(project.sends, lambda send: send.message_type or send.destination)
    carriers = Counter(key for same in kinds.values() for key in {k for s in same for k in s.payload.fields})
    common = {key for key, count in carriers.items() if count >= max(2, len(kinds) / 2)}
    return {key for key in common if words(key)[1:][-1:] == ["id"]} | set(
        project.conventions.correlation_keys
    )


def _all_keys(project: Project, send: Send) -> set[str]:
    """The payload's keys, keys nested one level down, and strings in other arguments, such as headers."""
    nested = (payload_of(project.code, value) for values in send.payload.fields.values() for value in values)
    named = (node.value for node in ast.walk(send.call) if isinstance(node, ast.Constant))
    return {*send.payload.fields, *(key for payload in nested for key in payload.fields), *map(str, named)}
