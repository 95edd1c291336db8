"""Nothing that crosses the bus can stop the projector, and nothing is lost."""

import gzip
import json
import random

import pytest

from episoded.capture.parsing.payloads import DEEPEST, LARGEST_BODY
from episoded.store import log
from episoded.store.events import Kind
from tests.support.recordings import frames
from tests.support.story import at, event, message, profile_with, receipt, record, snapshot, watermark

HEAD = b'{"msg_type": "note", "execution_id": "flow-me-1", '
REPAIRED = {
    rb'"a": "x\u0000y"}': {"a": "x\ufffdy"},
    rb'"k\u0000": 1}': {"k\ufffd": 1},
    rb'"a": "\ud800"}': {"a": "\ufffd"},
    b'"a": NaN, "b": -Infinity}': {"a": "NaN", "b": "-Infinity"},
    b'"a": 1e999}': {"a": "1e999"},
    b'"a": 1e-200000}': {"a": 0},
    b'"a": 0.' + b"0" * 20000 + b"1}": {"a": 0},
    b'"a": ' + b"9" * 5000 + b"}": {"a": "9" * 5000},
    b'"a": "caf\xe9"}': {"a": "café"},
    rb'"a": "\\u0000"}': {"a": "\\u0000"},
}
UNREADABLE = {
    "tombstone": None,
    "empty": b"",
    "not JSON": bytes(range(2, 256)),
    "schema 16909060 is not known": bytes(range(256)),
    "gzipped": gzip.compress(b"{}"),
    "not an object": b"[1]",
    "nested more than": b'{"a":' * 10_000 + b"1" + b"}" * 10_000,
    "levels deep": b'{"a":' * (DEEPEST + 1) + b"1" + b"}" * (DEEPEST + 1),
    "the limit is 4 MiB": json.dumps({"a": "x" * LARGEST_BODY}).encode(),
}


async def test_a_body_that_jsonb_refuses_joins_its_episode_repaired(story):
    await story.tell(*(event(0, HEAD + rest) for rest in REPAIRED))
    stored = await story.rows(
        "select episode_id, payload - 'msg_type' - 'execution_id', body "
        "from messages join events using (position) order by position"
    )
    assert stored == [("flow-me-1", payload, HEAD + rest) for rest, payload in REPAIRED.items()]


async def test_an_unreadable_body_is_kept_as_a_reject_and_the_next_message_flows(story):
    await story.tell(*(event(0, body) for body in UNREADABLE.values()), message(1, "note"))
    kept = await story.rows("select reason, body from rejects join events using (position) order by position")
    for (expected, body), (reason, stored) in zip(UNREADABLE.items(), kept, strict=True):
        assert expected in reason
        assert stored == body
    assert await story.column("select message_count from episodes") == [1]


async def test_bodies_up_to_the_limits_are_projected(story):
    deep = b'{"a":' * DEEPEST + b"1" + b"}" * DEEPEST
    await story.tell(message(0, "note", text="x" * 900_000), event(1, deep))
    assert await story.column("select length(payload ->> 'text') from messages order by position") == [
        900_000,
        None,
    ]


async def test_ids_too_long_for_an_index_stay_apart(story):
    long = "".join(random.Random(1).choices("😀😁😂🤣😃😄😅😆😉😊", k=5000))
    names = ("sender", "namespace", "execution_id", "run_id", "message_id")
    await story.tell(*(message(0, long, **dict.fromkeys(names, long + end)) for end in "ab"))
    await story.tell(record(0, "task_submitted", long, task_id=long, **dict.fromkeys(names[1:4], long + "a")))
    assert await story.column("select message_count from episodes") == [1, 1]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"outcome": "eaten"}, "outcome"),
        ({"timestamp": "2026-03-02T12:00:00"}, "timestamp: Input should have timezone info"),
        ({"consumed_sha256": None}, "consumed_id or consumed_sha256 is required"),
    ],
)
async def test_a_malformed_record_is_a_reject_with_its_reason(story, fields, reason):
    await story.tell(
        record(0, "message_consumed", "a", **{"consumed_sha256": "0" * 64, "outcome": "handled"} | fields)
    )
    assert reason in (await story.column("select reason from rejects"))[0]
    assert await story.rows("table messages") == []


async def test_no_mangled_message_or_record_stops_the_projector(story):
    await story.begin(profile_with('[[expect]]\nmessage = "*"\nconsumer = "*"\nrequired = true'))
    rng = random.Random(7)
    sent = message(0, "stf_gen", filename="f")
    samples = [json.loads(frame["body"]) for frame in frames("b")[:20]] + [
        json.loads(sample.body)
        for sample in (
            receipt(
                1, sent, "data-agent", finished_at=at(2).isoformat(), error="e", receipt_id="r", body="{}"
            ),
            record(1, "message_sent", "data-agent", destination="/queue/q", body="{}", caused_by_id="m"),
            record(
                0, "agent_started", "data-agent", pid=1, kind="k", subscriptions=["t"], heartbeat_seconds=1
            ),
            record(
                2, "agent_heartbeat", "data-agent", connected=True, dropped_records=1, subscriptions=["t"]
            ),
            record(3, "agent_exited", "data-agent", exit_code=1, signal="9", reason="r"),
            record(3, "task_submitted", "data-agent", task_id=1, run_id="7", task_name="n", site="s"),
            event(0, {"specversion": "1.0", "id": "1", "source": "s", "type": "t", "time": "x", "data": {}}),
        )
        * 3
    ]
    odd = [
        None,
        True,
        -1,
        0,
        2**63,
        10**30,
        1e308,
        1e-320,
        float("nan"),
        "",
        "\0",
        "\ud800",
        "x" * 9000,
        [],
        [[]],
        {},
    ]
    odd += [
        "0001-01-01T00:00:00+14:00",
        "9999-12-31T23:59:59-12:00",
        "2199-12-31T23:59:59Z",
        "1" * 40,
        "²" * 12,
        ["\0"],
    ]
    events = []
    for number in range(3000):
        sample = dict(rng.choice(samples))
        sample |= {key: rng.choice(odd) for key in rng.sample(sorted(sample), rng.randint(1, 2))}
        body = bytearray(json.dumps(sample).encode())
        if number % 4 == 0:
            body[rng.randrange(len(body))] = rng.randrange(256)
        kind = rng.choice([Kind.GAP, Kind.ACK, Kind.ROW]) if number % 20 == 0 else Kind.MESSAGE
        events.append(event(number / 100, bytes(body))._replace(kind=kind))
    await story.tell(*events, watermark(10**6))

    assert (await story.projector.step()).position == await log.head(story.pool)
    views = await snapshot(story.pool)
    assert min(len(views["messages"]), len(views["rejects"])) > 300
