"""Recordings are read into the same events, however they were saved."""

import codecs
import gzip
import io
import json
from datetime import UTC, datetime

import pytest

from episoded.capture.files import compressed, json_values
from episoded.capture.files.recordings import read_events, unreadable_line, write_frame
from episoded.schemas.errors import InputError
from tests.support.recordings import frames, recording

START = datetime(2026, 3, 2, 12, tzinfo=UTC)
CLEAN = gzip.decompress(recording("a").read_bytes())
SAVED_AS = {
    "bom": codecs.BOM_UTF8 + CLEAN,
    "crlf": CLEAN.replace(b"\n", b"\r\n"),
    "cr": CLEAN.replace(b"\n", b"\r"),
    "blank lines": b"\n \n" + CLEAN.replace(b"\n", b"\n\n"),
    "commas left from an array": CLEAN.replace(b"\n", b",\n"),
    "no last newline": CLEAN.rstrip(),
    "utf-16": CLEAN.decode().replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": CLEAN.decode().encode("utf-16-be"),
    "utf-32": CLEAN.decode().encode("utf-32"),
    "gzip of utf-16": gzip.compress(CLEAN.decode().encode("utf-16")),
    "gzip in two members": gzip.compress(CLEAN[:999]) + gzip.compress(CLEAN[999:]),
    "array": json.dumps(frames("a")).encode(),
    "pretty array": json.dumps(frames("a"), indent=2).encode(),
    "pretty objects": "\n".join(json.dumps(frame, indent=2) for frame in frames("a")).encode(),
}


def events(data):
    return list(read_events(io.BytesIO(data), "import", START))


@pytest.mark.parametrize("chunk", [300, 2**18])
@pytest.mark.parametrize("how", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(how, chunk, monkeypatch):
    monkeypatch.setattr(compressed, "CHUNK", chunk)
    monkeypatch.setattr(json_values, "CHUNK", chunk)
    assert events(SAVED_AS[how]) == events(CLEAN)


@pytest.mark.parametrize("how", ["crlf", "array", "pretty array", "utf-16", "gzip in two members"])
def test_a_cut_off_end_spoils_only_the_last_value(how):
    *whole, cut = events(SAVED_AS[how][:-41])
    assert len(whole) >= 44
    assert whole == events(CLEAN)[: len(whole)]
    assert cut.origin


def test_a_broken_value_in_an_array_does_not_hide_those_after_it():
    read = events(SAVED_AS["pretty array"].replace(b'"received_at":', b"oops", 1))
    assert read[0].origin
    assert read[1:] == events(CLEAN)[1:]


def test_a_line_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(json_values, "LONGEST_LINE", 2**20)
    with pytest.raises(InputError, match="line 49 is longer than 1 MiB"):
        events(CLEAN + b"x" * 2**21)


def test_a_frame_too_deep_to_write_out_is_kept():
    deep, *rest = events(b'{"headers": {}, "body": ' + b"[" * 1010 + b"]" * 1010 + b"}\n" + CLEAN)
    assert b"[" * 1010 in deep.body
    assert rest == events(CLEAN)


@pytest.mark.parametrize(
    "junk", [b"\0", b"\0" * 4096, b"\xff\x81", b"a\0b"], ids=["NUL", "NULs", "binary", "text"]
)
def test_a_bad_first_line_does_not_spoil_the_rest(junk):
    bad, *rest = events(junk + b"\n" + CLEAN)
    assert unreadable_line(bad) == "line 1 of the request"
    assert rest == events(CLEAN)


def test_a_bare_line_keeps_its_bytes_whatever_the_other_lines_hold():
    lines = ['{"site":  "Genève"}'.encode(), '{"site": "Zürich"}'.encode("cp1252")]
    assert [(event.body, event.origin) for event in events(b"\n".join(lines))] == [
        (line, None) for line in lines
    ]


KEYS = {
    b'{"a": 1}': "88f504cd2026a083bc3778a8085e5033",
    b'{"a": "caf\xe9"}': "9fac120a72c2dc61b263b6b98807c759",
    b'{"a": "\x80\x81"}': "c8c4bbe50f6e51e2aec59677356ec44f",
    b'{"a": "\xed\xa0\x80"}': "53c03b674fe18ceb5f305f009430b883",
    b'{"a": NaN, "b": 1e999}': "24b09c4e2b2965b1595cddc286b94c70",
    b'{"headers": {}, "body": {"a": NaN}}': "e201e5ec56852fbaad52f368ccd082ca",
    b"not JSON": "29bcd4d35674e1abb21d29aa124793f5",
}


@pytest.mark.parametrize("line", KEYS)
def test_a_line_keeps_the_delivery_key_that_it_was_released_with(line):
    [event] = events(line)
    assert event.key.hex() == KEYS[line]


@pytest.mark.parametrize("body", [b"{}", b"\xff\0", b"", None])
def test_a_written_frame_reads_back_as_the_same_event(body):
    event = events(CLEAN)[0]._replace(body=body)
    assert events(write_frame(event)) == [event]
