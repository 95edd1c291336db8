"""The verdict table, row by row, and the deadlines behind it."""

import json

import pytest

from tests.support.story import at, gap, message, profile_with, receipt, record, watermark

FOLLOWED = """
[[expect]]
message = "job"
consumer = "worker"
within = "10s"
required = true
may_act = ["audit"]
followed_by = { message = "done", match = { job = "name" } }
"""
PLAIN = '[[expect]]\nmessage = "job"\nconsumer = "worker"\nwithin = "10s"\n'
WORKER = "worker-agent-me-2"
JOB = message(0, "job", name="j1")
STARTED = record(-5, "agent_started", WORKER)


def done(seconds, job="j1", sender=WORKER, **fields):
    return message(seconds, "done", sender, **{"job": job, "execution_id": None} | fields)


async def verdicts(story):
    return await story.column(
        "select verdict from verdicts join messages using (position) order by sent_at, 1"
    )


CASES = {
    "a follow-up in time": (FOLLOWED, [done(9)], ["consumed"]),
    "a follow-up that arrives first": (FOLLOWED, [done(1)._replace(received_at=at(-20))], ["consumed"]),
    "a follow-up that was sent first": (FOLLOWED, [done(-20)], ["unconsumed"]),
    "a follow-up in no episode": (FOLLOWED, [done(9, run_id=None)], ["consumed"]),
    "a follow-up after the deadline": (FOLLOWED, [done(11)], ["late"]),
    "a follow-up to another message": (FOLLOWED, [done(1, "j2")], ["unconsumed"]),
    "a follow-up from another kind": (FOLLOWED, [done(1, sender="other-agent")], ["unconsumed"]),
    "a follow-up in another episode": (
        FOLLOWED,
        [done(1, execution_id="flow-me-2", run_id="8")],
        ["unconsumed"],
    ),
    "handled in time": (FOLLOWED, [receipt(1, JOB, WORKER)], ["consumed"]),
    "handled after the deadline": (FOLLOWED, [receipt(11, JOB, WORKER)], ["late"]),
    "handled in another namespace": (FOLLOWED, [receipt(1, JOB, WORKER, namespace="beta")], ["unconsumed"]),
    "received where a follow-up is declared": (
        FOLLOWED,
        [receipt(1, JOB, WORKER, "received")],
        ["unconsumed"],
    ),
    "received where none is": (PLAIN, [receipt(1, JOB, WORKER, "received")], ["consumed"]),
    "failed": (FOLLOWED, [receipt(1, JOB, WORKER, "failed")], ["failed"]),
    "failed, yet followed up": (FOLLOWED, [receipt(1, JOB, WORKER, "failed"), done(2)], ["consumed"]),
    "received, then updated to failed": (
        PLAIN,
        [
            receipt(1, JOB, WORKER, "received", receipt_id="r"),
            receipt(2, JOB, WORKER, "failed", receipt_id="r"),
        ],
        ["failed"],
    ),
    "blind in the window": (FOLLOWED, [gap(3, 4)], ["unknown"]),
    "blind at another time": (FOLLOWED, [gap(-9, -1), gap(11, 15)], ["unconsumed"]),
    "blind, but healed": (FOLLOWED, [gap(3, 4), gap(3, 4, healed=True)], ["unconsumed"]),
    "a consumer that records nothing": (PLAIN, [message(1, "hello", WORKER)], ["unknown"]),
    "a consumer that records": (PLAIN, [STARTED], ["unconsumed"]),
    "a consumer that dropped records": (
        PLAIN,
        [STARTED, record(30, "agent_heartbeat", WORKER, dropped_records=2)],
        ["unknown"],
    ),
    "a consumer that dropped records long before": (
        PLAIN,
        [STARTED, *(record(time, "agent_heartbeat", WORKER, dropped_records=2) for time in (-1, 30))],
        ["unconsumed"],
    ),
    "a consumer that declares its kind": (
        PLAIN,
        [record(-5, "agent_started", "bob", kind="worker"), receipt(1, JOB, "bob")],
        ["consumed"],
    ),
    "an optional consumer that takes no part": (PLAIN, [], []),
    "an optional consumer that listens from another namespace": (
        PLAIN,
        [receipt(1, JOB, WORKER, "received", namespace="beta")],
        [],
    ),
    "a required consumer that was never seen": (PLAIN + "required = true", [], ["unknown"]),
    "a required consumer that records, and has left": (
        PLAIN + "required = true",
        [record(-900, "agent_started", WORKER), record(-800, "agent_exited", WORKER, exit_code=0)],
        ["unconsumed"],
    ),
    "history that is older than its recorder": (
        PLAIN + "required = true",
        [record(2, "agent_started", WORKER, heartbeat_seconds=60)],
        ["unknown"],
    ),
    "another workflow": (FOLLOWED + 'workflows = ["other"]', [], []),
    "another destination": (FOLLOWED + 'destination = "/topic/other"', [], []),
    "the destination with no prefix": (FOLLOWED + 'destination = "main"', [], ["unconsumed"]),
    "a stranger acts": (FOLLOWED, [done(1), receipt(1, JOB, "spy-agent")], ["consumed", "unexpected"]),
    "a stranger only listens": (FOLLOWED, [done(1), receipt(1, JOB, "spy-agent", "received")], ["consumed"]),
    "an allowed agent acts": (FOLLOWED, [done(1), receipt(1, JOB, "audit-agent")], ["consumed"]),
    "anyone will do": (
        '[[expect]]\nmessage = "*"\nconsumer = "*"',
        [receipt(1, JOB, "spy-agent")],
        ["consumed"],
    ),
    "nobody but its sender is there": ('[[expect]]\nmessage = "*"\nconsumer = "*"', [], ["unknown"]),
    "nobody but its sender, which records": (
        '[[expect]]\nmessage = "*"\nconsumer = "*"',
        [record(-5, "agent_started", "runner-agent-me-1")],
        ["unconsumed"],
    ),
    "a type with no expectation": ("", [receipt(1, JOB, "spy-agent")], []),
}


