"""The read-only role."""

import json
import re
from pathlib import Path

import asyncpg
import pytest

from episoded.store.database import open_pool
from episoded.view.exports.parquet.export import export_parquet
from episoded.view.exports.parquet.folder import Folder
from episoded.view.exports.parquet.selection import Selection
from tests.support.daemon import episoded
from tests.support.recordings import recording

DASHBOARD = Path(__file__).parents[3] / "deploy/grafana/dashboard.json"
RELATIONS = """
select nspname, oid::regclass::text from (
    select nspname, c.oid from pg_class c join pg_namespace n on n.oid = relnamespace
    where nspname like 'episoded%' and relkind in ('r', 'v')) found
"""


@pytest.fixture
async def reader_url(story, database_url, new_role):
    name, as_role = await new_role()
    await story.import_(recording("d"))
    episoded("grant", name, url=database_url)
    return as_role(database_url)


@pytest.fixture
async def reader(reader_url):
    db = await asyncpg.connect(reader_url)
    yield db
    await db.close()


async def test_it_reads_every_view_after_a_rebuild_and_nothing_else(story, reader):
    await story.projector.rebuild()
    await story.pool.execute("create view episoded.later as select 1")
    relations = await reader.fetch(RELATIONS)
    assert {"episoded.messages", "episoded.later", "episoded_state.messages"} <= {row[1] for row in relations}
    for schema, name in relations:
        if schema in ("episoded", "episoded_status") or name.endswith("alembic_version"):
            await reader.fetch(f"select * from {name}")
        else:
            with pytest.raises(asyncpg.InsufficientPrivilegeError):
                await reader.fetch(f"select * from {name}")
    writable = """
    select relname from pg_class c join pg_namespace n on n.oid = relnamespace where nspname like 'episoded%'
    and (has_table_privilege(c.oid, 'insert, update, delete, truncate') or has_schema_privilege(n.oid, 'create'))
    """
    assert await reader.fetch(writable) == []


async def test_it_exports_parquet(reader_url, tmp_path):
    async with open_pool(reader_url) as pool:
        outcome = await export_parquet(pool, Folder(tmp_path, "main"), Selection())
    assert outcome.written["messages"] == 90


def test_the_reading_commands_work_under_it_and_the_others_say_why_not(reader_url):
    episode = "stf_datataking-operator-0009"
    for arguments, expected in [
        (["episodes"], episode),
        (["alerts"], "4 stf_gen unconsumed"),
        (["show", episode], "fastmon"),
        (["status"], "projector"),
        (["sql", "select count(*) from messages"], "90"),
    ]:
        assert expected in episoded(*arguments, url=reader_url).stdout
    for arguments in (["ack", episode], ["export", episode, "--format", "recording"]):
        refused = episoded(*arguments, url=reader_url, check=False)
        assert refused.returncode == 2
        assert "may only read" in refused.stderr


async def test_every_query_of_the_dashboard_runs_under_it(reader):
    """Grafana's macros are expanded here as its documentation describes them."""
    dashboard = json.loads(DASHBOARD.read_text())
    namespaces = [row[0] for row in await reader.fetch(dashboard["templating"]["list"][1]["query"])]
    answers = {}
    for panel in dashboard["panels"]:
        query = panel["targets"][0]["rawSql"].replace(
            "${namespace:sqlstring}", ",".join(map(repr, namespaces))
        )
        query = re.sub(r"\$__timeFilter\((\w+)\)", r"\1 between '2000-01-01Z' and '2100-01-01Z'", query)
        query = re.sub(
            r"\$__timeGroup\((\w+), \$__interval\)", r"floor(extract(epoch from \1)/300)*300", query
        )
        answers[panel["title"]] = await reader.fetch(query)
    assert answers["Alerts that nobody has answered"][0][0] == len(answers["Open alerts"]) == 2
    assert answers["Messages, by the start of their episode"][0]["messages"] == 90
