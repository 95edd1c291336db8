"""Messages that look alike, ids that are used again, and envelopes with a wrong time."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from episoded.episodes.lifecycle import assignment
from episoded.episodes.lifecycle.ranges import (
    EpisodeRange,
    EpisodeRanges,
    Mention,
    execution_ranges,
    run_ranges,
)
from episoded.store.events import encode_headers
from tests.support.marks import first
from tests.support.story import (
    at,
    event,
    message,
    profile_with,
    record,
    recorded_earlier,
    snapshot,
    watermark,
)

DAY = 86400
COUNTS = "select episode_id, message_count from episodes order by 1"


def launch(seconds, execution):
    return [
        message(seconds + number, msg_type, execution_id=execution, message_id=number)
        for number, msg_type in enumerate(["run_imminent", "note"], start=1)
    ]


@pytest.mark.parametrize(("second", "episode"), [("flow-me-2", "flow-me-2"), ("flow-me-1", "flow-me-1~2")])
async def test_a_producer_that_numbers_from_one_at_each_launch_loses_no_message(story, second, episode):
    for each in (*launch(0, "flow-me-1"), *launch(30, second), *launch(30, second)):
        await story.tell(each)
    assert await story.rows(COUNTS) == [("flow-me-1", 2), (episode, 2)]
    live = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == live


async def test_a_receipt_for_an_id_that_was_used_again_names_the_latest_message(story):
    await story.begin(profile_with('[[expect]]\nmessage = "note"\nconsumer = "data"\nrequired = true'))
    taken = record(33, "message_consumed", "data-agent-1", consumed_id="2", outcome="handled")
    await story.tell(*recorded_earlier("data-agent-1"))
    await story.tell(*launch(0, "flow-me-1"), *launch(30, "flow-me-2"), taken, watermark(200))
    assert await story.rows("select episode_id, verdict from verdicts order by 1") == [
        ("flow-me-1", "unconsumed"),
        ("flow-me-2", "consumed"),
    ]


@pytest.mark.parametrize("header", ["type", "__TypeId__", "X-Event-Type"])
@pytest.mark.parametrize("together", [True, False])
async def test_equal_bodies_with_different_type_headers_are_two_messages(story, header, together):
    def sent(source, kind):
        headers = encode_headers([(header, kind), ("content-type", source)])
        return event(0, {"execution_id": "flow-me-1"}, source, destination=kind, headers=headers)

    events = [sent("kafka", "paid"), sent("stomp", "shipped"), sent("http", "shipped"), sent("stomp", "paid")]
    for batch in [events] if together else zip(events):
        await story.tell(*batch)
    assert await story.column("select destination from messages order by 1") == ["paid", "shipped"]


def from_kafka(created_at, stamp, **origin):
    body = {"execution_id": "flow-me-1"} | ({"timestamp": stamp.isoformat()} if stamp else {})
    origin = json.dumps({"partition": 0, "offset": 0} | origin, separators=(",", ":"))
    return event(0, body, broker_at=created_at, origin=origin)


IN_SECONDS = datetime.fromtimestamp(at(0).timestamp() / 1000, UTC)


@pytest.mark.parametrize(
    ("sent", "expected"),
    [
        (from_kafka(at(-1200), at(-2)), -2),
        (from_kafka(at(-3 * DAY), at(-2)), -2),
        (from_kafka(at(-3 * DAY), at(-3600)), -3600),
        (from_kafka(at(DAY), at(-2)), -2),
        (from_kafka(IN_SECONDS, at(-2)), -2),
        (from_kafka(IN_SECONDS, None), 0),
        (from_kafka(at(-DAY), None), -DAY),
        (from_kafka(at(-1), at(-5 * 3600)), -1),
        (from_kafka(at(-1), at(5 * 3600)), -1),
        (from_kafka(at(-1200), at(-2), log_append_time=True), -1200),
        (event(0, {"execution_id": "a", "timestamp": at(-2).isoformat()}, "stomp", broker_at=at(-DAY)), -2),
    ],
)
async def test_the_producers_create_time_is_not_taken_for_the_brokers_clock(story, sent, expected):
    await story.tell(sent)
    assert await story.column("select started_at from episodes") == [at(expected)]


def execution(number):
    name = f"flow-me-{number}"
    return [
        message(10 * number, "run_imminent", execution_id=name),
        message(10 * number + 1, "note", execution_id=None),
        message(10 * number + 2, "end_run", execution_id=name),
    ]


async def test_thousands_of_executions_with_one_run_number_cost_linear_work(story, monkeypatch):
    await story.tell(*(each for number in range(2500) for each in execution(number)))
    read = []
    monkeypatch.setattr(
        assignment,
        "run_ranges",
        lambda mentions, *rest: read.append(len(mentions)) or run_ranges(mentions, *rest),
    )
    await story.tell(*execution(2500))
    assert await story.rows("select message_count, count(*) from episodes group by 1") == [(3, 2501)]
    assert read == [4]


@pytest.mark.parametrize("seed", first(1, range(4)))
async def test_ranges_kept_from_batch_to_batch_equal_those_of_all_mentions(story, seed):
    chance, seconds, events = random.Random(seed), 0, []
    for number in range(70):
        seconds += chance.choice([0, 1, 60, 3600, 3600, DAY // 2, 2 * DAY if seed % 2 else 5])
        names = {
            "execution_id": chance.choice(
                [None, *(f"flow-me-{number // 3 - back}" for back in (0, 0, 0, 1))]
            ),
            "namespace": chance.choice(["alpha"] * 8 + ["beta", None]),
            "run_id": chance.choice("7777778"),
        }
        events.append(
            message(seconds, chance.choice(["run_imminent", "note", "note"]), number=number, **names)
        )
    events.sort(key=lambda each: each.received_at + timedelta(hours=chance.choice([0, 0, 0, 2, 30])))
    for each in events:
        await story.tell(each)
        mentions = [Mention(**row) for row in await story.pool.fetch("table execution_mentions")]
        whole = execution_ranges(mentions)
        whole += run_ranges(mentions, {"7", "8"}, EpisodeRanges(whole))
        assert {EpisodeRange(**row) for row in await story.pool.fetch("table episode_ranges")} == set(whole)
    for row in await story.pool.fetch("table messages"):
        names = row["execution_id"], row["namespace"], row["run_id"], row["sent_at"]
        assert row["episode_id"] == EpisodeRanges(whole).episode_of(*names)
