"""Which agent's loss is charged to which episode. All traffic here is synthetic."""

import pytest

from episoded.capture.files.recordings import write_frame
from episoded.daemon.operations.episode_events import events_of
from episoded.store.database import open_pool
from tests.support.notifications import Client
from tests.support.story import Story, at, gap, message, profile_with, record, watermark

PROFILE = profile_with("""
[[expect]]
message = "job"
consumer = "worker"
within = "10s"
followed_by = { message = "done", match = { job = "name" } }
""")
ONE, TWO = "worker-agent-1", "worker-agent-2"
SECOND_RUN = {"execution_id": "flow-me-2", "run_id": "8"}
END = watermark(10_000)
both_brokers = pytest.mark.parametrize("classic", [False, True], ids=["artemis", "classic"])


def run(start=0, end=60, **named):
    return [message(start, "run_imminent", **named), message(end, "end_run", **named)]


def job(seconds, by=ONE, **named):
    sent = [message(seconds, "job", name=f"j{seconds}", **named)]
    return [*sent, message(seconds + 1, "done", by, job=f"j{seconds}", **named)] if by else sent


async def lost(story, *events):
    await story.begin(PROFILE)
    await story.tell(*sorted(events, key=lambda event: event.received_at), END)
    assert await story.rows("table rejects") == []
    return await open_losses(story)


async def open_losses(story):
    query = "select episode_id, summary from alerts where kind = 'agent_lost' and state = 'open' order by 1"
    return await story.rows(query)


@both_brokers
async def test_a_subscriber_that_leaves_in_a_run_is_lost_and_an_export_says_so(story, new_database, classic):
    worker = Client(ONE, classic=classic)
    expected = [("flow-me-1", f"{ONE} left the bus")]
    assert await lost(story, *run(), *job(5), *worker.joins(-5), *worker.leaves(20)) == expected
    lane = f"select born_at, exited_at, exit_evidence, subscriptions from participants where participant_id = '{ONE}'"
    assert await story.rows(lane) == [(at(-5), at(20), "observed", ["/topic/main"])]
    async with story.pool.acquire() as db:
        exported = b"".join([write_frame(event) async for event in events_of(db, "flow-me-1")])
    async with open_pool(new_database()) as pool:
        copy = Story(pool)
        await copy.import_(exported, profile=PROFILE)
        assert await open_losses(copy) == expected
        assert await copy.rows(lane) == await story.rows(lane)


@pytest.mark.parametrize("left_at", [61, 150], ids=["while the run drains", "between runs"])
async def test_a_subscriber_that_leaves_after_its_work_is_not_lost(story, left_at):
    worker = Client(ONE)
    runs = [*run(), message(65, "summary"), *run(200, 260, **SECOND_RUN)]
    assert await lost(story, *runs, *job(5), *worker.joins(-5), *worker.leaves(left_at)) == []


async def test_earlier_work_shows_which_namespace_a_subscriber_serves(story):
    worker, stranger = Client(ONE), Client("worker-agent-elsewhere")
    events = [*run(), *job(5), *run(200, 260, **SECOND_RUN), *worker.joins(-5), *worker.leaves(210)]
    found = await lost(story, *events, *stranger.joins(-5), *stranger.leaves(30))
    assert found == [("flow-me-2", f"{ONE} left the bus")]


@pytest.mark.parametrize("disconnects", [False, True])
async def test_a_subscriber_from_before_our_time_is_lost_only_when_its_connection_ends(story, disconnects):
    worker = Client(ONE)
    seen = worker.leaves(20) if disconnects else [worker.unsubscribes(20)]
    assert len(await lost(story, *run(), *job(5), *seen)) == disconnects


@pytest.mark.parametrize("announced", [False, True], ids=["killed", "shut down"])
async def test_a_restart_of_the_broker_loses_no_agent(story, announced):
    worker = Client(ONE)
    events = [*run(), *job(5), *worker.joins(-5), *worker.leaves(20) * announced, gap(17, 30, "stomp")]
    assert await lost(story, *events) == []
    assert await story.column("select exited_at from participants where participant_id = $1", ONE) == [None]


@pytest.mark.parametrize("missed_a_job", [False, True])
async def test_a_subscriber_that_comes_back_is_excused_unless_it_missed_a_message(story, missed_a_job):
    first, again = Client(ONE), Client(ONE)
    await lost(story, message(0, "run_imminent"), *job(5), *first.joins(-5), *first.leaves(20))
    assert len(await open_losses(story)) == 1
    await story.tell(*job(25, by=None) * missed_a_job, *again.joins(30), watermark(10_001))
    assert len(await open_losses(story)) == missed_a_job


@pytest.mark.parametrize(
    ("signal", "summaries"), [("SIGTERM", []), ("SIGKILL", [f"{ONE} was ended by SIGKILL"])]
)
async def test_an_agents_own_record_tells_a_planned_stop_from_a_crash(story, signal, summaries):
    worker = Client(ONE)
    records = [record(-5, "agent_started", ONE), record(21, "agent_exited", ONE, signal=signal)]
    found = await lost(story, *run(), *job(5), *worker.joins(-5), *worker.leaves(20), *records)
    assert [summary for _, summary in found] == summaries


