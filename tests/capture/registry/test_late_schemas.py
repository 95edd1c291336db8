"""Schemas in the log: fetched before their messages, or after them, and carried by exports and archives."""

import asyncio
import gzip
import io
import json
import tomllib

import fastavro

from episoded.analysis.learning.draft import draft_profile
from episoded.analysis.learning.writing import write_profile
from episoded.capture.files.recordings import write_frame
from episoded.capture.live.intake import Intake
from episoded.capture.profiles import ALL_HISTORY, put_in_force
from episoded.capture.registry.settings import RegistrySettings
from episoded.capture.registry.supply import SchemaSupply
from episoded.daemon.operations.archives.episodes import Archiver
from episoded.daemon.operations.archives.selection import Execution
from episoded.daemon.operations.episode_events import events_of
from episoded.daemon.operations.late_schemas import keep_reading_waiting
from episoded.daemon.operations.learning import read_log
from episoded.schemas.profile import Profile
from episoded.store import log
from episoded.store.database import open_pool
from tests.support.daemon import episoded
from tests.support.learning import as_profile, rules
from tests.support.registry import PASSWORD, USER
from tests.support.story import Story, at, event, snapshot, watermark
from tests.support.waiting import until

TOML = """
[fields]
execution_id = "order"
[senders]
Billed = "billing"
[episodes]
starts = ["Placed"]
ends = { Billed = "completed" }
[[expect]]
message = "Placed"
consumer = "billing"
within = "10s"
required = true
followed_by = { message = "Billed", match = { order = "order" } }
"""
PROFILE = Profile.model_validate(tomllib.loads(TOML))
SCHEMAS = [
    {"type": "record", "name": name, "fields": [{"name": "order", "type": "string"}]}
    for name in ("Placed", "Billed")
]
VERDICTS = "select episode_id, verdict from verdicts order by 1"


def avro(seconds, number, order):
    body = io.BytesIO()
    fastavro.schemaless_writer(body, SCHEMAS[number - 1], {"order": order})
    origin = json.dumps({"partition": 0, "offset": seconds, "key": order}, separators=(",", ":"))
    return event(seconds, b"\0" + number.to_bytes(4) + body.getvalue(), destination="orders", origin=origin)


def fill(registry):
    for schema in SCHEMAS[len(registry.schemas) :]:
        registry.register(schema["name"], {"schema": json.dumps(schema)})


async def test_rejects_are_read_once_the_registry_is_back_and_the_log_then_stands_alone(
    story, registry, new_database, tmp_path
):
    registry.register("Placed", {"schema": json.dumps(SCHEMAS[0])})
    troubles, stop = [], asyncio.Event()
    settings = RegistrySettings(url=registry.url, user=USER, password=PASSWORD)
    supply = await SchemaSupply.open(settings, [], troubles.append)
    intake = Intake("kafka", story.pool, schemas=supply)
    await story.begin(PROFILE)
    await intake.append([avro(0, 1, "A"), avro(1, 1, "B")])
    registry.down = True
    await intake.append([avro(2, 2, "A"), avro(3, 2, "C")])
    await story.tell(watermark(60))
    assert await story.column("select payload ->> 'order' from messages order by 1") == ["A", "B"]
    assert [reason[:21] for reason in await story.column("select reason from rejects")] == [
        "schema 2 is not known"
    ] * 2
    assert len(troubles) == 1
    assert "answered 503" in troubles[0]

    fill(registry)
    registry.down = False

    async def are_read():
        await story.tell()
        return not await story.rows("table rejects")

    reading = asyncio.create_task(keep_reading_waiting(story.pool, supply, stop))
    await until(are_read)
    stop.set()
    await reading
    registry.down = True
    await story.tell(watermark(61))
    assert await story.rows(VERDICTS) == [("A", "consumed"), ("B", "unconsumed")]
    assert await story.rows("select from messages where episode_id = 'A'") == [(), ()]
    live = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == live

    async with story.pool.acquire() as db:
        exported = b"".join([write_frame(each) async for each in events_of(db, "A")])
    assert await story.import_(exported, profile=PROFILE) == 0
    await story.tell(watermark(1000))
    outcome = await Archiver(story.pool, story.projector, tmp_path).archive([Execution("A", ["A"], at(0))])
    files = list(outcome.files.values())
    await story.projector.rebuild()
    assert await story.column("select distinct episode_id from messages order by 1") == ["B", "C"]
    assert await story.rows("table rejects") == []
    assert gzip.decompress(files[0].read_bytes()).endswith(exported)
    async with open_pool(new_database()) as other:
        await Story(other).import_(files[0])
        assert await Story(other).rows(VERDICTS) == [("A", "consumed")]


def test_an_import_without_schemas_is_completed_by_a_later_one(database_url, registry, tmp_path):
    frames = b"".join(map(write_frame, [avro(0, 1, "A"), avro(1, 1, "B"), avro(2, 2, "A")]))
    (tmp_path / "bus.jsonl").write_bytes(frames)
    (tmp_path / "profile.toml").write_text(TOML)
    (tmp_path / "billed.avsc").write_text(json.dumps(SCHEMAS[1]))
    login = f'user = "{USER}"\npassword = "{PASSWORD}"\n'
    settings = f'profile = "profile.toml"\n[registry]\nurl = "{registry.url}"\n{login}'
    (tmp_path / "episoded.toml").write_text(settings + '[[schemas]]\nschema_file = "billed.avsc"\nid = 2')
    options = {"url": database_url, "env": {"EPISODED_CONFIG": str(tmp_path / "episoded.toml")}}
    said = episoded("import", tmp_path / "bus.jsonl", **options).stderr
    assert "has no schema 1" in said
    assert "2 unreadable" in said
    fill(registry)
    assert "unreadable" not in episoded("import", tmp_path / "bus.jsonl", **options).stderr
    verdicts = json.loads(episoded("sql", "--format", "json", VERDICTS, **options).stdout)
    assert [row["verdict"] for row in verdicts] == ["consumed", "unconsumed"]


async def test_a_profile_is_learned_from_avro_bodies_and_fits_them(story, registry):
    fill(registry)
    supply = await SchemaSupply.open(
        RegistrySettings(url=registry.url, user=USER, password=PASSWORD), [], print
    )
    sent = [avro(5 * order + step, step, f"o-{order}") for order in range(20) for step in (1, 2)]
    await supply.supply_for(story.pool, sent)
    await log.append(story.pool, sent)
    profile = as_profile(write_profile(draft_profile(await read_log(story))))
    assert rules(profile) == {"Placed > Billed"}

    await put_in_force(story.pool, profile, ALL_HISTORY, at(200))
    await story.tell(watermark(300))
    assert await story.column("select verdict from verdicts") == ["consumed"] * 20
