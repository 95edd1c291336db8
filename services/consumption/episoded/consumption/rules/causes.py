"""What may have caused an alert, and during which period. Alerts that share a cause at one time are one incident."""

import hashlib
import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from enum import IntEnum
from typing import NamedTuple

from episoded.consumption.rules.alerts import Alert, AlertKind
from episoded.consumption.rules.run_faults import LossCause
from episoded.schemas.profile import ANY

PAUSE = timedelta(minutes=1)
"""Faults with one cause that are this close together belong to one outage."""
LONGEST_SILENCE = timedelta(minutes=15)
"""So do those that are this close, if their consumer did nothing in between."""
# An alert resolves a moment after the progress that resolves it. That progress must not tie the next outage to it.
_AFTER_PROGRESS = timedelta(seconds=30)

_ADDRESS = re.compile(r"\b\w+://(?:[^\s/@]*@)?([\w.-]+(?::\d+)?)|\bhost='([\w.-]+)', port=(\d+)")
_OF_A_SERVICE = re.compile(
    r"connect|refused|unavailable|unreachable|time[d ]*out|forbidden|unauthori|\bhttp|\bdown\b|database|certificate"
    r"|no space|quota|gateway|server error|too many requests",
    re.IGNORECASE,
)
# A word with a digit is an id, a file or a time, unless it is an HTTP status.
_PARTICULAR = re.compile(r"(?<!\S)(?![45]\d\d\b\W?(?!\S))\S*\d\S*")
_LONGEST_ERROR = 200


class Scope(IntEnum):
    """Where several causes explain the same alerts, the one with the lowest number names their incident."""

    SERVICE = 0
    CONSUMER = 1
    BUS = 2
    AGENT = 3
    SYMPTOM = 4


class Link(NamedTuple):
    """A row of `alert_causes`."""

    alert_id: str
    cause: bytes
    scope: int
    description: str
    since: datetime
    until: datetime


class LostMessages(NamedTuple):
    """What is known of the messages of an `unconsumed` or `failed` alert."""

    alert_id: str
    first_received_at: datetime
    last_fault_at: datetime
    sender: str | None = None
    error: str | None = None
    """Of the first failure."""
    agent: str | None = None
    """The one that failed first, or else the last of its kind to consume anything before."""
    last_progress_at: datetime | None = None
    """Of the consumer, before the first of them."""
    gap_at: datetime | None = None
    """When our own connection to the bus broke, if the consumer has done nothing since."""


class LostAgent(NamedTuple):
    episode_id: str
    consumer: str
    agent: str
    at: datetime
    cause: str | None = None
    runner: bool = False


class Unanswered(NamedTuple):
    """The last message that a run was waiting on when it stalled or failed."""

    alert_id: str
    consumer: str
    msg_type: str | None
    received_at: datetime
    deadline: datetime


def of_messages(alert: Alert, lost: LostMessages) -> Iterator[Link]:
    since = lost.first_received_at - LONGEST_SILENCE
    if lost.last_progress_at:
        since = min(lost.first_received_at, max(since, lost.last_progress_at + _AFTER_PROGRESS))
    consumer, until = alert.consumer or ANY, lost.last_fault_at
    yield _consumer(alert, consumer, alert.msg_type, since, until)
    if lost.agent and consumer != ANY:
        yield _link(alert, Scope.AGENT, f"agent {lost.agent}", since, until, consumer)
    # Namespaces that have one sender in common are tenants of one system, unless each has a consumer of its own.
    if lost.sender and lost.agent in (None, consumer) and consumer != ANY:
        yield _link(alert, Scope.AGENT, f"consumer {consumer}", since, until, lost.sender)
    if service := failing_service(lost.error or ""):
        yield _link(alert, Scope.SERVICE, service, alert.raised_at, until)
    if lost.gap_at and alert.kind == AlertKind.UNCONSUMED:
        yield _bus(alert, lost.gap_at)


def of_lost_agents(alert: Alert, agents: list[LostAgent]) -> Iterator[Link]:
    """`agents` are all that the alert's episode lost."""
    for each in agents:
        if each.consumer == alert.consumer:
            yield _consumer(alert, each.consumer, None, each.at, each.at)
            yield _link(alert, Scope.AGENT, f"agent {each.agent}", each.at, each.at, each.consumer)
            if each.cause == LossCause.DISCONNECTED:
                yield _bus(alert, each.at)


def of_run(alert: Alert, agents: list[LostAgent], unanswered: Unanswered | None) -> Link:
    """A run that stalled or failed has one cause only, so that it cannot tie two unrelated outages together."""
    before = sorted(
        (each for each in agents if each.at <= alert.raised_at), key=lambda a: (a.runner, a.at, a.agent)
    )
    if before and (before[-1].runner or not unanswered):
        return _consumer(alert, before[-1].consumer, None, before[-1].at, before[-1].at)
    if unanswered:
        return _consumer(
            alert, unanswered.consumer, unanswered.msg_type, unanswered.received_at, unanswered.deadline
        )
    return of_symptom(alert)


def of_symptom(alert: Alert) -> Link:
    """For an alert of which nothing more is known. The same symptom in one namespace counts as a cause."""
    if alert.kind == AlertKind.AGENT_ABSENT:
        return _consumer(alert, alert.consumer or ANY, None, alert.raised_at, alert.raised_at)
    what = {
        AlertKind.RUN_STALLED.value: "runs that stall",
        AlertKind.RUN_FAILED.value: "runs that fail",
        AlertKind.MISSING.value: f"the sender of {alert.msg_type}",
    }.get(alert.kind, f"{alert.kind} use by {alert.consumer}")
    return _link(alert, Scope.SYMPTOM, _here(alert, what), alert.raised_at, alert.raised_at)


def failing_service(error: str) -> str | None:
    """Words for the service that an error blames, without what differs from message to message."""
    last_line = error.strip().rpartition("\n")[2][:2_000]
    if not _OF_A_SERVICE.search(last_line):
        return None
    if address := _ADDRESS.search(last_line):
        return f"the service at {':'.join(filter(None, address.groups()))[:_LONGEST_ERROR]}"
    return f"the error: {_PARTICULAR.sub('…', last_line[:_LONGEST_ERROR])}"


def _consumer(alert: Alert, consumer: str, msg_type: str | None, since: datetime, until: datetime) -> Link:
    name = f"whoever takes {msg_type}" if consumer == ANY else f"consumer {consumer}"
    return _link(alert, Scope.CONSUMER, _here(alert, name), since, until)


def _bus(alert: Alert, at: datetime) -> Link:
    return _link(alert, Scope.BUS, "the connection to the bus", at, at)


def _here(alert: Alert, what: str) -> str:
    return f"{what} in {alert.namespace}" if alert.namespace else what


def _link(alert: Alert, scope: Scope, description: str, since: datetime, until: datetime, *more: str) -> Link:
    """An import shares no cause with live traffic, so it cannot join an incident that notifies."""
    cause = hashlib.sha256(ascii((alert.live, scope.value, description, *more)).encode()).digest()[:16]
    return Link(alert.alert_id, cause, scope.value, description, since, max(since, until) + PAUSE)
