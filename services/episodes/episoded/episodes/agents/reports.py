"""Saves what agents report of themselves."""

import signal
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

from sqlalchemy import func, or_

from episoded.capture.parsing.names import as_name
from episoded.episodes import tables
from episoded.episodes.decoding.messages import Reported
from episoded.episodes.profiles import Profiles
from episoded.schemas.records import AgentExited, AgentHeartbeat, AgentStarted, Record, TaskSubmitted
from episoded.store.database import Connection
from episoded.store.sql.derived import upsert

_SAVE = upsert(
    tables.agent_reports,
    merge={
        "at": func.least,
        "last_at": func.greatest,
        "received_at": func.greatest,
        "live": or_,
        "dropped": func.greatest,
    },
)
_SIGNALS = {str(number.value): number.name for number in signal.Signals}


class ReportType(StrEnum):
    STARTED = "started"
    HEARTBEAT = "heartbeat"
    CONNECTED = "connected"  # a heartbeat that says that the agent is connected to the bus
    DISCONNECTED = "disconnected"
    EXITED = "exited"
    SEEN = "seen"  # a receipt or a send


_HEARTBEATS = {None: ReportType.HEARTBEAT, True: ReportType.CONNECTED, False: ReportType.DISCONNECTED}


class Reporter(NamedTuple):
    """An agent that sent reports in this batch, with the earliest time among them."""

    agent: str
    namespace: str
    at: datetime


@dataclass(slots=True)
class _Report:
    """A row of `agent_reports`."""

    agent: str
    namespace: str
    report_type: str
    bucket: datetime
    at: datetime
    last_at: datetime
    received_at: datetime
    live: bool
    kind: str
    dropped: int
    details: dict[str, Any] | None
    position: int


def agent_of(record: Record) -> tuple[str, str]:
    """Its sender's name and namespace, as the tables have them."""
    return as_name(record.sender) or "", as_name(record.namespace) or ""


async def save_reports(db: Connection, records: list[Reported], profiles: Profiles) -> list[Reporter]:
    reports: dict[tuple[str, str, str, datetime], _Report] = {}
    earliest: dict[tuple[str, str], datetime] = {}
    for record, event in records:
        if isinstance(record, TaskSubmitted):
            continue
        (agent, namespace), at = agent_of(record), record.timestamp
        report_type, dropped, details = _classify(record)
        key = (
            agent,
            namespace,
            report_type,
            at.replace(microsecond=0) if report_type == ReportType.SEEN else at,
        )
        if same := reports.get(key):
            same.at, same.last_at = min(same.at, at), max(same.last_at, at)
            same.received_at = max(same.received_at, event.received_at)
            same.live, same.dropped = same.live or event.live, max(same.dropped, dropped)
        else:
            kind = profiles.in_force(event.live).kind(agent)
            reports[key] = _Report(
                *key, at, at, event.received_at, event.live, kind, dropped, details, event.position
            )
        earliest[agent, namespace] = min(at, earliest.get((agent, namespace), at))
    await _SAVE.run(db, batch=reports.values())
    return [Reporter(agent, namespace, at) for (agent, namespace), at in earliest.items()]


def _classify(record: Record) -> tuple[ReportType, int, dict[str, Any] | None]:
    """Its type, the records that it says were dropped, and the details that its session needs."""
    if isinstance(record, AgentStarted):
        details = record.model_dump(include={"pid", "hostname", "subscriptions", "heartbeat_seconds"})
        return ReportType.STARTED, 0, details | {"kind": as_name(record.kind)}
    if isinstance(record, AgentHeartbeat):
        subscribed = {"subscriptions": record.subscriptions} if record.subscriptions else None
        return _HEARTBEATS[record.connected], record.dropped_records or 0, subscribed
    if isinstance(record, AgentExited):
        details = {"exit_code": record.exit_code, "signal": _signal_name(record), "reason": record.reason}
        return ReportType.EXITED, 0, details
    return ReportType.SEEN, 0, None


def _signal_name(record: AgentExited) -> str | None:
    """Supervisors give a signal by its name, by its number, or as a negative exit code."""
    given = record.signal or (str(-record.exit_code) if record.exit_code and record.exit_code < 0 else None)
    if given is None or given == "0":
        return None
    return _SIGNALS.get(given) or (given if given.isdigit() else "SIG" + given.upper().removeprefix("SIG"))
