"""A reading of health, in words."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from pydantic import ByteSize

from episoded.daemon.operations.health import FURTHEST_AHEAD_SECONDS, Health
from episoded.daemon.operations.unchecked import Unchecked

_LONGEST_WAIT_SECONDS = 60
_SET_ASIDE_IS_NEWS = timedelta(hours=1)
_FEWEST_DAYS = 7
_FEWEST_BYTES = 2**30


class Line(NamedTuple):
    item: str
    state: str
    total: int | None
    """How many there are; for the disk, the bytes of the database."""
    detail: str
    healthy: bool = True
    lag: int | None = None


def describe(health: Health, unchecked: Sequence[Unchecked] = ()) -> list[Line]:
    """The first line sums up the rest. Neither alerts nor a profile that does not fit make capture unhealthy."""
    lines = [
        *_sources(health),
        _projector(health),
        *_clock(health),
        *_rebuild(health),
        _gaps(health),
        _rejects(health),
        *_set_aside(health),
        *(Line("unchecked", each.problem, None, each.detail) for each in unchecked),
        _alerts(health),
        *_notices(health),
        *_retention(health),
        _disk(health),
    ]
    problems = "; ".join(f"{line.item}: {line.state}" for line in lines if not line.healthy)
    detail = problems or ("but messages go unchecked" if unchecked else "")
    return [Line("capture", "unhealthy" if problems else "healthy", None, detail, not problems), *lines]


def problems_in(health: Health) -> dict[str, str]:
    """The detail of each unhealthy line."""
    return {f"{line.item}: {line.state}": line.detail for line in describe(health)[1:] if not line.healthy}


def _sources(health: Health) -> Iterator[Line]:
    for row in health.sources:
        state, detail = row["state"], row["detail"]
        if state in ("silent", "stopped"):
            detail = f"last heard {_ago(health, row['seen_at'])}" if row["seen_at"] else "never heard from"
        # The view of store format 0001 lacks this column, until the upgrade's rebuild has ended.
        elif row.get("incomplete"):
            state, detail = "incomplete", f"{detail}; the rest is read"
        yield Line(f"source {row['source']}", state, None, detail, state == "connected", row["lag"])
    if not health.sources:
        yield Line("sources", "none", None, "nothing is being recorded; `episoded serve` starts that", False)


def _projector(health: Health) -> Line:
    row = health.projector
    detail = f"at position {row['position']:,} of {row['head']:,}"
    if row["lag_seconds"]:
        detail += f", {_span(row['lag_seconds'])} behind"
    if not health.followed:
        state, detail = "stopped", f"{detail}; no daemon is projecting"
    elif row.get("stalled_seconds"):
        state = "stalled"
        detail += f"; no progress for {_span(row['stalled_seconds'])}: {row['stall_cause']}"
    elif row["lag_seconds"] > _LONGEST_WAIT_SECONDS:
        state = "behind"
    elif row["overdue_seconds"] > _LONGEST_WAIT_SECONDS:
        state = "waiting"
        detail += f"; a deadline has waited {_span(row['overdue_seconds'])} for the sources to catch up"
    else:
        state = "running"
    return Line("projector", state, None, detail, state == "running", row["lag"])


def _clock(health: Health) -> Iterator[Line]:
    if (seconds := health.projector.get("ahead_seconds") or 0) > FURTHEST_AHEAD_SECONDS:
        detail = (
            f"a watermark or a source's clock is {_span(seconds)} in the future, so deadlines pass too early; "
            "correct the daemon's clock or the database's, and restart the daemon"
        )
        yield Line("clock", "ahead", None, detail, False)


def _set_aside(health: Health) -> Iterator[Line]:
    if last := health.last_set_aside:
        is_recent = health.now - last["received_at"] < _SET_ASIDE_IS_NEWS
        detail = f"the last came {_ago(health, last['received_at'])}: {last['reason']}"
        yield Line("set aside", "recent" if is_recent else "some", last["events"], detail, not is_recent)


def _rebuild(health: Health) -> Iterator[Line]:
    if health.rebuild:
        detail = (
            "the views switch when it ends"
            if health.rebuild == "running"
            else "`episoded rebuild` resumes it"
        )
        yield Line("rebuild", health.rebuild, None, detail)


def _gaps(health: Health) -> Line:
    if not health.gaps:
        return Line("gaps", "none", 0, "")
    total, still_open, recent = (sum(row[key] for row in health.gaps) for key in ("gaps", "open", "recent"))
    last = max(health.gaps, key=lambda row: (row["open"] > 0, row["last_started_at"]))
    detail = (
        f"{still_open:,} open, {recent:,} closed in the last day; the last of {last['source']} began "
        f"{_ago(health, last['last_started_at'])}: {last['last_reason']}"
    )
    return Line("gaps", "open" if still_open else "closed", total, detail, not still_open)


def _rejects(health: Health) -> Line:
    if not health.last_reject:
        return Line("rejects", "none", 0, "")
    reason, received_at = health.last_reject["reason"], health.last_reject["received_at"]
    detail = f"the last came {_ago(health, received_at)}: {reason}" if received_at else reason
    return Line("rejects", "some", health.storage["rejects"], detail)


def _alerts(health: Health) -> Line:
    total = sum(row["alerts"] for row in health.alerts)
    new = sum(row["alerts"] for row in health.alerts if row["state"] == "open")
    detail = f"{new:,} neither acknowledged nor muted" if total else ""
    return Line("alerts", "open" if total else "none", total, detail)


def _notices(health: Health) -> Iterator[Line]:
    for row in health.notices:
        route, waiting, held, since, error = (
            row[name] for name in ("route", "waiting", "held", "waiting_since", "error")
        )
        if waiting:
            stuck = bool(error) or (health.now - since).total_seconds() > _LONGEST_WAIT_SECONDS
            cause = error or ("no notifier has taken it" if stuck else "on its way")
            detail = f"the oldest is from {_ago(health, since)}: {cause}"
            yield Line(f"notices {route}", "stuck" if stuck else "sending", waiting, detail, not stuck)
        elif held:
            yield Line(f"notices {route}", "held", held, "by a mute")


def _retention(health: Health) -> Iterator[Line]:
    if (last := health.retention) and last["failed"]:
        yield Line("retain", "failing", None, last["detail"], False)
    elif last:
        yield Line(
            "retain", "on", None, f"{last['detail']}; the last round ended {_ago(health, last['seen_at'])}"
        )
    elif health.is_retain_set:
        yield Line(
            "retain", "waiting", None, "it is set here, but no daemon has lately ended a round with it"
        )


def _disk(health: Health) -> Line:
    used, growth = health.storage["bytes"], health.storage["bytes_a_day"]
    free, days = health.free_bytes, health.days_left
    parts = [f"{_size(used)} used"]
    if growth is None:
        parts.append("growth is known once a daemon has run for a minute")
    else:
        parts.append(f"growing {_size(growth)} a day" if growth else "not growing")
    if free is None:
        return Line("disk", "unknown", used, f"{', '.join(parts)}; set database_capacity for a forecast")
    parts.insert(1, f"{_size(free)} free")
    if days is not None:
        parts.append("lasts over ten years" if days > 3650 else f"lasts about {_span(days * 86400)}")
    low = free < _FEWEST_BYTES if days is None else days < _FEWEST_DAYS
    return Line("disk", "low" if low else "ok", used, ", ".join(parts), not low)


def _size(count: float) -> str:
    return ByteSize(count).human_readable(decimal=True, separator=" ")


def _ago(health: Health, then: datetime) -> str:
    return f"{_span(max(health.now - then, timedelta()).total_seconds())} ago"


def _span(seconds: float) -> str:
    for unit, length in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"
