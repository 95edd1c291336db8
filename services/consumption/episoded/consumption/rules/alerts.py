"""When an alert opens, grows and resolves."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple


class AlertKind(StrEnum):
    UNCONSUMED = "unconsumed"
    UNEXPECTED = "unexpected"
    FAILED = "failed"
    AGENT_LOST = "agent_lost"
    RUN_STALLED = "run_stalled"
    RUN_FAILED = "run_failed"
    MISSING = "missing"
    AGENT_ABSENT = "agent_absent"
    IDLE_AGENT_CRASHED = "idle_agent_crashed"
    IDLE_AGENT_LEFT = "idle_agent_left"


NOTICE_ONLY_KINDS = frozenset({AlertKind.IDLE_AGENT_CRASHED, AlertKind.IDLE_AGENT_LEFT})
"""These open no alert, and go only to the routes that name them."""


class Alert(NamedTuple):
    """A row of `alerts`, without its place in an incident."""

    alert_id: str
    episode_id: str
    namespace: str | None
    kind: str
    msg_type: str | None
    consumer: str | None
    message_count: int
    fault_count: int
    live: bool
    raised_at: datetime
    resolved_at: datetime | None = None
    renewed_position: int = 0
    resolution: str | None = None
    resolution_reason: str | None = None
    reopened_position: int = 0


class Notice(NamedTuple):
    """A row of `notices`."""

    position: int
    alert_id: str
    change: str
    resolution: str | None = None
    resolution_reason: str | None = None


class Growth(NamedTuple):
    """A row of `grown_alerts`."""

    position: int
    alert_id: str


class AlertChanges(NamedTuple):
    alerts: list[Alert]
    notices: list[Notice]
    """Only for live alerts: an import wakes nobody."""
    grown: list[Growth]


def resolving(stored: Iterable[Alert], counted: Iterable[Alert]) -> list[Alert]:
    """The open alerts that have no fault left."""
    still_open = {alert.alert_id for alert in counted}
    return [alert for alert in stored if alert.resolved_at is None and alert.alert_id not in still_open]


def update_alerts(
    stored: Iterable[Alert],
    counted: Iterable[Alert],
    resolutions: Mapping[str, tuple[str, str]],
    at: datetime,
    position: int,
) -> AlertChanges:
    """For some episodes at a watermark: `counted` has one alert for each group of faults that exists now.

    `resolutions` has the outcome and the reason for each alert that is `resolving`.
    """
    before = {alert.alert_id: alert for alert in stored}
    changes = AlertChanges([], [], [])
    for alert in counted:
        old = before.pop(alert.alert_id, None)
        if old:
            # An acknowledgement covers a number of messages. Agents are not counted that way, so one more ends it.
            lost_another_agent = alert.message_count == 0 and alert.fault_count > old.fault_count
            renewed = old.resolved_at is not None or lost_another_agent
            alert = alert._replace(
                renewed_position=position if renewed else old.renewed_position,
                reopened_position=position if old.resolved_at else old.reopened_position,
            )
        if alert != old:
            changes.alerts.append(alert)
        if alert.live and (old is None or old.resolved_at):
            changes.notices.append(Notice(position, alert.alert_id, "opened"))
        elif alert.live and old and (alert.message_count > old.message_count or lost_another_agent):
            changes.grown.append(Growth(position, alert.alert_id))
    for old in before.values():
        if old.resolved_at is None:
            outcome, reason = resolutions[old.alert_id]
            changes.alerts.append(
                old._replace(resolved_at=max(at, old.raised_at), resolution=outcome, resolution_reason=reason)
            )
            if old.live:
                changes.notices.append(Notice(position, old.alert_id, "resolved", outcome, reason))
    return changes
