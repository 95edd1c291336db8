import pytest

from tests.support.archives import archive, assert_rebuilt_equal, assert_same, outlasting
from tests.support.month import retain
from tests.support.recordings import recording
from tests.support.story import snapshot, watermark


async def test_an_archive_takes_every_version_of_the_monitors_rows(story, theirs, backfill, tmp_path):
    await story.import_(recording("d"))
    await theirs.load("d")
    await backfill()
    await theirs.execute("update swf_workflow_executions set status = 'failed'")
    await backfill()
    assert await story.column("select status from episodes") == ["failed"]
    before = await snapshot(story.pool, ["position", "links"])

    listed = await outlasting(story)
    await archive(story, tmp_path)
    assert await story.rows("table files") == await story.rows("table messages") == []
    assert_same(await outlasting(story), listed)
    await assert_rebuilt_equal(story)

    await story.import_(*tmp_path.iterdir())
    assert await snapshot(story.pool, ["position", "links"]) == before


async def test_a_restarted_poller_leaves_an_archived_execution_alone(story, theirs, poll, polling, tmp_path):
    await theirs.load("d")
    await theirs.execute(
        "update swf_workflow_executions set start_time = '2020-01-01', end_time = '2020-01-02'"
    )
    assert await poll(2)
    await story.tell(watermark(10**9), watermark(10**9, "monitor"))
    await archive(story, tmp_path)
    await polling()(2)
    assert await story.rows("select distinct archived_at is not null, late_message_count from episodes") == [
        (True, 0)
    ]
    assert await story.rows("table files") == []


@pytest.mark.slow
async def test_retain_takes_old_heartbeats_and_log_lines_of_the_monitor(story, audited, poll, tmp_path):
    versions = "select count(*) from episoded_state.row_versions"
    await poll(2)
    for _ in range(3):
        await audited.execute(
            "update swf_systemagent set last_heartbeat = last_heartbeat + '1 s', updated_at = now(), "
            "status = 'OK', operational_state = 'READY'"
        )
        await poll()
    await story.tell(watermark(10**9), watermark(10**9, "monitor"))
    await archive(story, tmp_path)
    agents, before = await story.rows("table agents order by 1"), await story.pool.fetchval(versions)
    await retain(story, tmp_path, 10**9, days=1)
    assert await story.pool.fetchval(versions) == len(agents) < before
    assert await story.rows("table agents order by 1") == agents
    await assert_rebuilt_equal(story)
