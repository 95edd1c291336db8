"""Keeps what agents report of their own lives."""

import signal
from datetime import datetime
from typing import Any, NamedTuple

from episoded.capture.parsing.names import as_name
from episoded.episodes.decoding.messages import Reported
from episoded.episodes.profiles import Profiles
from episoded.schemas.records import AgentExited, AgentHeartbeat, AgentStarted, TaskSubmitted
from episoded.store.database import Connection, columns

_SAVE = """
insert into agent_reports
select * from unnest($1::text[], $2::text[], $3::text[], $4::timestamptz[], $5::timestamptz[], $6::timestamptz[],
                     $7::timestamptz[], $8::boolean[], $9::text[], $10::bigint[], $11::jsonb[], $12::bigint[])
on conflict (agent, namespace, what, slot) do update
set at = least(agent_reports.at, excluded.at), last_at = greatest(agent_reports.last_at, excluded.last_at),
    received_at = greatest(agent_reports.received_at, excluded.received_at),
    live = agent_reports.live or excluded.live, dropped = greatest(agent_reports.dropped, excluded.dropped)
"""
_CONNECTION = {None: "heartbeat", True: "connected", False: "disconnected"}
_SIGNALS = {str(number.value): number.name for number in signal.Signals}


class Report(NamedTuple):
    agent: str
    namespace: str
    what: str
    slot: datetime
    at: datetime
    last_at: datetime
    received_at: datetime
    live: bool
    kind: str
    dropped: int
    details: dict[str, Any] | None
    position: int


async def save_reports(
    db: Connection, reported: list[Reported], profiles: Profiles
) -> dict[tuple[str, str], datetime]:
    """Returns the earliest time of which each agent, by name and namespace, told anything."""
    reports: dict[tuple[str, str | None, str, datetime], list[Any]] = {}
    for record, event in reported:
        if isinstance(record, TaskSubmitted):
            continue
        what, dropped, details = _classify(record)
        at = record.timestamp
        slot = at.replace(microsecond=0) if what == "seen" else at
        if same := reports.get((record.sender, record.namespace, what, slot)):
            same[:5] = (min(same[0], at), max(same[1], at), max(same[2], event.received_at),
                        same[3] or event.live, max(same[4], dropped))  # fmt: skip
        else:
            fresh = [at, at, event.received_at, event.live, dropped, details, event.position]
            reports[record.sender, record.namespace, what, slot] = fresh
    rows, earliest = {}, dict[tuple[str, str], datetime]()
    for (sender, namespace, what, slot), (at, last_at, received_at, live, *rest) in reports.items():
        who = (as_name(sender) or "", as_name(namespace) or "")
        kind = profiles.in_force(live).kind(who[0])
        rows[*who, what, slot] = Report(*who, what, slot, at, last_at, received_at, live, kind, *rest)
        earliest[who] = min(at, earliest.get(who, at))
    if rows:
        await db.execute(_SAVE, *columns(rows.values()))
    return earliest


def _classify(record: object) -> tuple[str, int, dict[str, Any] | None]:
    if isinstance(record, AgentStarted):
        details = record.model_dump(include={"pid", "hostname", "subscriptions", "heartbeat_seconds"})
        return "started", 0, details | {"kind": as_name(record.kind)}
    if isinstance(record, AgentHeartbeat):
        listens = {"subscriptions": record.subscriptions} if record.subscriptions else None
        return _CONNECTION[record.connected], record.dropped_records or 0, listens
    if isinstance(record, AgentExited):
        return (
            "exited",
            0,
            {"exit_code": record.exit_code, "signal": _signal_name(record), "reason": record.reason},
        )
    return "seen", 0, None


def _signal_name(record: AgentExited) -> str | None:
    """Supervisors tell of a signal by its name, by its number, or by a negative exit code."""
    given = record.signal or (
        str(-record.exit_code) if (record.exit_code or 0) < 0 and record.exit_code else None
    )
    if given is None or given == "0":
        return None
    return _SIGNALS.get(given) or (given if given.isdigit() else "SIG" + given.upper().removeprefix("SIG"))
