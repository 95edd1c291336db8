"""The monitor's real rows, alone and beside the bus."""

from collections import Counter

import pytest

from episoded.capture.files.recordings import write_frame
from episoded.daemon.operations.episode_events import events_of
from episoded.store.database import open_pool
from tests.support.recordings import ALL_ALERTS, COUNTS, recording
from tests.support.story import Story, snapshot

LETTERS = ["a", "a2", "c2", "e", "f", "b", "d", "d2"]
RUN_B, RUN_D, RUN_D2, RUN_F = (f"stf_datataking-operator-{n:04d}" for n in (8, 9, 12, 7))
WITH_BUS = {episode: count for letter in LETTERS for episode, count in COUNTS[letter].items()}
ALERTS = {alert for alert in ALL_ALERTS if alert[0] != RUN_F}
OPEN = "select episode_id, kind, msg_type, consumer, message_count from alerts where state = 'open'"


async def same_whatever_the_order(pool):
    views = await snapshot(pool, without=["position", "links", "evidence"], skip=["alerts", "incidents"])
    return views | {"alerts": sorted(await Story(pool).rows(OPEN), key=str)}


async def test_the_rows_alone_give_each_episode_and_the_bus_then_adds_no_doubles(story, theirs, backfill):
    for letter in LETTERS:
        await theirs.load(letter)
        await backfill()

    # The monitor hears one topic, and missed the start of the stopped run.
    alone = WITH_BUS | {RUN_B: 93, RUN_F: 37}
    statuses = dict.fromkeys(WITH_BUS, "completed") | {RUN_F: "terminated", RUN_D2: "stale"}
    assert dict(await story.rows("select episode_id, message_count from episodes")) == alone
    assert dict(await story.rows("select episode_id, status from episodes")) == statuses
    assert set(await story.rows(OPEN)) == ALERTS
    inferred = "select participant_id from participants where exit_evidence = 'inferred'"
    assert await story.column(inferred) == ["fastmon-agent-operator-30"]
    silent = "select subscriptions, exit_evidence, pid > 0 from participants where participant_id = $1"
    assert await story.rows(silent, "stf_processing-agent-operator-3") == [
        (["/queue/processing_agent"], "observed", True)
    ]
    files = Counter(await story.column("select kind from files where episode_id = $1", RUN_B))
    assert files == {"stf": 10, "tf": 70, "slice": 746}
    prompt = "select verdict from verdicts where episode_id like 'prompt%'"
    assert await story.column(prompt) == ["consumed"] * 5

    await story.import_(*map(recording, LETTERS))

    assert dict(await story.rows("select episode_id, message_count from episodes")) == WITH_BUS
    assert dict(await story.rows("select episode_id, status from episodes")) == statuses
    assert set(await story.rows(OPEN)) == ALERTS
    assert Counter(await story.column("select kind from files where episode_id = $1", RUN_B)) == files
    assert await story.rows("table rejects") == []
    stuck = await story.rows("select episode_id, right(filename, 6) from stuck_files where kind <> 'slice'")
    assert sorted(stuck) == [(RUN_D, f"{n:02d}.stf") for n in (5, 6, 7, 13, 14, 15, 16)]


async def test_either_order_a_rebuild_and_an_export_give_the_same_rows(story, theirs, backfill, new_database):
    async with open_pool(new_database()) as other, open_pool(new_database()) as third:
        rows_first, copy = Story(other), Story(third)
        await story.import_(recording("d"), recording("f"))
        for letter in ("d", "f"):
            await theirs.load(letter)
            await backfill()
            await backfill(rows_first)
        await rows_first.import_(recording("d"), recording("f"))
        expected = await same_whatever_the_order(story.pool)
        assert await same_whatever_the_order(other) == expected
        assert await story.column("select state from alerts where kind = 'run_stalled'") == ["resolved"]

        await theirs.execute("drop schema public, doma_panda cascade")
        before = await snapshot(other)
        await rows_first.projector.rebuild()
        assert await snapshot(other) == before

        async with other.acquire() as db:
            frames = [write_frame(event) for name in (RUN_D, RUN_F) async for event in events_of(db, name)]
        await copy.import_(b"".join(frames))
        assert await same_whatever_the_order(third) == expected


async def test_an_id_that_a_reset_monitor_uses_again_is_another_episode(story, theirs, backfill):
    await theirs.load("d2")
    await backfill()
    await theirs.execute("""
        update swf_workflow_executions set start_time = start_time + '1 day', status = 'failed';
        update swf_workflow_messages set message_id = gen_random_uuid(), sent_at = sent_at + '1 day',
            message_content = message_content || '{"again": true}';
        delete from swf_fastmon_files; delete from swf_stf_files""")
    await backfill()

    assert await story.rows("select episode_id, status, message_count from episodes order by started_at") == [
        (RUN_D2, "stale", 29),
        (f"{RUN_D2}~2", "failed", 29),
    ]


@pytest.mark.parametrize("hours", [5, -3])
async def test_times_that_a_runner_posted_from_another_zone_are_put_right(story, theirs, backfill, hours):
    await theirs.load("c2")
    await theirs.execute(
        f"update swf_workflow_executions set start_time = start_time + '{hours} h', end_time = end_time + '{hours} h'"
    )
    await backfill()

    times = "select to_char(started_at, 'HH24:MI:SS'), to_char(ended_at, 'HH24:MI:SS') from episodes"
    assert await story.rows(times) == [("09:41:05", "09:41:34")]
