import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from episoded.capture.live.tasks import now
from episoded.capture.stomp.frames import FrameParser, NotStompError, write_frame
from episoded.capture.stomp.session import as_events
from episoded.store.events import encode_headers

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
PIECES = [b"\n", b"\r", b"\0", b":", b"\\", b"c", b"n", b"a", b"\xff", b"\xc3\xa9", b'"', b"9", b" "]
awkward = st.lists(st.sampled_from(PIECES), max_size=6).map(b"".join)
ordinary = st.sampled_from([b"a", b"b", b"ID:1:2", b""])
names = (awkward | ordinary).map(lambda name: name.decode(errors="ignore"))
messages = st.tuples(st.lists(st.tuples(names, awkward | ordinary), max_size=4), awkward, st.booleans())


def escaped(raw):
    for plain, escape in [(b"\\", b"\\\\"), (b"\n", b"\\n"), (b":", b"\\c")]:
        raw = raw.replace(plain, escape)
    return raw


def parsed(data, size):
    parser = FrameParser()
    return [frame for at in range(0, len(data), size) for frame in parser.feed(data[at : at + size])]


@seeded
@given(st.lists(messages, max_size=4), st.integers(1, 200), st.sampled_from([b"", b"\n", b"\r\n\n"]))
def test_frames_come_out_as_written_however_the_bytes_are_split(sent, size, heartbeats):
    data, expected = b"", []
    for headers, body, counted in sent:
        if counted or b"\0" in body:
            headers = [*headers, ("content-length", b"%d" % len(body))]
        head = b"".join(escaped(name.encode()) + b":" + escaped(value) + b"\n" for name, value in headers)
        data += heartbeats + b"MESSAGE\n" + head + b"\n" + body + b"\0"
        expected.append(("MESSAGE", json.loads(encode_headers(headers)), body))
    assert [(f.command, json.loads(f.all_headers), f.body) for f in parsed(data, size)] == expected


@seeded
@given(
    st.lists(
        st.sampled_from([*PIECES, b"MESSAGE\n", b"\n\n", b"content-length:", b"timestamp:", b"destination:"])
    ),
    st.integers(1, 50),
)
def test_any_bytes_give_events_that_postgres_accepts_or_a_refusal(pieces, size):
    try:
        frames = parsed(b"MESSAGE\n" + b"".join(pieces) + b"\n\n\0", size)
    except NotStompError:
        return
    for event in as_events(frames, now()):
        assert "\0" not in event.destination
        headers = json.loads(event.headers)
        assert "\\x00" not in repr(headers).replace("\\\\", "")


def test_lines_may_end_in_crlf_and_the_first_of_a_repeated_header_counts():
    [frame] = FrameParser().feed(b"MESSAGE\r\na:1\r\na:2\r\nurl:http://x\r\n\r\nbody\0")
    assert (frame.command, frame.headers, frame.body) == ("MESSAGE", {"a": "1", "url": "http://x"}, b"body")


@pytest.mark.parametrize("length", [b"-1", b"x", b"", b"9" * 5000, b"2"])
def test_a_wrong_content_length_does_not_cut_the_body(length):
    [frame] = FrameParser().feed(b"MESSAGE\ncontent-length:%s\n\nbody\0" % length)
    assert frame.body == b"body"


def test_another_protocol_is_refused_at_once():
    with pytest.raises(NotStompError):
        FrameParser().feed(b"HTTP/1.1 400 Bad Request\r\n")


def test_a_value_cannot_add_a_header_to_a_frame_that_we_write():
    assert write_frame("ACK", {"id": "a:b\nc:\\"}) == b"ACK\nid:a\\cb\\nc\\c\\\\\n\n\0"
