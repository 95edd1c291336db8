"""What the real recordings must give, from the bus alone and with the monitor's rows."""

import json

import pytest

from episoded.analysis.episodes.report import analyze_episode
from episoded.analysis.episodes.report_data import read_report_data
from episoded.analysis.findings import analysis_json
from episoded.daemon.operations.backfill import backfill
from episoded.daemon.settings import Settings
from episoded.daemon.wiring import Store
from tests.support.findings import NOW, assert_valid
from tests.support.recordings import COUNTS, recording
from tests.support.source_databases import source_database
from tests.support.story import snapshot

ABOVE_LOW = "select right(episode_id, 2), rule from findings where severity <> 'low' order by 1, id"
(D,) = COUNTS["d"]


@pytest.fixture
async def with_monitor(story, new_database):
    async with source_database(new_database(migrated=False)) as theirs:

        async def read(*letters):
            for letter in letters:
                await theirs.load(letter)
                await backfill(
                    Store(Settings(monitor_url=theirs.url), "", story.pool, story.projector, None), None, None
                )

        yield read


async def test_the_recordings_give_their_known_findings(story, with_monitor):
    letters = ["a", "a2", "c2", "d", "d2", "e"]
    await story.import_(*map(recording, letters))
    assert await story.rows(ABOVE_LOW) == [
        ("09", "unconsumed"),
        ("09", "unconsumed"),
        ("09", "completed-with-losses"),
        ("09", "fewer-follow-ups"),
        ("12", "run-never-ended"),
    ]

    await with_monitor(*letters)
    assert [row for row in await story.rows(ABOVE_LOW) if row[0] != "09"] == [
        ("01", "listens-where-nothing-is-sent"),
        ("12", "run-never-ended"),
    ]
    recurring = (
        "select subject, episode_count, out_of, latest_episode_id from recurring_findings where rule = $1"
    )
    assert await story.rows(recurring, "listens-where-nothing-is-sent") == [
        ("/queue/processing_agent", 2, 6, D)
    ]

    cascades = """
    select cause.links -> 'participants', cause.severity, effect.links -> 'files' from findings cause
    join findings effect on (effect.episode_id, effect.cascades_from) = (cause.episode_id, cause.id)
    where cause.episode_id = $1 and cause.cascades_from is null and effect.severity <> 'low'
    order by effect.id
    """
    assert await story.rows(cascades, D) == [
        (["fastmon-agent-operator-30"], "critical", [f"swf.100018.{n:06}.stf" for n in range(5, 8)]),
        (["data-agent-operator-28"], "critical", [f"swf.100018.{n:06}.stf" for n in range(13, 17)]),
        (["fastmon-agent-operator-30"], "critical", ["swf.100018.000004.stf"]),
    ]
    (hidden,) = await story.column("select title from findings where rule = 'completed-with-losses'")
    assert hidden.startswith("The status completed hides 3 stf_ready messages lost to fastmon and 4 stf_gen")

    for episode in await story.column("select episode_id from episodes"):
        report = analyze_episode(await read_report_data(story.pool, episode), NOW)
        assert_valid(json.loads(analysis_json(report)))
        kept = "select id, title, priority_score, evidence from findings where episode_id = $1 order by id"
        fresh = [(f.id, f.title, f.priority_score, f.evidence) for f in report.analysis.findings]
        assert await story.rows(kept, episode) == fresh

    before = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == before


async def test_healthy_runs_with_a_backlog_or_a_second_end_have_nothing_above_low(story):
    await story.import_(recording("b"), recording("g"))
    assert await story.rows(ABOVE_LOW) == []
    assert await story.column("select title from findings where rule = 'backlog-growing'") == [
        "The backlog of stf_ready for fastmon grew to 83.4 s"
    ]
