"""Times as other programs write them."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any

from episoded.capture.parsing.time_spellings import readings_of

BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)
# Two senders' messages may reach us a little out of order.
REORDERING = timedelta(seconds=5)
_BEGINNING_WITHOUT_ZONE, _NO_OFFSET = BEGINNING.replace(tzinfo=None), timedelta()
_EARLIEST, _LATEST = 1970, 2200
# Seconds since 1970 stay below this until the year 5138; milliseconds passed it in 1973. Each finer unit follows suit.
_MOST_SECONDS = 1e11
_FINER_UNITS = (10**3, 10**6, 10**9)
_MILLISECOND, _DIGITS_OF_MILLISECONDS = timedelta(milliseconds=1), 13
_SAME_HOUR = timedelta(minutes=15)
# The two readings of a date such as 02/03/2026 are at least four weeks apart.
_SAME_DATE = timedelta(days=7)
_NUMBER = re.compile(r"\d+(\.\d*)?([eE]\+?\d+)?").fullmatch
_DIGITS_OF_A_DATE = re.compile(r"(20\d\d[01]\d[0-3]\d)(?:(\d{4})|(\d{6})(\d{3})?)?").fullmatch
_DOT_NET = re.compile(r"/Date\((\d+)(?:[+-]\d{4})?\)/").fullmatch
# Protobuf's Timestamp, Java's Instant and Firestore's Timestamp, when they are written as objects.
_SECONDS_AND_NANOSECONDS = {"seconds": "nanos", "epochSecond": "nano", "_seconds": "_nanoseconds"}
# MongoDB's extended JSON, and the branches of an Avro union.
_WRAPPERS = frozenset({"$date", "$numberLong", "long", "string"})


class UnreadableTime(Exception):
    """Its argument is the value as it was written."""


def parse_time(
    value: object, zone: tzinfo = UTC, near: datetime | None = None, day_first: bool | None = None
) -> datetime | None:
    """The time in UTC, or None if the value is not a plausible time.

    When clocks go back, a local time has two meanings. The one closer to `near` is chosen. So has 02/03/2026,
    which is read only if `day_first` or `near` tells which is meant.
    """
    try:
        # Nearly every time is in ISO 8601, or in milliseconds since 1970, so these two are tried first.
        if type(value) is str:
            try:
                if value[4:5] == "-":
                    return _in_utc(datetime.fromisoformat(value), zone, near)
                if len(value) == _DIGITS_OF_MILLISECONDS and value.isdigit() and value[0] != "0":
                    return _in_utc(BEGINNING + _MILLISECOND * int(value), zone, near)
            except ValueError:
                pass
        readings = _readings(value, zone)
        if len(readings) == 1:
            return _in_utc(readings[0], zone, near)
        if readings and day_first is not None:
            return _in_utc(readings[0 if day_first else 1], zone, near)
        moments = filter(None, (_in_utc(reading, zone, near) for reading in readings))
        return next((moment for moment in moments if near and abs(moment - near) < _SAME_DATE), None)
    except (ValueError, TypeError, OverflowError, OSError, RecursionError):
        return None


def _readings(value: Any, zone: tzinfo) -> list[datetime]:
    if type(value) is str:
        text = value.strip()
        if wrapped := _DOT_NET(text):
            text = wrapped[1]
        return [_from_number(text)] if _NUMBER(text) else readings_of(text, zone)
    if isinstance(value, int | float):
        return [_from_number(value)]
    if type(value) is list and 5 <= len(value) <= 7:  # as Jackson writes a LocalDateTime
        year, month, day, hour, minute, second, nanosecond = [*value, 0, 0][:7]
        return [datetime(year, month, day, hour, minute, second, nanosecond // 1000)]  # noqa: DTZ001
    if type(value) is dict:
        for seconds, nanoseconds in _SECONDS_AND_NANOSECONDS.items():
            if seconds in value:
                fraction = timedelta(microseconds=int(value.get(nanoseconds) or 0) // 1000)
                return [_from_number(int(value[seconds])) + fraction]
        if len(value) == 1 and value.keys() <= _WRAPPERS:
            return _readings(next(iter(value.values())), zone)
    return []


def _from_number(number: str | float) -> datetime:
    if digits := _DIGITS_OF_A_DATE(str(number)):
        return datetime.fromisoformat(
            f"{digits[1]}T{(digits[2] or digits[3] or '').ljust(6, '0')}.{digits[4] or 0}"
        )
    count = int(number) if type(number) is str and number.isdigit() else number
    count = float(count) if isinstance(count, str) else count
    if count < _MOST_SECONDS:
        return datetime.fromtimestamp(count, UTC)
    per_second = next((unit for unit in _FINER_UNITS if count < _MOST_SECONDS * unit), 1)
    return BEGINNING + timedelta(microseconds=count * 10**6 // per_second)


def _in_utc(moment: datetime, zone: tzinfo, near: datetime | None) -> datetime | None:
    if not _EARLIEST < moment.year < _LATEST:
        return None
    if moment.tzinfo is not None:
        return moment if moment.tzinfo is UTC else moment.astimezone(UTC)
    first = BEGINNING + (moment - _BEGINNING_WITHOUT_ZONE - (zone.utcoffset(moment) or _NO_OFFSET))
    if near is None or abs(first - near) < _SAME_HOUR:
        return first
    second = moment.replace(tzinfo=zone, fold=1).astimezone(UTC)
    return min(first, second, key=lambda reading: abs(reading - near))
