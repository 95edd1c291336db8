"""The Parquet export, read with DuckDB."""

import re
import resource
import subprocess
import sys
from collections import Counter
from datetime import date, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from episoded.capture.profiles import ALL_HISTORY, put_in_force
from episoded.schemas.errors import InputError
from episoded.store.database import open_pool
from episoded.view.exports.parquet import export as exporting
from episoded.view.exports.parquet.folder import Folder
from episoded.view.exports.parquet.selection import Selection
from episoded.view.exports.parquet.views import EXPORTED, LEFT_OUT
from tests.episodes.test_masks import MASKED
from tests.episodes.test_masks import recording as recording_with_secrets
from tests.support.daemon import episoded
from tests.support.parquet import files_in, query
from tests.support.recordings import COUNTS, recording
from tests.support.story import Story, at, event, gap, message, profile_with, receipt, record, watermark

PROFILE = profile_with('[[expect]]\nmessage = "job"\nconsumer = "worker"\nwithin = "10s"')
WORKER = "worker-agent-me-2"
MIDNIGHT, DAY = 12 * 3600, 24 * 3600
FIRST, SECOND, THIRD = (date(2026, 3, day) for day in (2, 3, 4))
BY_DAY = "select day, episode_id, count(*) from messages group by all order by all"


async def export(story, folder, *selection, store="main", **named):
    return await exporting.export_parquet(story.pool, Folder(folder, store), Selection(*selection, **named))


def run(name, start):
    """Its second job is lost."""
    told = [
        message(start + time, kind, execution_id=name, run_id=name)
        for time, kind in [(0, "run_imminent"), (1, "job"), (40, "job"), (60, "end_run")]
    ]
    return [*told[:2], receipt(start + 2, told[1], WORKER), *told[2:]]


@pytest.fixture
async def three_days(story):
    await story.begin(PROFILE)
    await story.tell(
        record(-1, "agent_started", WORKER), *run("early", 0), *run("noon", 3600), gap(5000, 5001)
    )
    await story.tell(message(6000, "job", execution_id=None, run_id=None), event(6001, b"\xff\x00"))
    await story.tell(*run("overnight", MIDNIGHT - 30), *run("last", 2 * DAY), watermark(3 * DAY))
    return story


def comparable(row):
    return repr([each.timestamp() if hasattr(each, "tzinfo") else each for each in row])


async def assert_equals_the_views(story, folder):
    for view in EXPORTED:
        types = await story.rows(
            "select attname, atttypid::regtype::text from pg_attribute where attrelid = $1::text::regclass "
            "and attnum > 0 order by attnum",
            view.name,
        )
        columns = ", ".join(f'"{name}"' + "::text" * (kind == "jsonb") for name, kind in types)
        expected = [
            [each.total_seconds() if isinstance(each, timedelta) else each for each in row]
            for row in await story.rows(f"select {columns} from {view.name}")
        ]
        found = query(folder, f"select * exclude (store, day) from {view.name}")
        assert Counter(map(comparable, found)) == Counter(map(comparable, expected)), view.name


async def test_every_public_view_is_exported_or_left_out_for_a_reason(story):
    public = await story.column("select viewname from pg_views where schemaname = 'episoded'")
    assert sorted([*(view.name for view in EXPORTED), *LEFT_OUT]) == sorted(public)
    manual = (Path(__file__).parents[2] / "docs/parquet.md").read_text()
    assert [name for name in public if f"`{name}`" not in manual] == []


async def test_the_export_of_the_real_recordings_equals_the_views(story, database_url, tmp_path):
    await story.import_(*map(recording, COUNTS))
    done = episoded("export", "--format", "parquet", url=database_url, cwd=tmp_path)
    assert "episodes: 10, messages: 3,953" in done.stderr
    await assert_equals_the_views(story, tmp_path / "parquet")

    manual = (Path(__file__).parents[2] / "docs/parquet.md").read_text()
    (example,) = re.findall(r"```sql\n(.*?)```", manual, re.DOTALL)
    lost = query(tmp_path, example.replace("'parquet/", f"'{tmp_path}/parquet/"))
    assert sum(row[-1] for row in lost) == 7


