"""Archived episodes stay listed, and come back unchanged."""

import gzip
import json
from pathlib import Path

import pytest

from episoded.capture.profiles import LIVE, put_in_force
from episoded.consumption.alerts.operator_actions import Ack, as_event
from episoded.daemon.operations.archives import episodes as archiving
from episoded.daemon.operations.archives import files
from episoded.daemon.operations.archives.selection import older_than
from episoded.schemas.errors import InputError
from episoded.schemas.profile import Profile
from episoded.store import log
from episoded.store.database import open_pool
from episoded.store.events import Kind, note
from episoded.view.compare.comparison import compare
from episoded.view.find.search import find
from tests.support import orders
from tests.support.archives import archive, assert_rebuilt_equal, assert_same, outlasting
from tests.support.daemon import episoded
from tests.support.recordings import recording
from tests.support.story import Story, at, gap, message, profile_with, receipt, record, snapshot, watermark

PROFILE = profile_with('[[expect]]\nmessage = "job"\nconsumer = "worker"\nwithin = "10s"')
WORKER = "worker-agent-me-2"
# An episode that comes back is of the past, and has new places in the log.
INCIDENTAL = ["position", "live", "links"]
UNARCHIVED = "select episode_id from episodes where archived_at is null order by 1"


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


async def test_an_archive_comes_back_unchanged_here_or_in_another_store(story, new_database, tmp_path):
    await tell_two_uses_of_one_id(story)
    before = await snapshot(story.pool, INCIDENTAL)
    assert await story.column("select distinct verdict from verdicts order by 1") == [
        "consumed",
        "unconsumed",
        "unknown",
    ]

    listed = await outlasting(story)
    await archive(story, tmp_path)
    assert_same(await outlasting(story), listed)
    assert await story.rows("table consumptions") == await story.rows("table messages") == []
    assert await story.column("select count(*) from events where kind = 'message'") == [2]

    (file,) = tmp_path.iterdir()
    await story.import_(file)
    assert await snapshot(story.pool, INCIDENTAL) == before
    async with open_pool(new_database()) as other:
        await Story(other).import_(file)
        assert await snapshot(other, INCIDENTAL) == before


async def test_an_acknowledgement_stays_with_its_episode_when_the_id_is_used_again(story, tmp_path):
    async def lose_a_job(base):
        run = [message(base + time, kind) for time, kind in enumerate(["run_imminent", "job", "end_run"])]
        await story.tell(record(base, "agent_started", WORKER), *run, watermark(base + 1000))

    alerts = "select episode_id, acknowledged_by from alerts order by 1"
    await story.begin(PROFILE)
    await lose_a_job(0)
    (alert_id,) = await story.column("select alert_id from alerts")
    await story.tell(as_event(Ack(alert_id=alert_id, who="me", why="", message_count=1), at(1001)))
    await archive(story, tmp_path)

    await lose_a_job(5000)
    assert await story.rows(alerts) == [("flow-me-1", "me"), ("flow-me-1~2", None)]
    await assert_rebuilt_equal(story)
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
    assert await older_than(story.pool, at(500)) == []
    await archive(story, tmp_path)
    assert await story.column(UNARCHIVED) == ["flow-me-2"]


async def test_nothing_is_removed_unless_the_file_reads_back_equal(story, tmp_path, monkeypatch):
    await tell_two_uses_of_one_id(story)
    before = await story.rows("table events")
    write_frame = files.write_frame
    monkeypatch.setattr(files, "write_frame", lambda event: write_frame(event).replace(b"job", b"jab"))
    with pytest.raises(InputError, match="did not read back equal"):
        await archive(story, tmp_path)
    assert await story.rows("table events") == before
    assert list(tmp_path.iterdir()) == []


async def test_the_command_moves_only_old_episodes(story, database_url, tmp_path):
    await story.import_(recording("a"), recording("d"))
    before = await snapshot(story.pool, INCIDENTAL)
    arguments = ["archive", "--before", "2026-12-25T09:40Z", "-o", tmp_path / "old", "--format", "json"]
    (moved,) = json.loads(episoded(*arguments, url=database_url).stdout)
    assert await story.column("select run_id from episodes where archived_at is null") == ["100018"]
    episoded("import", moved["file"], url=database_url)
    assert await snapshot(story.pool, INCIDENTAL) == before


async def tell_orders(story, count=4, profile=orders.PROFILE):
    """o0 is never shipped, and o1 is billed late."""
    await story.begin(profile)
    late = [orders.step(100, "o1", "placed"), watermark(120), *orders.order(129, "o1")[1:]]
    rest = [each for number in range(2, count) for each in orders.order(200 + 5 * number, f"o{number}")]
    await story.tell(
        *orders.order(0, "o0", steps=2), watermark(90), *late, watermark(140), *rest, watermark(9000)
    )


async def test_an_archived_episode_is_found_and_compared_as_before(story, tmp_path):
    async def answers():
        async with story.pool.acquire() as db, db.transaction():
            found = [(await find(db, text)).rows for text in ("o0", *alert_ids)]
            return (
                [[row[:4] for row in rows] for rows in found],
                await compare(db, "o0"),
                await compare(db, "o2", "o1"),
            )

    await tell_orders(story)
    alert_ids = await story.column("select alert_id from alerts")
    before = await answers()
    assert (len(alert_ids), len(before[1].against)) == (3, 3)
    assert len(set((await archive(story, tmp_path, pack=True)).values())) == 1
    assert await answers() == before


