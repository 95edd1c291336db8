"""Imports of the testbed's real recordings."""

import gzip
import json
from datetime import datetime

from episoded.capture.files.recordings import write_frame
from episoded.daemon.operations.episode_events import events_of
from episoded.store.database import open_pool
from tests.support.recordings import ALL_ALERTS, ALL_COUNTS, COUNTS, frames, recording
from tests.support.story import Story, snapshot

CLEAN = gzip.decompress(recording("a").read_bytes())


async def test_every_recording_gives_its_episodes_alerts_and_times(story):
    await story.import_(*map(recording, COUNTS))

    assert dict(await story.rows("select episode_id, message_count from episodes")) == ALL_COUNTS
    assert dict(await story.rows("select episode_id, count(*) from messages group by 1")) == ALL_COUNTS
    alerts = await story.rows("select episode_id, kind, msg_type, consumer, message_count from alerts")
    assert set(alerts) == ALL_ALERTS
    assert await story.column("select run_id from episodes where status <> 'completed' order by 1") == [
        "100016",
        "100021",
    ]
    lost = "select payload ->> 'sequence' from verdicts join messages using (position) where verdict = 'unconsumed'"
    assert await story.column(lost + " order by sent_at") == ["5", "6", "7", "13", "14", "15", "16"]
    worst = await story.column(
        "select max(abs(extract(epoch from sent_at) - (headers ->> 'timestamp')::numeric / 1000)) "
        "from messages join events using (position)"
    )
    assert worst[0] < 1

    before = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == before


async def test_importing_again_adds_nothing(story):
    await story.import_(recording("d"))
    before = await story.rows("table events")
    assert await story.import_(recording("d")) == 0
    assert await story.rows("table events") == before


async def test_files_are_traced_to_their_parents(story):
    await story.import_(recording("b"))
    assert set(await story.rows("select kind, stage, count(*), count(parent) from files group by 1, 2")) == {
        ("stf", "sampled", 10, 0),
        ("tf", "sliced", 70, 70),
        ("slice", "queued", 746, 746),
    }
    assert await story.rows("select from files where parent not in (select filename from files)") == []


async def test_bare_messages_take_their_time_from_their_stamps(story):
    await story.import_("\n".join(frame["body"] for frame in frames("d")).encode())
    assert await story.rows("select message_count, open_alerts from episodes") == [(90, 2)]
    (latest,) = await story.column("select max(sent_at) from messages")
    assert abs(latest - datetime.fromisoformat(frames("d")[-1]["received_at"])).total_seconds() < 1


async def test_an_export_imports_to_the_same_episode(story, new_database):
    await story.import_(recording("d"))
    async with story.pool.acquire() as db:
        exported = b"".join([write_frame(event) async for event in events_of(db, *COUNTS["d"])])
    assert await story.import_(exported) == 0
    async with open_pool(new_database()) as other:
        await Story(other).import_(exported)
        assert await snapshot(other) == await snapshot(story.pool)


async def test_a_cut_off_line_is_named_in_rejects(story):
    await story.import_(CLEAN + CLEAN[:50])
    assert await story.column("select message_count from episodes") == [48]
    (reason,) = await story.column("select reason from rejects")
    assert reason.startswith("line 49 of ")


async def test_bare_lines_with_no_stamp_belong_to_the_time_around_them(story):
    bodies = "\n".join(frame["body"] for frame in frames("a"))
    await story.import_(bodies.encode(), bodies.replace("2026-12-25", "2026-12-26").encode())
    await story.import_("\n".join(frame["body"] for frame in frames("d")[3:]).encode())
    assert await story.column("select message_count from episodes order by episode_id") == [48, 48, 87]


async def test_frames_that_two_recorders_took_are_one_delivery(story):
    later = [frame | {"received_at": frame["received_at"][:19] + "Z"} for frame in frames("a")]
    await story.import_(CLEAN)
    assert await story.import_(json.dumps(later).encode()) == 0
