"""Rules on message types that a handler waits for and never gets."""

from collections.abc import Iterator
from functools import cache

from episoded.analysis.findings import Draft, RuleBook, Unchecked
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.facts.messaging.bus import Send, is_unknown, may_be_same
from episoded.analysis.source.facts.messaging.handlers import Handler
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, listed
from episoded.analysis.source.rules.messages.names import is_misspelling, is_similar
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
# So many keys that only the similar type carries show that the handler was written for that type.
_KEYS_THAT_IDENTIFY = 2


@book.rule(
    "message-type-mismatch",
    Category.MISSING_INTEGRATION,
    Severity.HIGH,
    FixSize.SMALL,
    impact="The message arrives and matches no branch, so it is dropped and the work after it never starts.",
    suggested_fix="Use one name for the type on both sides, ideally from one constant. If another system sends "
    'the awaited type, list it under "external" in [tool.episoded.analysis].',
)
def message_type_mismatch(project: Project) -> Iterator[Draft | Unchecked]:
    mismatches: list[tuple[Handler, Send]] = []
    arriving_at = cache(lambda destinations: _arriving(project, destinations))
    for handler in _typed_handlers(project, "message-type-mismatch"):
        awaited, arriving = handler.message_type or "", arriving_at(handler.destinations)
        own_types = {other.message_type for other in project.handlers_in[handler.dispatcher]}
        ignored = [send for send in arriving if send.message_type and send.message_type not in own_types]
        # What a handler sends on is the next step's input, and has the same keys.
        ignored = [send for send in ignored if send.call not in handler.calls]
        senders = project.senders_of(awaited)
        if senders:
            similar = [send for send in ignored if is_similar(awaited, send.message_type or "")]
            mismatches += [(handler, send) for send in similar if _fits_better(handler, send, senders)]
            continue
        meant = [send for send in ignored if _is_meant_for(project, handler, send, arriving)]
        computed = [send for send in arriving if send.message_type is None and not send.is_text]
        if meant and computed and not any(is_misspelling(awaited, send.message_type or "") for send in meant):
            yield Unchecked(
                f"{awaited} may be the computed type of the send at {project.code.place(computed[0].call)}"
            )
        else:
            mismatches += [(handler, send) for send in meant]
    for awaited_type, same in grouped(mismatches, lambda pair: pair[0].message_type).items():
        sent = listed(str(send.message_type) for _, send in same)
        yield draft(
            project,
            f"{awaited_type} is awaited, but {sent} is sent",
            f"{listed(handler.dispatcher.name for handler, _ in same)} has a branch for {awaited_type} and none "
            f"for {sent}, which {listed(send.location.function for _, send in same)} sends to it.",
            [*(handler.branch for handler, _ in same), *(send.call for _, send in same)],
            about=[
                f"type:{awaited_type}",
                *(f"type:{send.message_type}" for _, send in same),
                *(f"destination:{send.destination}" for _, send in same),
            ],
        )


def _typed_handlers(project: Project, rule: str) -> Iterator[Handler]:
    for handler in project.handlers:
        is_ours = handler.message_type and not project.is_external(handler.message_type)
        if (
            is_ours
            and handler.dispatcher in project.from_message_handlers.paths
            and project.reports(rule, handler.branch)
        ):
            yield handler


def _arriving(project: Project, destinations: tuple[str, ...]) -> list[Send]:
    """The sends that may reach a handler. If its subscription is not known, any of them may."""
    if not destinations or any(map(is_unknown, destinations)):
        return project.sends
    return list(dict.fromkeys(send for destination in destinations for send in project.sends_to(destination)))


def _is_meant_for(project: Project, handler: Handler, send: Send, arriving: list[Send]) -> bool:
    """For a handler whose own type nothing sends: whether this send is the one that it should take."""
    awaited, sent = handler.message_type or "", send.message_type or ""
    if is_misspelling(awaited, sent):
        return True
    is_unhandled = not any(other.message_type for other in project.handlers_for(send))
    if is_similar(awaited, sent):
        return is_unhandled or _fits_better(handler, send, [])
    # One type is sent to a queue, and its only reader waits for one other type.
    is_only_pair = (
        len({s.message_type for s in arriving}) == len(project.handlers_in[handler.dispatcher]) == 1
    )
    return is_only_pair and send.destination in handler.destinations and project.handlers_for(send) == []


def _fits_better(handler: Handler, send: Send, own_senders: list[Send]) -> bool:
    """Whether the send carries the keys that the handler reads, and the awaited type's senders do not."""
    read = {use.key for use in handler.keys if use.key and not use.is_write}
    supplied = read & {key for own in own_senders for key in own.payload.fields}
    offered = read & send.payload.fields.keys()
    is_known = all(own.payload.is_closed for own in own_senders)
    return (
        is_known
        and offered >= supplied
        and len(offered - supplied) >= max(_KEYS_THAT_IDENTIFY, len(read - offered))
    )


@book.rule(
    "message-type-misrouted",
    Category.MISSING_INTEGRATION,
    Severity.HIGH,
    FixSize.SMALL,
    impact="The message goes to a consumer that ignores it, while its handler waits on another destination.",
    suggested_fix="Send the message to the destination on which its handler listens.",
)
def message_type_misrouted(project: Project) -> Iterator[Draft]:
    for kind, handlers in grouped(
        _typed_handlers(project, "message-type-misrouted"), lambda h: h.message_type
    ).items():
        sends = project.senders_of(kind)
        awaited_on = {destination for handler in handlers for destination in handler.destinations}
        if not all(h.destinations for h in project.handlers_of(kind)):
            continue
        if any(may_be_same(send.destination, destination) for send in sends for destination in awaited_on):
            continue
        # Where a destination has no peer at all, the destination rules report it.
        lost = [s for s in sends if project.listeners_on(s.destination) and not project.handlers_for(s)]
        if lost and any(map(project.sends_to, awaited_on)):
            yield draft(
                project,
                f"{kind} is sent to {listed(send.destination for send in lost)}, where nothing handles it",
                f"{listed(handler.dispatcher.name for handler in handlers)} waits for {kind} on {listed(awaited_on)}, "
                "and nothing sends it there.",
                [*(send.call for send in lost), *(handler.branch for handler in handlers)],
                about=[f"type:{kind}", *(f"destination:{send.destination}" for send in lost)],
            )
