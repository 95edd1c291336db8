"""Rules on the queues and topics that senders and subscribers name."""

from collections import Counter
from collections.abc import Iterator

from episoded.analysis.findings import CannotEvaluateError, Draft, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.source.code.literals import texts
from episoded.analysis.source.code.syntax import arguments
from episoded.analysis.source.project import Project
from episoded.analysis.source.rules.drafting import draft, listed
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Project] = RuleBook()
# If this many files send to one name, it is not a typo, and its reader is in another project.
_SENDERS_THAT_RULE_OUT_A_TYPO = 3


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
    outside = _prefixes_of_other_systems(project)
    listening = (
        one for one in project.subscriptions if project.in_scope(one.node) and one.destination != "*"
    )
    for destination, same in grouped(listening, lambda one: one.destination).items():
        if (
            project.sends_to(destination)
            or project.is_external(destination)
            or _name_prefix(destination) in outside
        ):
            continue
        receivers = {function for one in same for function in one.receivers}
        kinds = [h.message_type for f in receivers for h in project.handlers_in.get(f, []) if h.message_type]
        misdirected = [send for kind in sorted(set(kinds)) for send in project.senders_of(kind)]
        # Unless its message types are sent somewhere else, another system may be the sender.
        is_uncertain = not misdirected and (bool(kinds) or "*" in destination or "reply" in destination)
        detail = (
            f" The types that it handles are sent to {listed(s.destination for s in misdirected)}."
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
    outside = _prefixes_of_other_systems(project)
    with_callbacks = _names_given_with_a_callback(project)
    styles = {one.destination.startswith("/") for one in project.subscriptions}
    sending = (send for send in project.sends if project.in_scope(send.call) and "*" not in send.destination)
    for destination, same in grouped(sending, lambda send: send.destination).items():
        if (
            project.listeners_on(destination)
            or project.is_external(destination)
            or _name_prefix(destination) in outside
        ):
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
            severity=Severity.LOW if is_uncertain and not is_wanted else None,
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