async def test_an_agent_that_fell_silent_before_a_run_is_not_charged_to_it(story):
    assert await lost(story, record(-5, "agent_started", ONE, heartbeat_seconds=20), *run()) == []


@pytest.mark.parametrize("second_run_loses", [False, True])
async def test_a_replicas_death_concerns_the_runs_that_it_worked_on_or_that_lost_by_it(
    story, second_run_loses
):
    records = [record(-5, "agent_started", each) for each in (ONE, TWO)]
    records.append(record(20, "agent_exited", ONE, signal="SIGKILL"))
    second = [*run(**SECOND_RUN), *job(6, TWO, **SECOND_RUN), *job(19, None, **SECOND_RUN) * second_run_loses]
    found = await lost(story, *records, *run(), *job(5), *second)
    assert [episode for episode, _ in found] == ["flow-me-1", "flow-me-2"][: 1 + second_run_loses]


@pytest.mark.parametrize("ends", [False, True])
async def test_a_late_resend_pulls_in_no_agent_of_other_runs(story, ends):
    others = [
        record(-5, "agent_started", "old-agent-1"),
        record(600, "agent_exited", "old-agent-1", exit_code=1),
    ]
    others += [
        record(700, "agent_started", "new-agent-1"),
        record(800, "agent_exited", "new-agent-1", exit_code=1),
    ]
    [sent] = job(5, by=None)
    resent = sent._replace(key=b"again", received_at=at(1260), broker_at=at(1260))
    done = message(1261, "done", ONE, job="j5")
    assert await lost(story, *run()[: 1 + ends], sent, resent, done, *others) == []
    assert "new-agent-1" not in await story.column("select participant_id from participants")


@both_brokers
async def test_our_own_and_nameless_connections_are_no_agents(story, classic):
    clients = [Client(name, classic=classic) for name in ("episoded", "episoded-check-0123abcd", None, ONE)]
    await lost(story, *(event for each in clients for event in each.joins(0)))
    assert await story.column("select agent from episoded_state.agent_sessions") == [ONE]


async def test_a_malformed_notification_is_a_reject(story):
    await story.begin(PROFILE)
    whole = Client(ONE, classic=True).connects(0)
    await story.tell(whole._replace(body=b'{"ConnectionInfo": 7}'), whole._replace(key=b"other", origin=None))
    assert await story.column("select reason from rejects order by position") == [
        "a broker's notification that names no connection",
        "a broker's notification with no `listening_since` in its origin",
    ]


@pytest.mark.parametrize(
    ("besides", "shown"),
    [
        ([], True),
        (job(3, TWO), False),
        ([*job(3, TWO), *Client(TWO).joins(-5)], False),
        ([gap(22, 23, "stomp")], False),
    ],
    ids=["alone", "a replica that was never announced", "a replica", "a gap since"],
)
async def test_a_reason_says_that_nobody_was_subscribed_only_where_the_record_shows_it(story, besides, shown):
    worker = Client(ONE)
    events = [*run(), *job(5), *job(18, None), *job(40, None), *worker.joins(-5), *worker.leaves(20)]
    await lost(story, *events, *besides)
    *before_it_left, after = await story.column(
        "select reason from verdicts where verdict <> 'consumed' order by position"
    )
    assert "subscribed" not in before_it_left[0]
    assert after.startswith("no worker was subscribed since 2026-03-02 12:00:20 UTC; no matching") == shown


async def test_a_failed_send_is_recorded_and_is_no_message(story):
    body = job(7, None)[0].body.decode()
    fields = {"destination": "/queue/jobs", "body": body, "outcome": "failed", "error": "not connected"}
    await lost(story, *run(), record(7, "message_sent", "runner-agent-me-1", **fields))
    assert await story.column("select msg_type from messages order by sent_at") == ["run_imminent", "end_run"]
    assert await story.rows("select outcome, error from episoded_state.sends") == [
        ("failed", "not connected")
    ]
    async with story.pool.acquire() as db:
        assert sum([b"not connected" in event.body async for event in events_of(db, "flow-me-1")]) == 1


async def test_an_exit_waits_for_no_source_but_the_brokers(story):
    worker = Client(ONE)
    await story.begin(PROFILE, sources=("stomp", "monitor"))
    await story.tell(
        message(0, "run_imminent"), *worker.joins(1), *job(5), *worker.leaves(20), watermark(20.5, "stomp")
    )
    assert await open_losses(story) == []
    await story.tell(watermark(21, "stomp"))
    assert await open_losses(story) == [("flow-me-1", f"{ONE} left the bus")]


async def test_where_silence_completes_a_run_a_subscriber_may_leave_after_its_last_message(story):
    worker = Client(ONE)
    await story.begin(
        PROFILE.model_copy(update={"episodes": PROFILE.episodes.model_copy(update={"ends": {}})})
    )
    await story.tell(*worker.joins(1), *job(5), *worker.leaves(20), watermark(21), END)
    assert await story.rows("select kind, state from alerts") == [("agent_lost", "resolved")]
    await story.projector.rebuild()
    assert await story.rows("select kind, state from alerts") == [("agent_lost", "resolved")]