async def test_rows_are_filed_by_utc_day_with_one_schema(three_days, tmp_path):
    await export(three_days, tmp_path)
    await assert_equals_the_views(three_days, tmp_path)
    assert query(tmp_path, BY_DAY) == [
        (FIRST, "early", 4),
        (FIRST, "noon", 4),
        (FIRST, "overnight", 2),
        (FIRST, None, 1),
        (SECOND, "overnight", 2),
        (THIRD, "last", 4),
    ]
    assert query(tmp_path, "from verdicts v join messages m using (position) where v.day <> m.day") == []
    for view in tmp_path.iterdir():
        assert len({pq.read_schema(path) for path in view.glob("*/*")}) == 1
    types = {
        ("episodes", "reported_end_at"): pa.timestamp("us", "UTC"),
        ("episodes", "parameters"): pa.string(),
        ("jobs", "inputs"): pa.list_(pa.string()),
        ("events", "body"): pa.binary(),
        ("handoffs", "wait"): pa.float64(),
    }
    assert {(view, name): pq.read_table(tmp_path / view)[name].type for view, name in types} == types


async def test_periods_that_overlap_add_up_to_the_whole(three_days, tmp_path):
    await export(three_days, tmp_path, SECOND, SECOND)
    assert query(tmp_path, BY_DAY) == [(SECOND, "overnight", 2)]
    assert query(tmp_path, "from episodes") == []
    await export(three_days, tmp_path, last=SECOND)
    await export(three_days, tmp_path, first=SECOND)
    await assert_equals_the_views(three_days, tmp_path)


