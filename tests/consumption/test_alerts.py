"""When alerts open and resolve, and who is told."""

import io
import json
from itertools import groupby

import pytest

from episoded.capture.files.recordings import read_events, write_frame
from episoded.capture.live.watermarks import announce_sources
from episoded.capture.profiles import ALL_HISTORY, LIVE, put_in_force
from episoded.consumption.alerts.operator_actions import Ack, as_event
from episoded.store.events import Kind, note
from tests.support.recordings import ALL_ALERTS, COUNTS, live_events, recording
from tests.support.story import (
    START,
    at,
    gap,
    message,
    profile_with,
    receipt,
    record,
    recorded_earlier,
    snapshot,
    watermark,
)

EXPECTED = profile_with('[[expect]]\nmessage = "job"\nconsumer = "worker"\nwithin = "10s"\nrequired = true')
WORKER = "worker-agent-me-2"
LOST = {("agent_lost", None, "worker", 0)}
NOTICES = "select change from episoded_log.notices order by position"


async def play(story, played):
    """With a watermark every few seconds, and afterwards one for each deadline."""
    for _, together in groupby(played, key=lambda event: event.received_at.timestamp() // 4):
        first, *rest = together
        await story.tell(note("kafka", Kind.WATERMARK, first.received_at), first, *rest)
    while due_at := (await story.projector.step()).due_at:
        await story.tell(note("kafka", Kind.WATERMARK, due_at))


async def test_the_recordings_played_live_raise_only_their_own_alerts_at_any_moment(story):
    await story.begin()
    played = [event for letter in COUNTS for event in live_events(letter)]
    played.sort(key=lambda event: event.received_at)
    await play(story, played)

    ever = await story.rows("select episode_id, kind, msg_type, consumer, message_count from alerts")
    assert set(ever) == ALL_ALERTS
    assert await story.column(NOTICES) == ["opened"] * 4
    # Only the monitor could tell what became of prompt processing's files.
    undecided = "select episode_id, verdict from verdicts where verdict not in ('consumed', 'unconsumed')"
    assert await story.rows(undecided) == [("prompt_processing-operator-0004", "unknown")] * 5
    before = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == before


async def test_many_lost_messages_are_one_alert_and_one_notice(story):
    await story.begin(EXPECTED)
    await story.tell(*recorded_earlier(WORKER))
    await story.tell(*(message(number / 1000, "job") for number in range(6000)), watermark(12), watermark(20))
    assert await story.open_alerts() == {("unconsumed", "job", "worker", 6000)}
    assert await story.column(NOTICES) == ["opened"]


async def test_late_evidence_resolves_an_alert_that_stays_acknowledged_through_a_rebuild(story):
    await story.begin(EXPECTED)
    await story.tell(*recorded_earlier(WORKER))
    job = message(0, "job")
    await story.tell(job, watermark(11))
    (alert_id,) = await story.column("select alert_id from alerts")
    await story.tell(as_event(Ack(alert_id=alert_id, who="me", why="known", message_count=1), at(12)))
    await story.tell(receipt(20, job, WORKER))
    await story.tell(note("kafka", Kind.WATERMARK, (await story.projector.step()).due_at))
    await story.projector.rebuild()
    assert await story.rows("select alert_id, state, acknowledged_at from alerts") == [
        (alert_id, "resolved", at(12))
    ]
    assert await story.column(NOTICES) == ["opened", "resolved"]


async def test_an_acknowledgement_covers_only_the_count_at_that_time(story):
    await story.begin(EXPECTED)
    await story.tell(*recorded_earlier(WORKER))
    await story.tell(message(0, "job"), watermark(11))
    (alert_id,) = await story.column("select alert_id from alerts")
    await story.tell(as_event(Ack(alert_id=alert_id, who="me", why="known", message_count=1), at(12)))
    await story.tell(message(13, "job"), watermark(30))
    assert await story.rows("select message_count, acknowledged_at from alerts") == [(2, None)]


async def test_a_silent_run_goes_stale_and_is_corrected_by_its_end(story):
    await story.begin()
    await story.tell(message(0, "run_imminent"), watermark(301))
    assert await story.rows("select status, open_alerts from episodes") == [("stale", 1)]
    await story.tell(message(400, "end_run"), watermark(411))
    assert await story.rows("select status, open_alerts from episodes") == [("completed", 0)]
    assert await story.rows("select kind, state from alerts") == [("run_stalled", "resolved")]


async def test_a_run_whose_end_may_have_fallen_in_a_gap_is_not_accused(story):
    await story.begin()
    await story.tell(message(0, "run_imminent"), gap(5, 50), watermark(400))
    assert await story.rows("select status, open_alerts from episodes") == [("stale", 0)]


@pytest.mark.parametrize(
    ("reports", "alerts", "evidence"),
    [
        ([(5, "agent_exited", {"signal": "SIGKILL"})], LOST, "announced"),
        ([(5, "agent_exited", {"signal": 9})], LOST, "announced"),
        ([(5, "agent_exited", {"exit_code": 1})], LOST, "announced"),
        ([(5, "agent_exited", {"exit_code": 0})], set(), "announced"),
        ([(5, "agent_exited", {"signal": "TERM"})], set(), "announced"),
        ([(5, "agent_heartbeat", {})], LOST, "inferred"),
        (
            [(5, "agent_heartbeat", {"connected": False}), (5.1, "agent_exited", {"exit_code": 0})],
            set(),
            "announced",
        ),
        ([(time, "agent_heartbeat", {"connected": False}) for time in (-0.5, 99)], LOST, None),
        ([(30, "agent_heartbeat", {}), (55, "agent_heartbeat", {})], set(), "inferred"),
        ([(30, "agent_heartbeat", {}), (61, "agent_exited", {"signal": "SIGKILL"})], set(), "announced"),
        (
            [(5, "agent_heartbeat", {"connected": False}), (99, "agent_heartbeat", {"connected": False})],
            LOST,
            None,
        ),
        (
            [(5, "agent_heartbeat", {"connected": False}), (99, "agent_heartbeat", {"connected": True})],
            set(),
            None,
        ),
    ],
)
async def test_an_agent_is_lost_only_by_a_fault_while_the_episode_runs(story, reports, alerts, evidence):
    await story.begin()
    await story.tell(record(-1, "agent_started", WORKER, heartbeat_seconds=10), message(0, "run_imminent"))
    await story.tell(*(record(time, what, WORKER, **fields) for time, what, fields in reports))
    await story.tell(message(60, "end_run"), watermark(100))
    assert await story.open_alerts() == alerts
    assert await story.column("select exit_evidence from participants where kind = 'worker'") == [evidence]


async def test_heartbeats_missed_in_a_gap_prove_nothing_and_a_return_resolves_the_alert(story):
    await story.begin()
    await story.tell(record(-1, "agent_started", WORKER, heartbeat_seconds=10), message(0, "run_imminent"))
    await story.tell(gap(1, 100), watermark(125))
    assert await story.open_alerts() == set()
    await story.tell(watermark(130))
    assert await story.open_alerts() == LOST
    await story.tell(record(140, "agent_heartbeat", WORKER), watermark(141))
    assert await story.rows("select state from alerts") == [("resolved",)]


async def test_an_import_ignores_live_watermarks_and_notifies_nobody(story):
    await story.begin()
    first, *rest = read_events(io.BytesIO(recording("a").read_bytes()), "import", START)
    await story.tell(first, *rest[:10], watermark(10**8))
    assert await story.rows("select status, open_alerts from episodes") == [("running", 0)]
    await story.import_(recording("a"), recording("d"))
    assert len(await story.open_alerts()) == 2
    assert await story.column(NOTICES) == []


async def test_agents_still_alive_where_a_file_ends_are_not_lost(story):
    told = [
        record(-1, "agent_started", WORKER, heartbeat_seconds=10),
        message(0, "run_imminent"),
        message(5, "end_run"),
    ]
    await story.import_(
        b"".join(map(write_frame, told)), json.dumps({"timestamp": at(9000).isoformat()}).encode()
    )
    assert await story.open_alerts() == set()


async def test_an_episode_keeps_its_profile_until_a_rebuild_applies_another(story):
    await story.begin(profile_with(""))
    await story.tell(*recorded_earlier(WORKER), message(0, "job"))
    await put_in_force(story.pool, EXPECTED, LIVE, at(1))
    await story.tell(
        message(2, "job"), message(3, "job", execution_id="flow-me-2", run_id="8"), watermark(60)
    )
    counts = "select episode_id, message_count from alerts order by 1"
    assert await story.rows(counts) == [("flow-me-2", 1)]
    await put_in_force(story.pool, EXPECTED, ALL_HISTORY, at(61))
    for _ in range(2):
        await story.projector.rebuild()
        await story.projector.catch_up()
        assert await story.rows(counts) == [("flow-me-1", 2), ("flow-me-2", 1)]
    assert await story.column(NOTICES) == ["opened"]


async def test_a_daemon_that_starts_in_the_middle_of_a_backlog_raises_nothing(story):
    await story.begin()
    events = live_events("g")
    joined = [number for number, event in enumerate(events) if b'"stf_gen"' in event.body][270]
    await play(story, events[joined:])
    assert await story.rows("table alerts") == []


async def test_the_gap_of_a_source_that_was_removed_ends(story):
    await story.begin(EXPECTED, ["kafka", "stomp"])
    await story.tell(*recorded_earlier(WORKER))
    await story.tell(gap(-50, None, "stomp"))
    await announce_sources(story.pool, ["kafka"], at(-1))
    await story.tell(message(0, "job"), watermark(60), gap(-50, 70, "stomp"), watermark(71))
    assert await story.open_alerts() == {("unconsumed", "job", "worker", 1)}


async def test_a_live_gap_casts_no_doubt_on_an_import(story):
    await story.tell(gap(0, None))
    await story.import_(recording("d"), recording("d2"))
    assert len(await story.open_alerts()) == 3


async def test_an_acknowledgement_does_not_cover_a_new_opening(story):
    await story.begin(EXPECTED)
    await story.tell(*recorded_earlier(WORKER))
    job = message(0, "job")
    await story.tell(job, watermark(11))
    (alert_id,) = await story.column("select alert_id from alerts")
    await story.tell(as_event(Ack(alert_id=alert_id, who="me", why="known", message_count=1), at(12)))
    await story.tell(receipt(20, job, WORKER), watermark(21), message(22, "job"), watermark(60))
    assert await story.rows("select state, message_count, acknowledged_at from alerts") == [("open", 1, None)]


async def test_a_command_alone_is_no_stalled_run(story):
    await story.begin()
    await story.tell(message(0, "stop", sender=None, run_id=None), watermark(400))
    assert await story.rows("select status, open_alerts from episodes") == [("stale", 0)]


async def test_a_crash_long_into_a_pause_is_a_loss(story):
    await story.begin()
    await story.tell(record(-1, "agent_started", WORKER), message(0, "pause_run"))
    await story.tell(record(900, "agent_exited", WORKER, signal="SIGKILL"), watermark(901))
    assert await story.open_alerts() == LOST


async def test_an_alert_resolves_at_the_first_watermark_after_its_evidence_wherever_a_batch_ends(story):
    await story.begin(profile_with('[[expect]]\nmessage = "task"\nconsumer = "worker"\nrequired = true'))
    await story.tell(*recorded_earlier(WORKER))
    task = message(1, "task")
    await story.tell(task, watermark(40))
    await story.tell(receipt(41, task, "worker-agent-me-1"))
    await story.tell(watermark(42), watermark(43))
    assert await story.column("select resolved_at from alerts") == [at(42)]
