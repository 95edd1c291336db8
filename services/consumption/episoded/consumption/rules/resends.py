"""Which lost messages a resend publishes, which it skips, and who else would get them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from enum import StrEnum
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from episoded.schemas.profile import ANY, Expectation

CONSUMED_SINCE = "it has been consumed since"
_KEEP_MESSAGES_FOR_CONSUMERS = ("kafka", "rabbitmq", "nats")
_STOMP_QUEUE = "/queue/"
_MOST_NAMES = 5


class Outcome(StrEnum):
    UNKNOWN = "unknown"  # logged before publishing, so it stands if the resend is interrupted
    SENT = "sent"
    REFUSED = "refused"


class Lost(NamedTuple):
    """A message that an alert counts, or counted."""

    position: int
    message_id: str
    episode_id: str | None = None
    namespace: str | None = None
    msg_type: str | None = None
    filename: str | None = None
    work: Any = None
    """Equal for messages with the same bytes and key."""
    lost_by: Sequence[str] = ()
    """Kinds of agent. Empty once it has been consumed."""
    taken_by: Sequence[str] = ()
    """The other kinds that are expected to consume it, or did."""
    maybe_undelivered: bool = False
    within: timedelta = timedelta()
    received_at: datetime | None = None
    event: int | None = None
    """The delivery that has its bytes."""
    is_enclosed: bool = False
    """That delivery is an agent's record, as for a work queue, which capture does not read."""
    is_copy: bool = False
    """It is on a retry or dead-letter destination."""
    source: str | None = None
    destination: str | None = None
    copy_is_pending: bool = False
    resent_at: datetime | None = None
    resent_by: str | None = None
    resend_outcome: str | None = None
    """Of the last resend that the broker did not refuse."""


class KnownAgent(NamedTuple):
    agent: str
    namespace: str | None
    kind: str
    state: str
    subscriptions: Sequence[str] | None


class Habits(NamedTuple):
    """What shows whether a kind of agent acts on a type of message."""

    expectations: Sequence[Expectation] = ()
    acted: Mapping[tuple[str, str | None], bool] = {}
    """By kind and type: whether it acted on any that it was given in these episodes."""

    def why_ignored(self, kind: str, msg_type: str | None) -> str | None:
        if (acted := self.acted.get((kind, msg_type))) is not None:
            return None if acted else f"it has received {msg_type} before, with no sign of acting"

        def allows(entry: Expectation) -> bool:
            return entry.consumer in (ANY, kind) or kind in entry.may_act

        own = [entry for entry in self.expectations if entry.message == msg_type]
        entries = own or [entry for entry in self.expectations if entry.message == ANY]
        # The profile says nothing of a kind that it never names, such as a logger.
        is_named = any(kind in (entry.consumer, *entry.may_act) for entry in self.expectations)
        if entries and is_named and not any(map(allows, entries)):
            return f"by the profile, it does not act on {msg_type}"
        return None


_NO_HABITS = Habits()


class Planned(BaseModel):
    position: int
    message_id: str
    episode_id: str | None
    msg_type: str | None
    filename: str | None
    destination: str | None
    broker: str | None = None
    note: str | None = Field(None, description="Why it is skipped or did not go, or that it was sent before.")
    event: int | None = Field(None, exclude=True)
    is_enclosed: bool = Field(False, exclude=True)


class Listener(BaseModel):
    destination: str
    kind: str
    agents: list[str] = Field(
        description="Empty where only the profile or earlier messages show that it listens."
    )
    ignores: str | None = Field(None, description="Why it should ignore these. Null if it would act again.")


class Plan(BaseModel):
    messages: list[Planned] = Field(description="What would be published, in order.")
    skipped: list[Planned]
    listeners: list[Listener] = Field(description="Who else listens there.")
    warnings: list[str]


class Route(NamedTuple):
    """Where the settings let messages go."""

    to: str | None
    brokers: Collection[str]
    allows: Callable[[str], bool]
    most: int

    def broker_for(self, source: str | None) -> str | None:
        """An exported event has its first source after a colon."""
        first = (source or "").rpartition(":")[2]
        return (
            first if first in self.brokers else next(iter(self.brokers)) if len(self.brokers) == 1 else None
        )


def make_plan(
    lost: Iterable[Lost],
    agents: Sequence[KnownAgent],
    route: Route,
    now: datetime,
    habits: Habits = _NO_HABITS,
) -> Plan:
    attempts: dict[Any, list[Lost]] = {}
    for each in sorted(lost, key=lambda each: each.position):
        attempts.setdefault(each.work, []).append(each)
    chosen: list[tuple[Lost, Planned]] = []
    skipped = []
    for same in attempts.values():
        first = next((each for each in same if each.lost_by), same[0])
        item = Planned(**first._asdict() | {"destination": route.to or first.destination})
        is_for_stomp = first.is_enclosed and (item.destination or "").startswith(_STOMP_QUEUE)
        item.broker = route.broker_for("stomp" if is_for_stomp else first.source)
        item.note = _why_skipped(first, same, item, route, now)
        if not item.note and len(chosen) >= route.most:
            item.note = f"resend.max_messages is {route.most:,}; resend again for the rest"
        if item.note:
            skipped.append(item)
        else:
            item.note = _earlier_resend(first)
            chosen.append((first, item))
    return Plan(
        messages=[item for _, item in chosen],
        skipped=skipped,
        listeners=_listeners(chosen, agents, habits),
        warnings=list(_warnings(chosen, agents)),
    )


