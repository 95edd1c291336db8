"""Under `retain` the log stays level, and every episode stays listed."""

import io
import json
from datetime import UTC, datetime, timedelta

import pytest

from episoded.capture.files.recordings import read_events
from episoded.consumption.archive.leftovers import forget_notices
from episoded.daemon.operations.archives.episodes import Archiver
from episoded.daemon.operations.archives.retention import archive_older
from episoded.daemon.operations.doctor import examine
from episoded.daemon.settings import Settings
from tests.support import month, orders
from tests.support.archives import assert_rebuilt_equal, assert_same, outlasting
from tests.support.daemon import episoded
from tests.support.month import DAY
from tests.support.recordings import recording
from tests.support.story import at, record, snapshot, watermark
from tests.support.waiting import until

LEVEL = "select kind, count(*) from events where kind not in ('summary', 'remnant') group by 1 order by 1"
BODIES = "select body from events where kind <> 'watermark'"


async def test_simulated_days_keep_the_log_level_and_change_no_row_that_remains(story, tmp_path):
    await story.begin(month.PROFILE)
    levels, captured = [], set()
    for number in range(4):
        await story.tell(*month.day(number, runs=2, jobs=3, ticks=12))
        captured.update(await story.column(BODIES))
        listed, before = await outlasting(story), await snapshot(story.pool, ["caused_by"])
        await month.retain(story, tmp_path, (number + 1) * DAY, days=1)
        assert_same(await outlasting(story), listed)
        for view, rows in (await snapshot(story.pool, ["caused_by"])).items():
            assert view in (*listed, "flows", "archived_stages", "archived_agents") or {*rows} <= {
                *before[view]
            }, view
        levels.append(await story.rows(LEVEL))

    assert levels[-1] == levels[-2]
    assert await story.rows("select count(*), count(archived_at), sum(open_alerts) from episodes") == [
        (8, 6, 4)
    ]
    filed = [
        each
        for file in tmp_path.iterdir()
        for each in read_events(io.BytesIO(file.read_bytes()), "import", None)
    ]
    assert captured <= {*await story.column(BODIES), *(each.body for each in filed)}
    await assert_rebuilt_equal(story)


@pytest.mark.slow
async def test_what_a_remaining_alert_rests_on_stays_and_the_files_can_be_imported(story, tmp_path):
    await story.begin(month.PROFILE)
    unanswered, late = (record(time, "ping", "prober-agent-me-1", number=-time) for time in (30_000, 60_000))
    more = [
        unanswered,
        late,
        watermark(60_020),
        record(60_030, "pong", month.WORKER, number=-60_000),
        watermark(60_031),
    ]
    events = [*more, *(each for number in range(3) for each in month.day(number, runs=2, jobs=3, ticks=24))]
    await story.tell(*orders.in_time(*events))
    listed, messages = (
        await outlasting(story),
        await story.column("select message_id from messages order by 1"),
    )
    await month.retain(story, tmp_path, 3 * DAY, days=1)
    assert_same(await outlasting(story), listed)
    assert await story.column(
        "select verdict from verdicts where verdict <> 'consumed' and episode_id is null order by 1"
    ) == ["late", "unconsumed"]
    await assert_rebuilt_equal(story)
    await story.import_(*tmp_path.iterdir())
    assert await story.column("select message_id from messages order by 1") == messages


async def test_an_import_is_retained_from_when_it_ended(story, tmp_path):
    async def archived_after(days):
        now = datetime.now(UTC) + timedelta(days=days)
        archiver = Archiver(story.pool, story.projector, tmp_path, now=lambda: now)
        return (await archive_older(archiver, timedelta(days=2))).executions

    await story.import_(recording("c2"))
    assert (await archived_after(1), await archived_after(3)) == (0, 1)


async def test_sent_notices_are_forgotten_unless_their_incident_is_open(story, tmp_path):
    await story.begin(orders.PROFILE)
    late = [orders.step(5000, "late", "placed"), watermark(5020), *orders.order(5029, "late")[1:]]
    await story.tell(*orders.order(0, "lost", steps=1), *late, watermark(9000))
    await story.pool.execute("""
        update episoded_log.notices set routed_at = '2026-01-01';
        insert into episoded_log.outbox (destination, route, alert_id, change, facts, held, sent_at)
        select 'd', episode_id, alert_id, 'opened', '{}', false, '2026-01-01' from alerts""")
    await forget_notices(story.pool, at(0))
    assert await story.column("select distinct route from episoded_log.outbox") == ["lost"]
    assert await story.rows("table episoded_log.notices") == []


async def test_doctor_tries_the_folder(database_url, tmp_path):
    (tmp_path / "file").touch()
    settings = Settings(database_url=database_url, retain="30d", archive_dir=tmp_path / "file" / "archive")
    [found] = [each for each in await examine(settings, notify=False) if each.check == "retain"]
    assert (found.result, f"cannot write to {settings.archive_dir}" in found.detail) == ("failed", True)


@pytest.mark.slow
async def test_two_daemons_archive_by_themselves_once_the_folder_can_be_written(
    story, database_url, serve, tmp_path
):
    def status():
        lines = json.loads(episoded("status", "--format", "json", url=database_url).stdout)
        return [(line["state"], line["healthy"]) for line in lines if line["item"] == "retain"]

    await story.begin(orders.PROFILE)
    await story.tell(
        *(each for number in range(5) for each in orders.order(number, f"o{number}")), watermark(900)
    )
    (folder := tmp_path / "archive").touch()
    for _ in range(2):
        serve(
            database_url,
            "--role",
            "projector",
            env={"EPISODED_RETAIN": "4s", "EPISODED_ARCHIVE_DIR": str(folder)},
        )
    await until(lambda: status() == [("failing", False)])
    assert await story.column("select count(*) from messages") == [15]

    folder.unlink()
    await until(lambda: status() == [("on", True)])
    assert await story.rows("select count(archived_at), count(distinct archive_file) from episodes") == [
        (5, 1)
    ]
    assert await story.rows("table messages") == []
    await assert_rebuilt_equal(story)
