"""PanDA and the monitor delete old rows. What was recorded stays."""

import pytest

from tests.support.archives import archive
from tests.support.story import snapshot, watermark

PARTITIONED_FILES = """
alter table filestable4 rename to files_of_august;
create table filestable4 (like files_of_august) partition by range (row_id);
alter table filestable4 attach partition files_of_august default
"""
FORGETTING = {
    "a partition of files": "alter table filestable4 detach partition files_of_august",
    "the outputs alone": "delete from filestable4 where type = 'output'",
    "the table of files": "drop table filestable4",
    "the jobs": "delete from jobsarchived4",
    "columns of jobs and tasks": "alter table jobsarchived4 drop computingsite; alter table jedi_tasks drop site",
    "subscribers": "delete from swf_subscribers",
    "messages and run state": "delete from swf_workflow_messages; delete from swf_run_state",
    "columns of the monitor": "alter table swf_systemagent drop hostname; "
    "alter table swf_workflow_executions drop parameter_values; alter table swf_stf_files drop metadata",
}


async def told(story):
    return await snapshot(story.pool, without=["position", "links", "evidence"])


@pytest.mark.parametrize("statement", FORGETTING.values(), ids=FORGETTING)
async def test_a_source_that_forgets_erases_nothing(story, audited, backfill, statement):
    await audited.execute(PARTITIONED_FILES)
    await backfill()
    before = await told(story)
    assert await story.column("select cardinality(inputs) + cardinality(outputs) from jobs") == [2] * 30

    await audited.execute(statement)
    await backfill()
    assert await told(story) == before


async def test_what_was_forgotten_survives_a_restart_a_rebuild_and_an_archive(
    story, audited, polling, tmp_path
):
    await story.begin()
    await polling()(2)
    query = """select job_id, inputs::text, outputs::text from jobs
               union all select participant_id, subscriptions::text, hostname from participants order by 1, 2"""
    before = await story.rows(query)
    await audited.execute("delete from filestable4; delete from swf_subscribers")
    assert await polling()(2) >= 30
    assert await polling()(2) == 0
    assert await story.rows(query) == before

    await story.projector.rebuild()
    assert await story.rows(query) == before
    await story.tell(watermark(10**9), watermark(10**9, "monitor"))
    assert await archive(story, tmp_path)
    await story.import_(*tmp_path.iterdir())
    assert await story.rows(query) == before
