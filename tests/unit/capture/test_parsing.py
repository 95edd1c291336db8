"""Bodies, names and times as other programs write them."""

import gzip
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from episoded.capture.parsing.names import LONGEST_NAME, as_name, cut_down, look_up
from episoded.capture.parsing.payloads import DEEPEST, LARGEST_BODY, Unreadable, parse
from episoded.capture.parsing.times import parse_time

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def test_strict_json_needs_no_repair():
    assert parse('{"site": "Genève"}'.encode()) == ({"site": "Genève"}, False)


@pytest.mark.parametrize("site", ["Geneva", "Genève"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
def test_a_body_is_read_in_any_supported_encoding(encoding, site):
    payload, _ = parse(f'{{"site": "{site}"}}'.encode(encoding))
    assert payload == {"site": site}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (b"NaN", "NaN"),
        (b"-Infinity", "-Infinity"),
        (b"1e999", "1e999"),
        (b'"a\tb"', "a\tb"),
        (rb'"a\u0000"', "a\ufffd"),
        (rb'"\ud800"', "\ufffd"),
        (b'"\xc3\xa9\xed\xa0\x80"', "é\ufffd"),
        (b'"\xed\xa0\xbd\xed\xb8\x80"', "😀"),
    ],
)
def test_a_value_that_jsonb_refuses_is_repaired(written, read):
    assert parse(b'{"a": %s}' % written) == ({"a": read}, True)


UNREADABLE = {
    "tombstone": None,
    "empty": b"",
    "not an object": b"[]",
    "not JSON": b"\x00\xff",
    "gzipped": gzip.compress(b"{}"),
    "nested": b'{"a": ' + b"[" * DEEPEST + b"]" * DEEPEST + b"}",
    "limit is 4 MiB": b" " * (LARGEST_BODY + 1),
}


@pytest.mark.parametrize("reason", UNREADABLE)
def test_an_unreadable_body_says_why(reason):
    with pytest.raises(Unreadable, match=reason):
        parse(UNREADABLE[reason])


def test_an_id_is_the_same_as_text_or_as_a_number():
    assert [as_name(value) for value in ("7", 7, 7.0)] == ["7", "7", "7"]
    assert [as_name(value) for value in ("", True, None, [7])] == [None] * 4


def test_long_names_are_shortened_and_stay_distinct():
    first, second = (as_name("é" * 300 + end) for end in "ab")
    assert first != second
    assert len(first.encode()) <= LONGEST_NAME


def test_a_dotted_field_is_a_key_first_and_then_a_path():
    assert look_up({"a.b": 1, "a": {"b": 2}}, "a.b") == 1
    assert look_up({"a": {"b": 2}}, "a.b") == 2
    assert look_up({"a": [2]}, "a.b") is None


def test_a_pattern_keeps_its_groups_or_else_its_match():
    assert cut_down("swf.102.stf", r"(swf)\.(\d+)") == "swf102"
    assert cut_down("swf.102.stf", r"\d+") == "102"
    assert cut_down("swf", r"\d+") is None


@pytest.mark.parametrize(
    "value", ["2026-03-02T12:00:00", "2026-03-02 07:00-05:00", 1772452800, 1772452800000, "1772452800000"]
)
def test_a_time_is_iso_text_or_seconds_or_milliseconds(value):
    assert parse_time(value) == NOON


@pytest.mark.parametrize("value", [None, "soon", 0, float("nan"), 1e30, "9999-01-01"])
def test_an_implausible_time_is_none(value):
    assert parse_time(value) is None


@pytest.mark.parametrize("hour", [5, 6])
def test_a_local_time_that_occurs_twice_is_the_nearer_one(hour):
    near = datetime(2026, 11, 1, hour, 30, tzinfo=UTC)
    assert parse_time("2026-11-01T01:30", ZoneInfo("America/New_York"), near) == near
