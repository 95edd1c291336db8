"""Bodies that need no schema: CloudEvents, JSON behind a registry's prefix, and tombstones."""

import base64
import io
import json
from datetime import UTC, datetime
from functools import partial

import pytest
from fastapi import HTTPException

from episoded.capture.files.recordings import read_events
from episoded.capture.http.body import as_events
from episoded.capture.parsing.payloads import Unreadable
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Decoded
from episoded.episodes.decoding.send_times import own_time
from episoded.schemas.profile import Profile
from tests.support.story import START, event

DATA = {"order": "A"}
TEXT = json.dumps(DATA).encode()
ATTRIBUTES = {
    "specversion": "1.0",
    "id": "1",
    "source": "my shop",
    "type": "placed",
    "time": START.isoformat(),
}
NOW = datetime(2027, 1, 1, tzinfo=UTC)


def reader_of(**fields):
    return FieldReader(Profile.model_validate({"fields": {"execution_id": "order"} | fields}))


def messages(*events, **fields):
    decoded = Decoded()
    for each in events:
        decoded.add(each, reader_of(**fields))
    return decoded.messages


def binary(prefix, body=TEXT, **others):
    return event(0, body, headers=json.dumps({prefix + name: v for name, v in ATTRIBUTES.items()} | others))


def imported(value):
    return list(
        read_events(io.BytesIO(json.dumps(value).encode()), "import", NOW, partial(own_time, reader_of()))
    )


HTTP_HEADERS = {f"ce-{name}": value for name, value in ATTRIBUTES.items()} | {"ce-source": "my%20shop"}
STRUCTURED = ATTRIBUTES | {"data": DATA}
MODES = {
    "structured": lambda: imported(STRUCTURED),
    "data_base64": lambda: imported(ATTRIBUTES | {"data_base64": base64.b64encode(TEXT).decode()}),
    "batch": lambda: as_events(json.dumps([STRUCTURED]).encode(), NOW),
    "a batch in a frame": lambda: imported({"headers": {}, "received_at": str(START), "body": [STRUCTURED]}),
    "binary in a frame with no time": lambda: imported({"headers": HTTP_HEADERS, "body": DATA}),
    "binary over HTTP": lambda: as_events(TEXT, NOW, HTTP_HEADERS.items()),
    "behind a registry's prefix": lambda: [binary("ce_", b"\0\0\0\0\x09" + TEXT)],
    **{
        f"binary with {each!r}": lambda each=each: [binary(each)]
        for each in ("ce_", "Ce-", "cloudEvents:", "cloudEvents_", "")
    },
}


@pytest.mark.parametrize("mode", MODES)
def test_a_cloud_event_is_the_same_message_in_every_mode(mode):
    [made] = MODES[mode]()
    [message] = messages(made)
    assert (message.msg_type, message.sender, message.execution_id) == ("placed", "my shop", "A")
    assert (message.message_id, message.sent_at, message.fields) == ("my shop#1", START, DATA)
    assert made.received_at == (NOW if made.source == "http" else START)


@pytest.mark.parametrize(
    ("body", "payload"),
    [(b"<a/>", {"data": "<a/>"}), (b"[1]", {"data": [1]}), (b"\xff\0", {"data_base64": "/wA="}), (None, {})],
)
def test_data_of_another_kind_leaves_the_event_typed(body, payload):
    [message] = messages(binary("ce_", body))
    assert (message.msg_type, message.payload) == ("placed", payload)


def test_damaged_json_data_is_a_reject():
    with pytest.raises(Unreadable, match="not JSON"):
        messages(binary("ce_", TEXT[:-2], **{"content-type": "application/json"}))


def test_http_binary_mode_keeps_no_credentials_and_names_a_missing_attribute():
    [made] = as_events(TEXT, NOW, (HTTP_HEADERS | {"authorization": "Bearer x", "cookie": "y"}).items())
    assert json.loads(made.headers) == HTTP_HEADERS
    with pytest.raises(HTTPException, match="needs ce-id"):
        as_events(TEXT, NOW, (HTTP_HEADERS | {"ce-id": ""}).items())


def test_json_behind_a_registry_prefix_needs_no_schema():
    [message] = messages(event(0, b"\0\0\0\x01\x7b" + TEXT))
    assert (message.execution_id, message.payload) == ("A", DATA)


@pytest.mark.parametrize(
    ("place", "msg_type"),
    [("type", "tombstone"), ("$destination", "orders.tombstone"), ("$header.t", "deleted")],
)
def test_a_tombstone_is_not_taken_for_its_topics_usual_message(place, msg_type):
    sent = [
        event(0, None, destination="orders", headers='{"t":"deleted"}', origin=f'{{"key":"{k}"}}')
        for k in "AB"
    ]
    first, second = messages(*sent, msg_type=place, execution_id="$key")
    assert (first.msg_type, first.execution_id, first.payload) == (msg_type, "A", {})
    assert first.message_id != second.message_id
