from episoded.capture import archiving
from episoded.capture.clock import FOREVER
from tests.support.recordings import recording
from tests.support.story import snapshot


async def test_an_archive_takes_every_version_of_the_monitors_rows(story, theirs, backfill, tmp_path):
    await story.import_(recording("d"))
    await theirs.load("d")
    await backfill()
    await theirs.execute("update swf_workflow_executions set status = 'failed'")
    await backfill()
    assert await story.column("select status from episodes") == ["failed"]
    before = await snapshot(story.pool, ["position", "links"])

    await archiving.archive(
        story.pool, await archiving.older_than(story.pool, FOREVER), tmp_path, lambda *_: None
    )
    await story.projector.catch_up()
    assert await story.rows("table episodes") == await story.rows("table messages") == []

    await story.import_(*tmp_path.iterdir())
    assert await snapshot(story.pool, ["position", "links"]) == before
