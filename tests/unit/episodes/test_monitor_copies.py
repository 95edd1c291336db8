"""The monitor's copy of a message has the id of the message as it was sent."""

import json
from datetime import UTC, datetime

import pytest

from episoded.capture.databases.rows import MESSAGES, make_row
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import read_message
from episoded.episodes.decoding.monitor_rows import read_copy
from episoded.schemas.profile import load_profile
from episoded.store.events import Event, Kind

NOW = datetime(2026, 3, 2, 9, tzinfo=UTC)
READER = FieldReader(load_profile("swf"))


def id_on_the_bus(body):
    event = Event("stomp", Kind.MESSAGE, b"", NOW, json.dumps(body).encode())
    return read_message(body, event, READER).message_id


def id_of_copy(body, context=None):
    columns = {"message_id": "m", "sent_at": NOW.isoformat(), "message_content": body}
    row = make_row(MESSAGES, columns, context)
    return read_copy(row, Event("monitor", Kind.ROW, b"", NOW, row.body()), READER).message_id


def test_a_copy_that_lost_a_credential_keeps_its_id():
    body = {"msg_type": "start_run", "token": "hunter2"}
    assert id_of_copy(body) == id_on_the_bus(body)


@pytest.mark.parametrize("edited", ["two words", "abc", "z" * 32, 7, None])
def test_a_recorded_id_that_is_no_hash_is_ignored(edited):
    body = {"msg_type": "start_run"}
    assert id_of_copy(body, {"content_id": edited}) == id_on_the_bus(body)
