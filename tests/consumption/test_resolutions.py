"""An alert says why it is no longer open, and a rebuild says the same."""

import pytest

from tests.support.marks import first
from tests.support.story import (
    gap,
    message,
    profile_with,
    receipt,
    record,
    recorded_earlier,
    snapshot,
    watermark,
)

PROFILE = profile_with('[[expect]]\nmessage = "job"\nconsumer = "worker"\nwithin = "10s"\nrequired = true')
WORKER = "worker-agent-me-2"
JOBS = [message(0, "job", name="a"), message(30, "job", name="b")]
LOSS = [*JOBS, watermark(50)]
HOLE = [
    message(0, "run_imminent"),
    *(message(number, "stf_gen", sequence=number) for number in (1, 4)),
    watermark(40),
]
STALL = [message(0, "run_imminent"), watermark(301)]
STARTED = [record(-1, "agent_started", WORKER, heartbeat_seconds=10), message(0, "run_imminent")]
SILENCE = [*STARTED, record(0.2, "agent_heartbeat", WORKER), watermark(40)]

CASES = {
    "consumed late": (
        [*LOSS, receipt(60, JOBS[0], WORKER), watermark(61), receipt(62, JOBS[1], WORKER)],
        ("unconsumed", "done", "all 2 messages were consumed after all"),
    ),
    "retried": (
        [JOBS[0], receipt(1, JOBS[0], WORKER, "failed"), watermark(2), receipt(3, JOBS[0], WORKER)],
        ("failed", "done", "the message was consumed after all"),
    ),
    "a gap": (
        [*LOSS, gap(1, 45)],
        (
            "unconsumed",
            "withdrawn",
            "all 2 messages were given the verdict unknown, and may still be lost (the kafka",
        ),
    ),
    "a gap, and later the rest is consumed": (
        [*LOSS, gap(1, 2), watermark(51), receipt(62, JOBS[1], WORKER)],
        ("unconsumed", "withdrawn", "1 of 2 messages was given the verdict unknown"),
    ),
    "a failure": (
        [JOBS[0], watermark(20), receipt(21, JOBS[0], WORKER, "failed", error="disk full")],
        ("unconsumed", "withdrawn", "the message was given the verdict failed instead"),
    ),
    "the hole is filled": (
        [*HOLE, message(41, "stf_gen", sequence=2), watermark(42), message(43, "stf_gen", sequence=3)],
        ("missing", "done", "every missing message was seen after all"),
    ),
    "the hole was in a gap": ([*HOLE, gap(2, 3)], ("missing", "withdrawn", "the hole is now unknown")),
    "the numbering restarts": (
        [*HOLE, message(41, "stf_gen", sequence=1)],
        ("missing", "withdrawn", "the hole is now unknown, so they may still be lost (different"),
    ),
    "a restarted numbering fills the hole": (
        [*HOLE, *(message(40 + number, "stf_gen", sequence=number) for number in (1, 2, 3))],
        ("missing", "withdrawn", "the count cannot be trusted"),
    ),
    "the end": ([*STALL, message(302, "end_run")], ("run_stalled", "done", "the run reached its end")),
    "more messages": (
        [*STALL, message(302, "start_run")],
        ("run_stalled", "withdrawn", "the run turned out to be alive"),
    ),
    "a hidden end": ([*STALL, gap(5, 50)], ("run_stalled", "withdrawn", "a gap in capture came to light")),
    "a heartbeat": (
        [*SILENCE, record(300, "agent_heartbeat", WORKER), message(300, "start_run")],
        ("agent_lost", "withdrawn", f"{WORKER} turned out to be alive"),
    ),
    "an earlier end": (
        [*STARTED, record(9, "agent_exited", WORKER, signal="SIGKILL"), watermark(10), message(5, "end_run")],
        ("agent_lost", "withdrawn", f"the run turned out to have ended before {WORKER} stopped"),
    ),
    "hidden heartbeats": (
        [*SILENCE, gap(1, 300), record(0.5, "agent_heartbeat", WORKER), message(300, "start_run")],
        ("agent_lost", "withdrawn", f"a gap in capture came to light, so {WORKER} may be alive"),
    ),
}


@pytest.mark.parametrize("with_rebuild", first(1, [False, True]))
@pytest.mark.parametrize(("events", "expected"), CASES.values(), ids=CASES)
async def test_a_resolution_says_what_happened(story, events, expected, with_rebuild):
    await story.begin(PROFILE)
    await story.tell(*recorded_earlier("worker-agent-me-1"))
    for event in [*events, watermark(305)]:
        await story.tell(event)

    kind, resolution, reason = expected
    ((*found, summary),) = await story.rows(
        "select state, resolution, left(resolution_reason, $2), summary from alerts where kind = $1",
        kind,
        len(reason),
    )
    assert found == ["resolved", resolution, reason]
    assert "was lost" not in summary
    if with_rebuild:
        live = await snapshot(story.pool)
        await story.projector.rebuild()
        assert await snapshot(story.pool) == live


async def test_an_alert_that_opens_again_is_judged_by_its_new_messages_alone(story):
    await story.begin(PROFILE)
    await story.tell(*recorded_earlier("worker-agent-me-1"))
    await story.tell(JOBS[0], watermark(20), gap(1, 2), watermark(21), JOBS[1], watermark(50))
    assert await story.rows("select state, resolution, resolution_reason from alerts") == [
        ("open", None, None)
    ]
    await story.tell(receipt(60, JOBS[1], WORKER), watermark(61))
    assert await story.column("select resolution from alerts") == ["done"]
    assert await story.column("select resolution from episoded_log.notices order by position") == [
        None, "withdrawn", None, "done",
    ]  # fmt: skip