async def test_late_messages_and_receipts_raise_no_alert_and_are_judged_once_the_file_is_back(
    story, tmp_path
):
    await story.begin(PROFILE)
    job = message(1, "job")
    run = [message(0, "run_imminent"), job, receipt(2, job, WORKER), message(3, "end_run")]
    await story.tell(record(-1, "agent_started", WORKER), *run, watermark(1000))
    await archive(story, tmp_path)
    late = [message(1100, "job"), message(1101, "stf_gen", execution_id=None, sequence=9)]
    records = [receipt(1102, job, "thief-agent"), receipt(1103, late[0], "thief-agent")]
    await story.tell(*late, *records, watermark(9000))

    state = "select status, integrity, message_count, late_message_count, open_alerts from episodes"
    assert await story.rows(state) == [("completed", "unverified", 3, 2, 0)]
    assert await story.rows("table alerts") == await story.rows("table verdicts") == []
    await assert_rebuilt_equal(story)
    await story.import_(*tmp_path.iterdir())
    assert await story.rows("select message_count, late_message_count from episodes") == [(5, 0)]
    assert ("unconsumed", "job", "worker", 1) in await story.open_alerts()


async def test_a_file_that_was_cut_short_leaves_the_summary_and_the_whole_one_can_be_archived_again(
    story, tmp_path
):
    await tell_orders(story)
    listed, resolved = (
        await outlasting(story),
        "select alert_id, resolved_at from alerts where state = 'resolved'",
    )
    was_resolved = await story.rows(resolved)
    file = (await archive(story, tmp_path, pack=True))["o0"]
    await story.import_(b"".join(gzip.decompress(file.read_bytes()).splitlines(keepends=True)[:-1]))
    assert await story.column(UNARCHIVED) == ["o0", "o1", "o2"]
    await story.import_(file)
    assert await story.rows(resolved) == was_resolved != []
    assert len(await archive(story, tmp_path)) == 4
    assert {view: len(rows) for view, rows in (await outlasting(story)).items()} == {
        view: len(rows) for view, rows in listed.items()
    }
    await assert_rebuilt_equal(story)


async def test_an_episode_that_changes_meanwhile_is_left_and_a_kill_loses_nothing(
    story, tmp_path, monkeypatch
):
    await tell_orders(story)
    before, plan_removal, summarize = await snapshot(story.pool), archiving.plan_removal, archiving.summarize

    async def killed(*arguments):
        await remove(*arguments)
        raise KeyError

    remove = archiving.remove
    monkeypatch.setattr(archiving, "remove", killed)
    with pytest.raises(KeyError):
        await archive(story, tmp_path)
    assert await snapshot(story.pool) == before
    monkeypatch.undo()

    async def delivered_again(*arguments):
        monkeypatch.setattr(archiving, "summarize", summarize)
        await story.tell(orders.step(210, "o2", "placed")._replace(source="stomp"))
        return await summarize(*arguments)

    async def not_yet_projected(*arguments):
        monkeypatch.setattr(archiving, "plan_removal", plan_removal)
        await log.append(story.pool, [orders.step(9001, "o3", "billed", suffix="-agent-2"), watermark(9900)])
        return await plan_removal(*arguments)

    monkeypatch.setattr(archiving, "summarize", delivered_again)
    monkeypatch.setattr(archiving, "plan_removal", not_yet_projected)
    monkeypatch.setattr(archiving, "in_groups", lambda left: [left] if len(left) > 1 else [])
    assert list(await archive(story, tmp_path)) == ["o0", "o1", "o3"]
    assert await story.column("select episode_id from messages order by 1") == ["o2", "o2", "o2", "o3"]
    await assert_rebuilt_equal(story)


async def test_masks_that_are_added_later_apply_to_summaries(story, tmp_path):
    await tell_orders(story, count=2)
    await archive(story, tmp_path)
    masked = Profile.model_validate(orders.PROFILE.stored() | {"mask": {"fields": ["order"]}})
    await put_in_force(story.pool, masked, LIVE, at(9001))
    await story.tell()
    await story.tell(orders.step(9002, "o0", "shipped"), watermark(9900))
    views = await snapshot(story.pool)
    assert await story.column("select late_message_count from episodes order by 1") == [0, 1]
    assert [row for rows in views.values() for (row,) in rows if "o0" in row] == []
    assert await story.column("select distinct body from events where kind in ('summary', 'remnant')") == [
        None
    ]


FORMAT_1 = Path(__file__).with_name("summary_1.json")


async def test_the_first_format_of_summaries_is_still_read(story):
    """Never edit the file. It has synthetic orders, as version 1 wrote them, and the rows that they then had."""
    stored = json.loads(FORMAT_1.read_text())
    await story.begin(orders.PROFILE)
    await story.tell(
        *(note("archive", Kind(kind), at(9001), **stored[kind]) for kind in ("remnant", "summary"))
    )
    await story.projector.rebuild()
    for view, rows in (await outlasting(story)).items():
        for (row,), expected in zip(rows, stored["views"][view], strict=True):
            assert json.loads(row).items() >= expected.items()


@pytest.mark.slow
async def test_a_backup_carries_the_summaries(story, database_url, new_database, tmp_path):
    await tell_orders(story)
    await archive(story, tmp_path, at(150))
    episoded("backup", tmp_path / "all.dump", url=database_url)
    episoded("restore", tmp_path / "all.dump", url=(other := new_database()))
    async with open_pool(other) as pool:
        await Story(pool).projector.rebuild()
        assert_same(await snapshot(pool), await snapshot(story.pool))
