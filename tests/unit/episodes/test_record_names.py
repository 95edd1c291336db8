"""A system may have a message type with the name of one of our records."""

import pytest

from episoded.capture.parsing.payloads import Unreadable
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Decoded
from episoded.schemas.profile import Profile
from episoded.schemas.records import RECORDS
from tests.support.story import event

SIGNED = {"sender": "planner", "timestamp": "2026-03-02T12:00:00Z"}
TASK = SIGNED | {"task_id": 1, "run_id": 7}


def read_as(name, body, destination, named=()):
    profile = Profile.model_validate({"fields": {"execution_id": "order"}, "episodes": {"starts": named}})
    decoded = Decoded()
    try:
        decoded.add(event(0, {"msg_type": name} | body, destination=destination), FieldReader(profile))
    except Unreadable:
        return "reject"
    return " ".join(["record"] * len(decoded.records) + ["message"] * len(decoded.messages))


@pytest.mark.parametrize("name", RECORDS)
@pytest.mark.parametrize("body", [{"goal": "x"}, {"order": "A"}, SIGNED | {"order": "A"}])
def test_a_body_of_another_shape_is_a_message(name, body):
    assert read_as(name, body, "agents") == "message"


@pytest.mark.parametrize(
    ("body", "destination", "unnamed", "named"),
    [
        (TASK, "agents", "record", "message"),
        (TASK, None, "record", "record"),
        (TASK | {"note": "x"}, None, "record", "message"),
        (TASK | {"order": "A"}, "/topic/episoded.records", "record", "record"),
        (SIGNED, "agents", "reject", "message"),
        ({"goal": "x"}, "episoded.records", "reject", "reject"),
    ],
)
def test_a_type_that_the_profile_names_is_the_systems_own(body, destination, unnamed, named):
    assert read_as("task_submitted", body, destination) == unnamed
    assert read_as("task_submitted", body, destination, named=["task_submitted"]) == named
