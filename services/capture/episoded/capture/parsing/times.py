"""Times as other programs write them."""

from datetime import UTC, datetime, timedelta, tzinfo

BEGINNING = datetime(1970, 1, 1, tzinfo=UTC)
# Two senders' messages may reach us a little out of order.
REORDERING = timedelta(seconds=5)
_EARLIEST, _LATEST = 1970, 2200
# Seconds since 1970 stay below this until the year 5138; milliseconds passed it in 1973.
_MOST_SECONDS = 1e11
_NUMERALS = (str, int, float)
_SAME_HOUR = timedelta(minutes=15)


def parse_time(value: object, zone: tzinfo = UTC, near: datetime | None = None) -> datetime | None:
    """The time in UTC, or None if the value is not a plausible time.

    When clocks go back, a local time has two meanings. The one closer to `near` is chosen.
    """
    try:
        if type(value) is str and not value[:9].isdigit():
            moment = datetime.fromisoformat(value)
        elif isinstance(value, _NUMERALS):
            seconds = float(value)
            moment = datetime.fromtimestamp(seconds if seconds < _MOST_SECONDS else seconds / 1000, UTC)
        else:
            return None
        if not _EARLIEST < moment.year < _LATEST:
            return None
        if moment.tzinfo is not None:
            return moment.astimezone(UTC)
        first = datetime.combine(moment, moment.time(), zone).astimezone(UTC)
        if near is None or abs(first - near) < _SAME_HOUR:
            return first
        second = moment.replace(tzinfo=zone, fold=1).astimezone(UTC)
        return min(first, second, key=lambda reading: abs(reading - near))
    except (ValueError, OverflowError, OSError):
        return None
