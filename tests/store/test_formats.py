"""The stores of this and earlier versions. `python -m tests.store.formats` writes this version's."""

import gzip
import re
from pathlib import Path

import asyncpg
import pytest

from episoded.schemas.errors import InputError
from episoded.store import log
from episoded.store.database import open_pool
from episoded.store.embedded.binaries import SETTING, server_account, server_folder
from episoded.store.embedded.launcher import embedded_postgres
from episoded.store.migration import REVISION, migrate
from tests.support.database import create_database
from tests.support.story import Story, message, watermark

FOLDER = Path(__file__).with_name("formats")
every_dump = pytest.mark.parametrize("dump", sorted(FOLDER.glob("*.sql.gz")), ids=lambda path: path.name[:4])
_EXPECTED = """
select table_name, string_agg(column_name, ', ') from information_schema.columns
where table_schema = 'expected' group by 1
"""
_LAYOUT = """
select table_schema, table_name, column_name, udt_name from information_schema.columns
where table_schema = 'episoded_log' order by 1, 2, ordinal_position
"""


def text_of(dump):
    return gzip.decompress(dump.read_bytes()).decode()


async def restore(dump, url):
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(text_of(dump))
    finally:
        await connection.close()


async def assert_as_expected(pool):
    tables = dict(map(tuple, await pool.fetch(_EXPECTED)))
    assert {"events", "episodes", "alerts"} <= tables.keys()
    for view, columns in tables.items():
        found, expected = [
            await pool.fetch(f"select {columns} from {schema}.{view} order by ({columns})::text")
            for schema in ("episoded", "expected")
        ]
        assert found == expected, view


@pytest.fixture(scope="module", params=[15, 18])
def server_of_each_version(request, tmp_path_factory):
    try:
        programs = server_folder(request.param, server_account())
    except InputError:
        pytest.skip(f"PostgreSQL {request.param} is not installed")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(SETTING, str(programs))
        with embedded_postgres(tmp_path_factory.mktemp("postgres")) as url:
            yield url


@every_dump
async def test_a_store_of_any_version_opens_whole_and_goes_on(dump, server_of_each_version):
    url = create_database(server_of_each_version)
    await restore(dump, url)
    async with open_pool(url) as pool:
        await migrate(pool, url)
        story = Story(pool)
        await story.projector.catch_up()
        await assert_as_expected(pool)
        assert await story.column("select acknowledged_by from alerts where acknowledged_at is not null")
        await story.projector.rebuild()
        await assert_as_expected(pool)

        await story.tell(message(86400, "run_imminent", execution_id="flow-me-2")._replace(key=b"new"))
        assert await story.column("select message_count from episodes where episode_id = 'flow-me-2'") == [1]
        with pytest.raises(asyncpg.RaiseError, match="append-only"):
            await pool.execute("delete from episoded_log.events")


async def test_a_store_of_format_0001_keeps_its_mutes_and_sends_no_notice_twice(new_database):
    await restore(FOLDER / "0001.sql.gz", url := new_database(migrated=False))
    async with open_pool(url) as pool:
        # Its daemon had captured these, and was stopped before it had projected them.
        lost = message(
            121, "stf_gen", execution_id="stf_datataking-me-1", filename="9.stf", namespace="alpha"
        )
        done = [
            message(122, "stf_ready", "data-agent-me-2", execution_id=None, filename=f"{n}.stf")
            for n in (1, 2)
        ]
        events = [*done, watermark(123), lost, watermark(160)]
        await log.append(pool, [event._replace(key=b"new %d" % n) for n, event in enumerate(events)])
        notices = "select position, alert_id, change from episoded_log.notices order by 1, 2"
        before, head = (
            await pool.fetch(notices),
            await pool.fetchval("select position from episoded_log.checkpoint"),
        )
        mutes = await pool.fetch("select namespace, kind, until, who, why from mutes")
        assert before
        assert mutes

        await migrate(pool, url)
        story = Story(pool)
        await story.projector.catch_up()
        await story.projector.rebuild()

        after = await pool.fetch(notices)
        assert [row for row in after if row["position"] <= head] == before
        (alert_id,) = await story.column(
            "select alert_id from alerts where consumer = 'data' and kind = 'unconsumed'"
        )
        assert [row["change"] for row in after if row["alert_id"] == alert_id] == [
            "opened",
            "resolved",
            "opened",
        ]
        assert await pool.fetch("select namespace, kind, until, who, why from mutes") == mutes


async def test_this_versions_dump_has_the_tables_that_the_migrations_make(pool, new_database):
    await restore(FOLDER / f"{REVISION}.sql.gz", url := new_database(migrated=False))
    async with open_pool(url) as restored:
        assert await restored.fetch(_LAYOUT) == await pool.fetch(_LAYOUT), (
            "add a revision; or, if this one is unreleased, run `python -m tests.store.formats`"
        )


@every_dump
def test_a_dump_names_no_folder_and_no_owner(dump):
    assert not re.findall(r"/(?:home|root|tmp|usr|var|Users)/\S*|OWNER TO \S*|Dumped .*", text_of(dump))
