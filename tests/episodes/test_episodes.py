"""Which episode a message joins, what counts as one message, and when it was sent."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from episoded.schemas.profile import load_profile
from episoded.store.events import encode_headers
from tests.support.story import at, event, gap, message, record, watermark

PLACES = "select episode_id from messages order by sent_at"
DAY = 86400


def of_run(seconds, **fields):
    return message(seconds, "note", execution_id=None, **fields)


async def test_a_message_is_placed_when_its_run_becomes_known(story):
    await story.tell(of_run(0, sender="early-agent"))
    assert await story.column(PLACES) == [None]
    await story.tell(message(5, "note"))
    assert await story.column(PLACES) == ["flow-me-1"] * 2
    assert await story.rows("select message_count, started_at from episodes") == [(2, at(0))]
    assert "early-agent" in await story.column("select participant_id from participants")


async def test_a_run_is_owned_within_its_namespace(story):
    await story.tell(message(0, "note"), of_run(1, namespace=None, run_id=7), of_run(2, namespace="beta"))
    assert await story.column(PLACES) == ["flow-me-1", "flow-me-1", None]
    await story.tell(message(3, "note", namespace="beta", execution_id="flow-you-2"))
    assert await story.column(PLACES) == ["flow-me-1", None, "flow-you-2", "flow-you-2"]
    assert await story.column("select message_count from episodes order by 1") == [1, 2]


@pytest.mark.parametrize("first_start_was_seen", [True, False])
@pytest.mark.parametrize("newest_first", [True, False])
async def test_an_execution_that_starts_again_is_a_new_episode(story, newest_first, first_start_was_seen):
    uses = [
        [message(0, "run_imminent" if first_start_was_seen else "note"), of_run(1)],
        [message(DAY, "run_imminent"), of_run(DAY + 1), of_run(DAY + 2)],
    ]
    for use in reversed(uses) if newest_first else uses:
        await story.tell(*use)
    assert await story.column(PLACES) == ["flow-me-1"] * 2 + ["flow-me-1~2"] * 3
    assert await story.rows("select run_id, message_count, started_at from episodes order by episode_id") == [
        ("7", 2, at(0)),
        ("7", 3, at(DAY)),
    ]


async def test_equal_bodies_are_two_through_one_source_and_one_through_two(story):
    body = {"msg_type": "ping", "execution_id": "flow-me-1"}
    await story.tell(event(0, body), event(0, json.dumps(body, indent=1, sort_keys=True).encode(), "stomp"))
    assert await story.column("select message_count from episodes") == [1]
    await story.tell(event(5, body, "stomp"), event(9, body, "stomp"))
    await story.tell(event(5, body))
    first, *repeats = await story.column("select message_id from messages order by sent_at")
    assert repeats == [f"{first}~2", f"{first}~3"]


async def test_a_message_with_its_own_id_is_one_within_its_namespace(story):
    sent = [message(0, "note", message_id="m1"), message(0, "note", message_id="m1")]
    await story.tell(*sent, message(2, "note", message_id="m1", namespace="beta"))
    assert await story.rows("select message_id, namespace from messages order by 2") == [
        ("m1", "alpha"),
        ("m1", "beta"),
    ]


async def test_a_cloudevent_is_the_same_message_in_both_modes(story):
    attributes = {
        "specversion": "1.0",
        "id": "9",
        "source": "/shop",
        "type": "paid",
        "time": at(-3).isoformat(),
    }
    data = {"execution_id": "flow-me-1"}
    headers = encode_headers((f"ce_{name}", value.encode()) for name, value in attributes.items())
    await story.tell(event(0, data, headers=headers), event(0, attributes | {"data": data}))
    await story.tell(event(0, attributes | {"id": "10", "data": data}))
    assert await story.rows(
        "select message_id, msg_type, sender, sent_at, payload from messages order by position"
    ) == [
        ("/shop#9", "paid", "/shop", at(-3), data),
        ("/shop#10", "paid", "/shop", at(-3), data),
    ]


@pytest.mark.parametrize(
    ("fields", "broker", "sent"),
    [
        ({"timestamp": "2026-11-01T01:30:00"}, "05:30:02", "05:30:00"),
        ({"timestamp": "2026-11-01T01:30:00"}, "06:30:02", "06:30:00"),
        (
            {"created_at": "2026-11-01T06:30:00", "content": {"timestamp": "2026-11-01T01:29:00"}},
            "06:30:02",
            "06:30:00",
        ),
        ({"timestamp": "2026-11-01T12:00:00"}, "12:00:02", "12:00:02"),
        ({"timestamp": 1793534400000}, "12:00:02", "12:00:00"),
        ({"timestamp": "noon"}, "12:00:02", "12:00:02"),
        ({}, "12:00:02", "12:00:02"),
    ],
)
async def test_the_broker_settles_or_replaces_a_doubtful_stamp(story, fields, broker, sent):
    def that_day(time):
        return datetime.fromisoformat(f"2026-11-01T{time}").replace(tzinfo=UTC)

    await story.tell(event(0, fields, broker_at=that_day(broker)))
    assert await story.column("select sent_at from messages") == [that_day(sent)]


async def test_an_episode_drains_after_its_end_and_takes_in_late_facts(story):
    await story.begin()
    steps = [
        (message(0, "run_imminent"), "running"),
        (message(5, "end_run"), "draining"),
        (watermark(14), "draining"),
        (watermark(16), "completed"),
        (of_run(20), "draining"),
        (watermark(31), "completed"),
    ]
    for step, status in steps:
        await story.tell(step)
        assert await story.column("select status from episodes") == [status]
    assert await story.column("select ended_at from episodes") == [at(20)]


async def test_a_pause_is_not_staleness(story):
    await story.begin()
    await story.tell(message(0, "start_run"), message(1, "pause_run"), watermark(3600))
    assert await story.column("select status from episodes") == ["running"]
    await story.tell(message(3601, "resume_run"), watermark(4000))
    assert await story.column("select status from episodes") == ["stale"]


async def test_an_agent_takes_part_if_it_was_alive_in_the_namespace_meanwhile(story):
    await story.tell(
        record(-100, "agent_started", "idle-agent", kind="watcher", pid=4),
        record(-100, "agent_started", "gone-agent"),
        record(-50, "agent_exited", "gone-agent", exit_code=0),
        record(-100, "agent_started", "stranger-agent", namespace="beta"),
        record(50, "agent_started", "later-agent"),
        message(0, "run_imminent"),
        message(10, "end_run"),
        record(60, "agent_exited", "idle-agent", exit_code=-15),
    )
    assert await story.rows(
        "select lane, kind, born_at, exited_at, exit_evidence, signal, pid from participants order by lane"
    ) == [
        (1, "runner", at(0), None, None, None, None),
        (2, "watcher", at(-100), at(60), "announced", "SIGTERM", 4),
    ]


async def test_a_gap_is_one_row_from_its_opening_to_its_end(story):
    await story.tell(gap(0, None))
    assert await story.rows("select source, started_at, ended_at from gaps") == [("kafka", at(0), None)]
    await story.tell(gap(0, 9))
    assert await story.rows("select source, started_at, ended_at from gaps") == [("kafka", at(0), at(9))]


async def test_another_system_needs_only_another_profile(story):
    examples = Path(__file__).parents[2] / "examples"
    await story.import_(examples / "orders.jsonl", profile=load_profile(str(examples / "orders.toml")))
    assert await story.rows(
        "select episode_id, workflow, namespace, status, message_count from episodes order by 1"
    ) == [
        ("1001", "order", "eu", "completed", 3),
        ("1002", "order", "eu", "failed", 2),
        ("1003", "order", "us", "stale", 2),
    ]
    assert await story.open_alerts() == {
        ("unconsumed", "payment.taken", "warehouse", 1),
        ("run_failed", None, None, 0),
        ("run_stalled", None, None, 0),
    }


async def test_a_body_with_no_stamp_recurs_in_a_reused_id_whichever_source_brings_it(story):
    ready = {"msg_type": "ready", "namespace": "alpha", "run_id": "7"}
    await story.tell(message(0, "run_imminent"), event(1, ready, "stomp"))
    await story.tell(message(DAY, "run_imminent"), event(DAY + 1, ready))
    await story.tell(event(DAY + 1, ready, "http"), event(1, ready, "http"))
    assert await story.column(PLACES) == ["flow-me-1"] * 2 + ["flow-me-1~2"] * 2


async def test_naming_another_executions_run_does_not_take_it_away(story):
    await story.tell(
        message(0, "run_imminent"), message(1, "run_imminent", execution_id="flow-me-2", run_id="8")
    )
    await story.tell(message(2, "note", execution_id="flow-me-2"), of_run(3))
    assert await story.column(PLACES) == ["flow-me-1", "flow-me-2", "flow-me-2", "flow-me-1"]


async def test_a_run_number_that_another_namespace_uses_much_later_still_places_by_itself(story):
    await story.tell(message(0, "note"), of_run(1, namespace=None))
    await story.tell(
        message(9 * DAY, "note", namespace="beta", execution_id="b-2"), of_run(9 * DAY + 1, namespace=None)
    )
    assert await story.column(PLACES) == ["flow-me-1", "flow-me-1", "b-2", "b-2"]


async def test_a_stamp_from_the_future_gives_way_to_the_time_of_receipt(story):
    await story.tell(
        *(event(0, {"timestamp": at(time).isoformat()}, broker_at=None) for time in (5 * 3600, -DAY))
    )
    assert await story.column("select sent_at from messages order by position") == [at(0), at(-DAY)]
