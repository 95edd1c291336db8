"""Which fields hold the sender's time, and a message's own id."""

from datetime import UTC, datetime, timedelta
from statistics import median
from typing import NamedTuple
from zoneinfo import ZoneInfo, available_timezones

from episoded.analysis.learning import words
from episoded.analysis.learning.traffic import Column, Traffic
from episoded.capture.parsing.times import parse_time

_QUARTER_HOUR, _HOUR = 900, 3600
_MOST_ERROR = 60


class Stamp(NamedTuple):
    column: Column
    zone: str
    error: float
    """Its usual distance from the time on the envelope, in seconds."""


def find_stamps(traffic: Traffic) -> list[Stamp]:
    """The closest first, and then those that give a time to further messages."""
    fitting = filter(None, (_as_stamp(column, traffic) for column in traffic.in_messages() if column.is_time))
    stamps = []
    covered: set[int] = set()
    for stamp in sorted(fitting, key=lambda each: (each.error, -len(each.column))):
        if covered.isdisjoint(stamp.column.rows):
            stamps.append(stamp)
            covered.update(stamp.column.rows)
    return stamps


def _as_stamp(column: Column, traffic: Traffic) -> Stamp | None:
    samples = [(value, datetime.fromtimestamp(traffic.at[row], UTC)) for row, value in column.samples[:200]]
    zone: str | None = "UTC"
    shift = _QUARTER_HOUR * round(median(_errors(samples, "UTC")) / _QUARTER_HOUR)
    if shift:
        zone = _zone_with(shift, samples[0][1])
    if zone is None:
        return None
    errors = sorted(map(abs, _errors(samples, zone)))
    return Stamp(column, zone, median(errors)) if errors[int(0.9 * len(errors))] < _MOST_ERROR else None


def _errors(samples: list[tuple[object, datetime]], zone: str) -> list[float]:
    readings = ((parse_time(value, ZoneInfo(zone), near), near) for value, near in samples)
    return [(moment - near).total_seconds() if moment else 24.0 * _HOUR for moment, near in readings]


def _zone_with(offset: int, at: datetime) -> str | None:
    """The traffic shows an offset, and not a place."""
    if not -12 * _HOUR <= offset <= 14 * _HOUR:
        return None
    if offset % _HOUR == 0:
        return f"Etc/GMT{-offset // _HOUR:+d}"
    zones = sorted(available_timezones())
    return next(
        (zone for zone in zones if at.astimezone(ZoneInfo(zone)).utcoffset() == timedelta(seconds=offset)),
        None,
    )


def find_message_id(traffic: Traffic, rows: int) -> Column | None:
    """`rows` is the number of messages that are no copies."""
    for column in traffic.in_messages():
        is_candidate = words.names_a_message_id(column.words) and column.can_match
        if is_candidate and len(set(column.codes)) >= max(0.95 * rows, 2):
            return column
    return None