@pytest.mark.parametrize("case", CASES)
async def test_the_evidence_gives_the_verdict(story, case):
    profile, evidence, expected = CASES[case]
    await story.begin(profile_with(profile))
    await story.tell(JOB, watermark(60))
    for event in evidence:
        await story.tell(event)
    await story.tell(watermark(61))
    assert await verdicts(story) == expected
    assert {alert[0] for alert in await story.open_alerts()} == set(expected) & {
        "unconsumed",
        "failed",
        "unexpected",
    }


async def test_a_verdict_is_pending_until_the_deadline_has_passed_on_every_source(story):
    await story.begin(profile_with(FOLLOWED), ["kafka", "stomp"])
    await story.tell(JOB, watermark(100), watermark(9, "stomp"))
    assert await verdicts(story) == ["pending"]
    assert (await story.projector.step()).due_at == at(10)
    await story.tell(watermark(10, "stomp"))
    assert await verdicts(story) == ["unconsumed"]


async def test_null_never_matches(story):
    await story.begin(profile_with(FOLLOWED))
    await story.tell(message(0, "job"), done(1, None), watermark(60))
    assert await story.rows("select verdict, reason from verdicts") == [
        ("unknown", f"{WORKER} records nothing, and it lacks a field that ties a follow-up to it")
    ]


async def test_a_backlog_stretches_deadlines_until_progress_stops(story):
    await story.begin(profile_with(FOLLOWED))
    await story.tell(*(message(number / 10, "job", name=f"j{number}") for number in range(5)))
    for number in range(3):
        await story.tell(done(8 * (number + 1), f"j{number}"), watermark(8 * (number + 1) + 7))
    assert await verdicts(story) == ["consumed"] * 3 + ["pending"] * 2
    assert (await story.projector.step()).due_at == at(34)
    await story.tell(watermark(34))
    assert await verdicts(story) == ["consumed"] * 3 + ["unconsumed"] * 2


async def test_progress_counts_across_episodes_but_only_on_earlier_messages(story):
    await story.begin(profile_with(FOLLOWED))
    other = {"execution_id": "flow-me-2", "run_id": "8"}
    await story.tell(JOB, message(1, "job", name="j2", **other), message(2, "job", name="j3"))
    await story.tell(done(9, "j2", **other), done(18, "j3"), watermark(18))
    assert await verdicts(story) == ["unconsumed", "consumed", "consumed"]


