"""The published JSON Schemas and the migrated database say what the code says."""

import json
import re
import tomllib
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest
from alembic.config import Config
from alembic.script import ScriptDirectory

from episoded.schemas.__main__ import generate
from episoded.store.migration import REVISION
from tests.support.recordings import recording
from tests.support.story import message, receipt

ROOT = Path(__file__).parents[2]
CONTRACT = {
    "events": "position source kind received_at destination headers body",
    "episodes": "episode_id workflow namespace run_id status started_at ended_at parameters message_count open_alerts",
    "participants": "episode_id participant_id kind lane born_at exited_at exit_evidence",
    "messages": "message_id episode_id namespace run_id msg_type sender destination sent_at payload caused_by position",
    "consumptions": "message_id episode_id consumer consumed_at finished_at outcome evidence",
    "verdicts": "message_id episode_id msg_type consumer verdict reason",
    "alerts": "alert_id episode_id namespace kind msg_type consumer message_count state raised_at acknowledged_at",
    "files": "episode_id filename kind parent stage worker created_at",
    "tasks": "episode_id task_id site status created_at started_at ended_at name",
    "jobs": "episode_id task_id site status created_at started_at ended_at job_id error",
    "spans": "episode_id participant_id phase started_at ended_at",
    "logs": "episode_id participant_id logged_at level message",
    "findings": "episode_id id rule title category severity priority_score cascades_from evidence",
    "gaps": "source started_at ended_at reason",
    "rejects": "position reason",
}
COLUMNS = """
select relname, attname, col_description(attrelid, attnum) from pg_attribute join pg_class c on c.oid = attrelid
where relnamespace = $1::text::regnamespace and attnum > 0
"""


def published(name):
    return json.loads((ROOT / "schemas/json" / f"{name}.json").read_text())


def test_the_published_schemas_are_current():
    on_disk = {path.name: path.read_text() for path in (ROOT / "schemas/json").iterdir()}
    assert on_disk == generate(), "run: python -m episoded.schemas schemas/json"


@pytest.mark.parametrize(
    "path", [files("episoded.schemas") / "profiles/swf.toml", *ROOT.glob("examples/*.toml")]
)
def test_our_profiles_fit_the_published_schema(path):
    jsonschema.validate(tomllib.loads(path.read_text()), published("profile"))


def test_the_published_schema_of_a_receipt_wants_it_to_name_a_message():
    whole = json.loads(receipt(1, message(0, "job"), "agent").body)
    jsonschema.validate(whole, published("message_consumed"))
    del whole["consumed_sha256"]
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(whole, published("message_consumed"))


def test_the_program_knows_the_latest_migration():
    config = Config()
    config.set_main_option("script_location", "episoded.migrations:")
    assert ScriptDirectory.from_config(config).get_heads() == [REVISION]


async def test_the_views_have_their_promised_columns_and_each_is_commented(pool):
    columns = await pool.fetch(COLUMNS, "episoded")
    assert {(view, name) for view, names in CONTRACT.items() for name in names.split()} <= {
        c[:2] for c in columns
    }
    assert [column[:2] for column in columns if not column[2]] == []


async def test_the_sql_reference_names_every_view_and_its_cookbook_runs(story):
    page = (ROOT / "docs/sql.md").read_text()
    for view, column, _ in await story.pool.fetch(COLUMNS, "episoded"):
        assert re.search(rf"(?m)^\| `{view}` \|.*\b{column}\b", page), (view, column)
    await story.import_(recording("b"), recording("d"))
    queries = re.findall(r"(?s)```sql\n(.*?)```", page)
    assert len(queries) >= 5
    for query in queries:
        assert await story.rows(query), query