async def test_a_second_export_drops_stale_rows_and_spares_other_files(three_days, tmp_path):
    await export(three_days, tmp_path)
    others = ["notes.txt", "episodes/day=2026-03-04/notes.txt", "episodes/day=soon/main.parquet.txt"]
    for name in [*others, ".episoded-main/killed.part"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text("mine")
    # An earlier message moves the start of the last episode to the day before.
    await three_days.tell(message(DAY, "note", execution_id="last", run_id="last"))
    await export(three_days, tmp_path)
    await assert_equals_the_views(three_days, tmp_path)
    # Another profile gives every episode another id, and expects nothing.
    renaming = profile_with('[fields]\nexecution_id = "namespace"')
    await put_in_force(three_days.pool, renaming, ALL_HISTORY, at(3 * DAY))
    await three_days.projector.rebuild()
    assert await three_days.rows("select from episodes where episode_id = 'noon'") == []
    await export(three_days, tmp_path)
    await assert_equals_the_views(three_days, tmp_path)
    assert {name for name in files_in(tmp_path) if not name.endswith("/main.parquet")} == set(others)


async def test_an_export_of_one_episode_replaces_only_its_rows(three_days, tmp_path):
    await export(three_days, tmp_path, episode_id="overnight")
    assert query(tmp_path, BY_DAY) == [(FIRST, "overnight", 2), (SECOND, "overnight", 2)]
    await export(three_days, tmp_path)
    assert (await export(three_days, tmp_path, episode_id="noon")).days == {FIRST}
    await assert_equals_the_views(three_days, tmp_path)


async def test_archived_rows_stay_and_are_not_doubled_when_they_return(three_days, database_url, tmp_path):
    folder = tmp_path / "parquet"
    await export(three_days, folder)

    def counts():
        early = {view.name: "where episode_id = 'early'" for view in EXPORTED if "episode_id" in view.key}
        wanted = early | {"events": "where kind = 'message'", "alerts": "where episode_id = 'early'"}
        return {view: query(folder, f"select count(*) from {view} {where}") for view, where in wanted.items()}

    before = counts()
    payloads = "select message_id, payload from messages order by all"
    messages = query(folder, payloads)
    episoded("archive", "--before", "2026-03-02T12:30Z", "-o", tmp_path / "archive", url=database_url)
    assert await three_days.rows("select from messages where episode_id = 'early'") == []
    for _ in range(2):
        assert (await export(three_days, folder)).kept["messages"] == 4
        assert (counts(), query(folder, payloads)) == (before, messages)

    await three_days.import_(*(tmp_path / "archive").glob("*.gz"), profile=PROFILE)
    assert (await export(three_days, folder)).kept["messages"] == 0
    assert (counts(), query(folder, payloads)) == (before, messages)


@pytest.mark.slow
async def test_an_episode_that_was_archived_before_any_export_has_its_summary_and_late_messages(
    three_days, database_url, tmp_path
):
    episoded("archive", "--before", "2026-03-02T12:30Z", "-o", tmp_path / "archive", url=database_url)
    await three_days.tell(message(4 * DAY, "note", execution_id="early", run_id="early"))
    folder = tmp_path / "parquet"
    await export(three_days, folder, first=THIRD)
    assert (date(2026, 3, 6), "early", 1) in query(folder, BY_DAY)
    await export(three_days, folder, last=SECOND)
    assert query(folder, "select distinct episode_id from archived_stages") == [("early",)]
    await assert_equals_the_views(three_days, folder)


async def test_all_views_are_of_one_moment(three_days, tmp_path, monkeypatch):
    columns_of = exporting.columns_of

    async def meanwhile(db, view):
        if view == "messages":
            await three_days.tell(*run("meanwhile", 7000))
        return await columns_of(db, view)

    monkeypatch.setattr(exporting, "columns_of", meanwhile)
    await export(three_days, tmp_path)
    assert query(tmp_path, "from messages where episode_id = 'meanwhile'") == []


async def test_masked_values_are_in_no_file(story, tmp_path):
    await story.import_(recording_with_secrets(), profile=MASKED)
    await export(story, tmp_path)
    text = repr([query(tmp_path, f"from {view.name}") for view in EXPORTED])
    assert "masked_" in text
    # The profile is an event too, and has the pattern secret-\d+.
    assert re.findall(r"(?i)secret(?!-\\)", text) == []


@pytest.mark.slow
async def test_rows_kept_from_before_a_mask_are_reported_each_time(three_days, tmp_path):
    await export(three_days, tmp_path)
    await three_days.import_(recording_with_secrets(), profile=MASKED)
    await three_days.projector.catch_up()
    for _ in range(2):
        outcome = await export(three_days, tmp_path, episode_id="noon")
        assert Folder(tmp_path, "main").file("messages", FIRST) in outcome.unmasked
    assert (await export(three_days, tmp_path)).unmasked == []


async def test_an_export_that_cannot_go_on_changes_no_file(three_days, new_database, tmp_path):
    await export(three_days, tmp_path)
    Folder(tmp_path, "main").file("rejects", FIRST).write_text("mine")
    before = files_in(tmp_path)
    await three_days.tell(*run("more", 7000))
    with pytest.raises(InputError, match=r"main\.parquet is damaged, or was not written by episoded"):
        await export(three_days, tmp_path)
    with Folder(tmp_path, "main").locked(), pytest.raises(InputError, match="under way"):
        await export(three_days, tmp_path)
    with pytest.raises(InputError, match=r"cannot write to .*: Not a directory"):
        await export(three_days, Folder(tmp_path, "main").file("rejects", FIRST))
    async with open_pool(new_database()) as pool:
        other = Story(pool)
        await other.import_(recording("c2"))
        with pytest.raises(InputError, match="from another store; give each store its own name"):
            await export(other, tmp_path, first=date(2026, 4, 1))
    assert files_in(tmp_path) == before


@pytest.mark.slow
async def test_a_full_disk_is_named_and_leaves_nothing(three_days, tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(InputError, match=r"cannot write to .*: File too large"):
            await export(three_days, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert list(tmp_path.iterdir()) == []


async def test_the_command_takes_whole_days_and_says_so(three_days, database_url, tmp_path):
    def command(*arguments):
        return episoded("export", "--format", "parquet", "-o", tmp_path, *arguments, url=database_url).stderr

    assert "there is nothing through 2019-12-31" in command("--before", "2020-01-01")
    assert list(tmp_path.iterdir()) == []
    said = command("noon", "--since", "2026-03-02T20:00Z", "--until", "2026-03-03", "--store", "east")
    assert "whole UTC day, so this exports all of noon from 2026-03-02 through 2026-03-02" in said
    assert query(tmp_path, "select store, count(*) from messages group by 1") == [("east", 4)]


def test_without_the_extra_one_line_says_what_to_install(tmp_path):
    script = "import sys; sys.modules['pyarrow'] = None; from episoded.daemon.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", script, "export", "--format", "parquet"],
        capture_output=True,
        text=True,
        cwd=tmp_path,
    )
    (line,) = done.stderr.splitlines()
    assert (done.returncode, "pip install 'episoded[parquet]'" in line) == (2, True)
