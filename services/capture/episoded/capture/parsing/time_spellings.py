"""Dates and times in the spellings that are not ISO 8601. Every part must be understood: none is guessed or skipped."""

import re
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

_LONGEST = 100
_CLOCK = re.compile(
    r"(?:^|(?<=\d)[T:_-]|(?<=\s))(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,:](?P<fraction>\d+))?)?"
    r"(?:\s*(?P<half>[ap])\.?m\b\.?)?"
    r"(?:\s*(?:GMT|UTC)?(?P<sign>[+-])(?P<hours>\d{1,2}):?(?P<minutes>\d\d)?(?!\d))?"
    r"(?:\s*\[?(?P<zone>[a-z]+(?:/[\w+-]+)+|Z\b|UT\b|(?!oct)[a-z]{1,4}T\b|UTC|MSK)\]?)?",
    re.IGNORECASE,
)
# JavaScript ends with the zone's long name, and Go with a reading of its monotonic clock.
_REMARK = re.compile(r"\s*(\([^()]*\)|m=[+-][\d.]+)$")
_FILLER = re.compile(r"(?i)\b(mon|tue|wed|thu|fri|sat|sun)[a-z]*|\b(at|of)\b|(?<=\d)(st|nd|rd|th)\b")
_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {
    name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, None)
}
# Names with several meanings, such as CST, IST and BST, are read only if they belong to the profile's zone.
_ZONE_HOURS = {
    "Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "MSK": 3,
    "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "JST": 9, "KST": 9, "SGT": 8,
    "HKT": 8, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13,
}  # fmt: skip


def readings_of(text: str, zone: tzinfo) -> list[datetime]:
    """What the text may mean. If there are two, the first has the day before the month. May raise ValueError."""
    if len(text) > _LONGEST:
        return []
    with suppress(ValueError):
        return [datetime.fromisoformat(text.upper())]
    text = _REMARK.sub("", text)
    clock = _CLOCK.search(text)
    if clock is None:
        return [datetime.combine(day, time()) for day in _dates(text)]
    hour = int(clock["hour"])
    if clock["half"] and hour <= 12:
        hour = hour % 12 + 12 * (clock["half"].lower() == "p")
    microsecond = int((clock["fraction"] or "").ljust(6, "0")[:6])
    of_day = time(hour, int(clock["minute"]), int(clock["second"] or 0), microsecond)
    days = _dates(f"{text[: clock.start()]} {text[clock.end() :]}")
    return [_with_zone(datetime.combine(day, of_day), clock, zone) for day in days]


@lru_cache(256)
def _dates(text: str) -> tuple[date, ...]:
    parts = re.findall(r"\d+|[^\W\d_]+", _FILLER.sub(" ", text).lower())
    if len(parts) != 3:
        return ()
    first, second, third = parts
    if len(first) == 4 and first.isdigit():
        orders = [(first, second, third)]
    elif len(third) != 4 and not re.search(r"\.|/.*/|[a-z]", text, re.IGNORECASE):
        return ()  # 26-03-02 may begin or end with its year
    elif first in _MONTHS:
        orders = [(third, first, second)]
    elif second in _MONTHS or "." in text:
        orders = [(third, second, first)]
    else:
        orders = [(third, second, first), (third, first, second)]
    days = []
    for year, month, day in orders:
        with suppress(ValueError):
            days.append(date(int(year) + 2000 * (len(year) == 2), _MONTHS.get(month) or int(month), int(day)))
    return tuple(dict.fromkeys(days))


def _with_zone(moment: datetime, clock: re.Match[str], zone: tzinfo) -> datetime:
    if clock["sign"]:
        offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
        return moment.replace(tzinfo=timezone(-offset if clock["sign"] == "-" else offset))
    if not (name := clock["zone"]):
        return moment
    for local in (moment.replace(tzinfo=zone), moment.replace(tzinfo=zone, fold=1)):
        if local.tzname() == name.upper():
            return local
    if name.upper() in _ZONE_HOURS:
        return moment.replace(tzinfo=timezone(timedelta(hours=_ZONE_HOURS[name.upper()])))
    try:
        return moment.replace(tzinfo=ZoneInfo(name))
    except ZoneInfoNotFoundError:
        raise ValueError(f"unknown zone {name}") from None
