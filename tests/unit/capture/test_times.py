"""Times in the spellings and units that programs use."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from episoded.capture.parsing.times import parse_time

MOMENT = datetime(2026, 3, 2, 21, 5, 7, tzinfo=UTC)
SECONDS = int(MOMENT.timestamp())
SPELLINGS = [
    "2026/03/02 21:05:07",
    "2026.03.02 21:05:07",
    "2026-3-2 21:05:07",
    " 2026-03-02t21:05:07z ",
    "2026-03-02 21:05:07 UTC",
    "2026-03-02 21:05:07,000",
    "2026-03-02T22:05:07+01:00[Europe/Paris]",
    "2026-03-02 22:05:07 Europe/Paris",
    "2026-03-02 16:05:07.000000000 -0500 EST m=+0.001",
    "2026-03-02 22:05:07 +01",
    "20260302T210507Z",
    "20260302210507",
    20260302210507,
    "02.03.2026 21:05:07",
    "2.3.26, 21:05:07",
    "Mon, 02 Mar 2026 21:05:07 GMT",
    "Mon, 2 Mar 2026 16:05:07 -0500",
    "Mon Mar  2 21:05:07 2026",
    "Mon Mar 02 22:05:07 CET 2026",
    "Mon Mar 02 2026 22:05:07 GMT+0100 (Central European Standard Time)",
    "March 2nd, 2026 at 9:05:07 PM",
    "Mar 2, 2026, 9:05:07\u202fPM",
    "02/Mar/2026:21:05:07 +0000",
    "02-MAR-26 21:05:07",
    "21:05:07 2 March 2026",
    f"/Date({SECONDS}000+0100)/",
    *(SECONDS * 10**digits for digits in (0, 3, 6, 9)),
    *(str(SECONDS * 10**digits) for digits in (0, 3, 6, 9)),
    float(SECONDS * 10**6),
    f"{SECONDS}.0",
    [2026, 3, 2, 21, 5, 7],
    {"seconds": str(SECONDS), "nanos": 0},
    {"epochSecond": SECONDS, "nano": 0},
    {"$date": {"$numberLong": f"{SECONDS}000"}},
]


@pytest.mark.parametrize("value", SPELLINGS, ids=str)
def test_a_time_is_read_in_any_usual_spelling(value):
    assert parse_time(value) == MOMENT


def test_a_fine_unit_keeps_its_microseconds():
    assert parse_time(SECONDS * 10**9 + 123_456_789) == MOMENT.replace(microsecond=123_456)


@pytest.mark.parametrize(
    "value",
    [
        *(
            "21:05:07",
            "March 2026",
            "Mar 2 21:05:07",
            "2026/02/30 10:00",
            "2026-03-02 25:00",
            "26-03-02 21:05",
        ),
        *("2026-03-02 21:05 CST", "2026-03-02 21:05 Mars/Olympus", "2026-03-02 21:05 or so", "", "-5", True),
        *([2026, 3, "2", 1, 1], {"seconds": "many"}, {"long": None}, "9" * 5000),
    ],
    ids=lambda value: str(value)[:30],
)
def test_nothing_is_guessed(value):
    assert parse_time(value) is None


def test_a_day_and_month_that_could_be_swapped_need_a_hint():
    assert parse_time("03/02/2026 21:05:07") is None
    assert parse_time("03/02/2026 21:05:07", day_first=False) == MOMENT
    assert parse_time("02/03/2026 21:05:07", day_first=True) == MOMENT
    assert parse_time("03/02/2026 21:05:07", near=MOMENT + timedelta(hours=9)) == MOMENT
    assert parse_time("03/13/2026 21:05:07") == parse_time("13/03/2026 21:05:07") == MOMENT.replace(day=13)


def test_the_zone_of_the_profile_gives_meaning_to_its_own_abbreviation():
    assert parse_time("2026-03-02 15:05:07 CST", ZoneInfo("America/Chicago")) == MOMENT
    assert parse_time("2026/03/02 15:05:07", ZoneInfo("America/Chicago")) == MOMENT