async def test_a_success_after_either_of_two_equal_messages_settles_both(story):
    await story.begin(profile_with(PLAIN))
    twin = JOB._replace(key=b"twin", received_at=at(1))
    await story.tell(receipt(0.5, JOB, WORKER, "failed"), JOB, twin, watermark(60))
    in_order = "select verdict from verdicts order by message_id"
    assert await story.column(in_order) == ["failed", "unconsumed"]
    await story.tell(receipt(2, JOB, WORKER))
    assert await story.column(in_order) == ["consumed", "consumed"]


async def test_a_receipt_finds_its_message_by_its_id_or_by_any_bytes_seen(story):
    sent = message(0, "job", message_id="m1")
    relaid = sent._replace(
        source="stomp", key=b"relaid", body=json.dumps(json.loads(sent.body), indent=1).encode()
    )
    by_id = record(1, "message_consumed", "a", consumed_id="m1", outcome="handled")
    await story.tell(
        by_id, receipt(1, relaid, "b"), sent, message(0, "job", message_id="m1", namespace="beta")
    )
    await story.tell(relaid)
    assert await story.rows(
        "select consumer, namespace from consumptions join messages using (position) order by 1"
    ) == [("a", "alpha"), ("b", "alpha")]


async def test_a_receipt_for_a_message_that_we_never_saw_is_shown(story):
    await story.tell(record(1, "message_consumed", WORKER, consumed_id="lost", outcome="handled"))
    assert await story.rows("select message_id, episode_id, consumer from consumptions") == [
        ("lost", None, WORKER)
    ]


async def test_queue_traffic_is_seen_through_records_with_its_cause(story):
    body = json.dumps({"msg_type": "order", "run_id": "7"})
    sent = message(0, "job", message_id="m1")
    taken = {"destination": "/queue/q", "body": body, "receipt_id": "r"}
    await story.tell(sent, record(2, "message_consumed", "clerk", outcome="received", **taken))
    await story.tell(
        record(2, "message_consumed", "clerk", outcome="handled", finished_at=at(3).isoformat(), **taken),
        record(1, "message_sent", WORKER, destination="/queue/q", body=body, caused_by_id="m1"),
    )
    assert await story.rows(
        "select episode_id, sender, destination, sent_at, caused_by from messages where msg_type = 'order'"
    ) == [("flow-me-1", WORKER, "/queue/q", at(1), "m1")]
    assert await story.rows("select participant_id, started_at, ended_at from spans") == [
        ("clerk", at(2), at(3))
    ]


async def test_a_follow_up_is_an_inferred_consumption_and_names_its_cause(story):
    await story.begin(profile_with(FOLLOWED))
    await story.tell(message(0, "job", name="j1", message_id="m1"), done(2), done(4))
    assert await story.rows("select consumer, consumed_at, finished_at, evidence from consumptions") == [
        (WORKER, at(2), at(4), "inferred")
    ]
    assert await story.column("select caused_by from messages order by sent_at") == [None, "m1", "m1"]
    assert await story.column("select reason from verdicts") == [
        "inferred: a matching done was seen after 2.0 s"
    ]


async def test_a_follow_up_that_names_another_execution_with_this_run_counts(story):
    await story.begin(profile_with(FOLLOWED))
    other = message(-1, "run_imminent", execution_id="flow-me-2", run_id="8")
    await story.tell(other, JOB, done(1, execution_id="flow-me-2"), watermark(60))
    assert await verdicts(story) == ["consumed"]


async def test_a_restarted_agents_receipt_is_not_for_a_twin_of_long_ago(story):
    await story.begin(profile_with(PLAIN))
    twin = JOB._replace(key=b"twin", received_at=at(3600))
    await story.tell(
        JOB, receipt(1, JOB, WORKER), twin, receipt(3601, JOB, "worker-agent-me-3"), watermark(4000)
    )
    assert await verdicts(story) == ["consumed", "consumed"]


@pytest.mark.parametrize("shown_by", ["follow-ups", "receipts"])
async def test_progress_on_messages_that_we_never_saw_stretches_deadlines(story, shown_by):
    await story.begin(profile_with(FOLLOWED))
    await story.tell(JOB, watermark(25))
    for time in (8, 16):
        unseen = message(-time, "job", name=f"old{time}")
        await story.tell(
            done(time, f"old{time}") if shown_by == "follow-ups" else receipt(time, unseen, WORKER)
        )
    assert await verdicts(story) == ["pending"]
    await story.tell(watermark(26))
    assert await verdicts(story) == ["unconsumed"]