def _why_skipped(
    lost: Lost, attempts: Sequence[Lost], item: Planned, route: Route, now: datetime
) -> str | None:
    if not lost.lost_by:
        return CONSUMED_SINCE
    if lost.copy_is_pending:
        return "it was sent again, and its consumer still has time"
    if lost.resent_at and lost.resend_outcome == Outcome.SENT and now < lost.resent_at + lost.within:
        copy_has_failed = any(each.received_at and each.received_at >= lost.resent_at for each in attempts)
        if not copy_has_failed:
            return "it was sent again, and its consumer still has time"
    if lost.event is None:
        return "its original bytes were not recorded, only a copy of its fields"
    if not item.destination:
        return "its destination was not recorded; give --to"
    if lost.is_copy and not route.to:
        return "only a retry or a dead letter was seen, and not where it was first sent; give --to"
    if not route.allows(item.destination):
        return f"resend.destinations does not allow {item.destination}"
    if route.brokers and not item.broker:
        return "it came from none of the configured brokers; set resend.broker"
    return None


def _earlier_resend(lost: Lost) -> str | None:
    if not lost.resent_at:
        return None
    which = f"a resend by {lost.resent_by} at {lost.resent_at:%Y-%m-%d %H:%M:%S} UTC"
    if lost.resend_outcome == Outcome.SENT:
        return f"already sent once more, in {which}"
    return f"may already have gone: {which} was interrupted, so this could be a second copy"


def _listeners(
    chosen: Sequence[tuple[Lost, Planned]], agents: Sequence[KnownAgent], habits: Habits
) -> list[Listener]:
    groups = {
        (item.destination or "", lost.namespace, tuple(lost.lost_by), kinds)
        for lost, item in chosen
        for kinds in [tuple(lost.taken_by) if item.destination == lost.destination else ()]
    }
    found: dict[tuple[str, str], set[str]] = {}
    for destination, namespace, lost_by, others in groups:
        for kind in set(others) - {ANY}:
            found.setdefault((destination, kind), set())
        for each in agents:
            is_local = each.namespace in (None, namespace)
            if each.state == "gone" or (is_local and each.kind in lost_by):
                continue
            if _listens(each, destination) or (is_local and each.kind in others and not each.subscriptions):
                found.setdefault((destination, each.kind), set()).add(each.agent)
    return [
        Listener(
            destination=destination,
            kind=kind,
            agents=sorted(names),
            ignores=_why_ignored(
                kind, [lost for lost, item in chosen if item.destination == destination], habits
            ),
        )
        for (destination, kind), names in sorted(found.items())
    ]


def _why_ignored(kind: str, messages: Sequence[Lost], habits: Habits) -> str | None:
    """Only if that holds for all of them."""
    if any(kind in each.lost_by or kind in each.taken_by for each in messages):
        return None
    reasons = [habits.why_ignored(kind, msg_type) for msg_type in {each.msg_type for each in messages}]
    return "; ".join(sorted(filter(None, reasons))) if all(reasons) else None


def _listens(agent: KnownAgent, destination: str) -> bool:
    """A broker names an address with or without STOMP's prefix, and a subscription may have wildcards."""

    def bare(name: str) -> str:
        return name.removeprefix("/topic/").removeprefix("/queue/")

    patterns = (bare(each).replace("#", "*").replace(">", "*") for each in agent.subscriptions or ())
    return any(fnmatchcase(bare(destination), pattern) for pattern in patterns)


def _warnings(chosen: Sequence[tuple[Lost, Planned]], agents: Sequence[KnownAgent]) -> Iterator[str]:
    outcomes = Counter(lost.resend_outcome for lost, _ in chosen)
    if count := outcomes[Outcome.UNKNOWN]:
        yield f"{count:,} of these may already have gone in a resend that was interrupted, and could arrive twice"
    if count := outcomes[Outcome.SENT]:
        yield f"{count:,} of these were already sent once more, and were not consumed then either"
    down = set()
    for namespace, kind in {(lost.namespace, kind) for lost, _ in chosen for kind in lost.lost_by}:
        states = {each.state for each in agents if each.kind == kind and each.namespace in (None, namespace)}
        if states and states <= {"gone", "disconnected"}:
            down.add(kind)
    if down:
        yield f"no {' or '.join(sorted(down)[:_MOST_NAMES])} agent is up; start one first, or these may be lost again"
    if count := sum(lost.is_enclosed for lost, _ in chosen):
        yield f"{count:,} of these are known only from agents' records, and go without their headers and key"
    if any(lost.maybe_undelivered and _may_be_kept(lost, item) for lost, item in chosen):
        yield "the broker may still hold the originals for their consumer, which would then get both"


def _may_be_kept(lost: Lost, item: Planned) -> bool:
    return item.broker in _KEEP_MESSAGES_FOR_CONSUMERS or (lost.destination or "").startswith(_STOMP_QUEUE)
