"""Archived episodes leave the store whole, and come back unchanged."""

import json

import pytest

from episoded.consumption.alerts.operator_actions import Ack, as_event
from episoded.daemon.operations import archives as archiving
from episoded.schemas.errors import InputError
from episoded.store.database import open_pool
from tests.support.daemon import episoded
from tests.support.recordings import recording
from tests.support.story import Story, at, gap, message, profile_with, receipt, record, snapshot, watermark

PROFILE = profile_with('[[expect]]\nmessage = "job"\nconsumer = "worker"\nwithin = "10s"')
WORKER = "worker-agent-me-2"
# An episode that comes back is of the past, and has new places in the log.
INCIDENTAL = ["position", "live", "links"]
DAY = 86400


async def tell_two_uses_of_one_id(story):
    await story.begin(PROFILE)
    await story.tell(record(-1, "agent_started", WORKER), gap(41, 42))
    for base in (0, 1000):
        jobs = [message(base + time, "job") for time in (1, 20, 40)]
        await story.tell(message(base, "run_imminent"), *jobs, message(base + 60, "end_run"))
        await story.tell(
            jobs[0]._replace(source="stomp", key=bytes([base % 255] * 16)), receipt(base + 2, jobs[0], WORKER)
        )
    await story.tell(record(1100, "agent_exited", WORKER, exit_code=0), watermark(2000))


async def archive(story, before, folder):
    executions = await archiving.older_than(story.pool, at(before))
    await archiving.archive(story.pool, story.projector, executions, folder, lambda *_: None)
    await story.projector.catch_up()


async def test_an_archive_comes_back_unchanged_here_or_in_another_store(story, new_database, tmp_path):
    await tell_two_uses_of_one_id(story)
    before = await snapshot(story.pool, INCIDENTAL)
    assert await story.column("select distinct verdict from verdicts order by 1") == [
        "consumed",
        "unconsumed",
        "unknown",
    ]

    await archive(story, DAY, tmp_path)
    assert await story.rows("table episodes") == await story.rows("table messages") == []
    assert await story.rows("table consumptions") == []
    assert await story.column("select count(*) from events where kind = 'message'") == [2]

    (file,) = tmp_path.iterdir()
    await story.import_(file)
    assert await snapshot(story.pool, INCIDENTAL) == before
    async with open_pool(new_database()) as other:
        await Story(other).import_(file)
        assert await snapshot(other, INCIDENTAL) == before


async def test_an_acknowledgement_leaves_and_returns_with_its_episode(story, tmp_path):
    async def lose_a_job(base):
        run = [message(base + time, kind) for time, kind in enumerate(["run_imminent", "job", "end_run"])]
        await story.tell(record(base, "agent_started", WORKER), *run, watermark(base + 1000))

    alerts = "select episode_id, acknowledged_by from alerts order by 1"
    await story.begin(PROFILE)
    await lose_a_job(0)
    (alert_id,) = await story.column("select alert_id from alerts")
    await story.tell(as_event(Ack(alert_id=alert_id, who="me", why="", message_count=1), at(1001)))
    await archive(story, DAY, tmp_path)

    await lose_a_job(5000)
    assert await story.rows(alerts) == [("flow-me-1", None)]
    await story.import_(*tmp_path.iterdir())
    assert await story.rows(alerts) == [("flow-me-1", "me"), ("flow-me-1~2", None)]


async def test_only_one_archive_runs_at_a_time(pool):
    async with archiving.sole_archiver(pool):
        with pytest.raises(InputError, match="under way"):
            async with archiving.sole_archiver(pool):
                pass
    async with archiving.sole_archiver(pool):
        pass


async def test_an_episode_stays_while_it_runs_or_a_later_use_of_its_id_does(story, tmp_path):
    await tell_two_uses_of_one_id(story)
    await story.tell(message(1990, "run_imminent", execution_id="flow-me-2", run_id="8"))
    assert await archiving.older_than(story.pool, at(500)) == []
    await archive(story, DAY, tmp_path)
    assert await story.column("select episode_id from episodes") == ["flow-me-2"]


async def test_nothing_is_removed_unless_the_file_reads_back_equal(story, tmp_path, monkeypatch):
    await tell_two_uses_of_one_id(story)
    before = await story.rows("table events")
    write_frame = archiving.write_frame
    monkeypatch.setattr(archiving, "write_frame", lambda event: write_frame(event).replace(b"job", b"jab"))
    with pytest.raises(InputError, match="did not read back equal"):
        await archive(story, DAY, tmp_path)
    assert await story.rows("table events") == before
    assert list(tmp_path.iterdir()) == []


async def test_the_command_moves_only_old_episodes(story, database_url, tmp_path):
    await story.import_(recording("a"), recording("d"))
    before = await snapshot(story.pool, INCIDENTAL)
    arguments = ["archive", "--before", "2026-12-25T09:40Z", "-o", tmp_path / "old", "--format", "json"]
    (moved,) = json.loads(episoded(*arguments, url=database_url).stdout)
    assert await story.column("select run_id from episodes") == ["100018"]
    episoded("import", moved["file"], url=database_url)
    assert await snapshot(story.pool, INCIDENTAL) == before
