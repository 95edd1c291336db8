"""Archiving in a story."""

import json

from episoded.daemon.operations.archives.episodes import Archiver
from episoded.daemon.operations.archives.selection import older_than
from episoded.episodes.clock import FOREVER
from tests.support.story import snapshot


async def archive(story, folder, before=FOREVER, **options):
    """Returns the file of each execution that was archived."""
    executions = await older_than(story.pool, before)
    outcome = await Archiver(story.pool, story.projector, folder, **options).archive(executions)
    await story.projector.catch_up()
    return outcome.files


async def outlasting(story, without=()):
    """The rows that an archive must not change."""
    views = await snapshot(story.pool, ["archived_at", "archive_file", *without])
    return {
        name: views[name]
        for name in ("episodes", "accounts", "alerts", "incidents", "findings", "recurring_findings")
    }


def assert_same(found, expected):
    differences = {
        view: {"gained": sorted({*found[view]} - {*rows})[:3], "lost": sorted({*rows} - {*found[view]})[:3]}
        for view, rows in expected.items()
        if found[view] != rows
    }
    assert not differences, json.dumps(differences, indent=1)


async def assert_rebuilt_equal(story):
    live = await snapshot(story.pool)
    await story.projector.rebuild()
    assert_same(await snapshot(story.pool), live)
