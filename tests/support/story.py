"""Tells the projector a story, event by event, with time under the test's control."""

import hashlib
import io
import itertools
import json
import tomllib
from datetime import UTC, datetime, timedelta

import pytest

from episoded.capture.files.batches import in_batches
from episoded.capture.files.recordings import read_events
from episoded.capture.live.watermarks import announce_sources
from episoded.capture.profiles import LIVE, put_in_force
from episoded.daemon.operations.importing import importing
from episoded.daemon.wiring import projections
from episoded.episodes.decoding.fields import FieldReader
from episoded.schemas.profile import Profile, load_profile
from episoded.store import log
from episoded.store.events import Event, Kind, delivery_key, note
from episoded.store.projector.projector import Projector

START = datetime(2026, 3, 2, 12, tzinfo=UTC)
_numbers = itertools.count()


def at(seconds):
    return START + timedelta(seconds=seconds)


def event(seconds, body, source="kafka", **fields):
    """`body` is bytes, or a value to send as JSON."""
    raw = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    fields = {"destination": "/topic/main", "broker_at": at(seconds)} | fields
    return Event(source, Kind.MESSAGE, delivery_key(next(_numbers)), at(seconds), raw, **fields)


def message(seconds, msg_type, sender="runner-agent-me-1", source="kafka", **fields):
    """Of execution `flow-me-1` in namespace `alpha`, unless told otherwise. Fields given as None are left out."""
    body = {
        "msg_type": msg_type,
        "sender": sender,
        "namespace": "alpha",
        "execution_id": "flow-me-1",
        "run_id": "7",
    }
    body |= {"timestamp": at(seconds).isoformat()} | fields
    return event(seconds, {key: value for key, value in body.items() if value is not None}, source)


def record(seconds, msg_type, sender, **fields):
    return message(seconds, msg_type, sender, **{"execution_id": None, "run_id": None} | fields)


def receipt(seconds, of, sender, outcome="handled", **fields):
    digest = hashlib.sha256(of.body).hexdigest()
    return record(seconds, "message_consumed", sender, consumed_sha256=digest, outcome=outcome, **fields)


def recorded_earlier(agent, **fields):
    """Shows that its kind sends records. Without that, a missing receipt would prove nothing."""
    return (
        record(-900, "agent_started", agent, **fields),
        record(-800, "agent_exited", agent, exit_code=0, **fields),
    )


def watermark(seconds, source="kafka"):
    return note(source, Kind.WATERMARK, at(seconds))


def gap(start, end, source="kafka", **fields):
    ended_at = None if end is None else at(end)
    return note(
        source,
        Kind.GAP,
        ended_at or at(start),
        started_at=at(start),
        ended_at=ended_at,
        reason="away",
        **fields,
    )


def on_partition(told, offset, partition=0, topic="orders"):
    """The message as a Kafka record."""
    return told._replace(destination=topic, origin=json.dumps({"partition": partition, "offset": offset}))


def group_change(seconds, group, moves=(), topic="orders", partition=0, **fields):
    """`moves` is empty, or the previous offset and the committed one. The group "" is the list of groups."""
    move = dict(zip(("previous", "committed"), moves, strict=False), topic=topic, partition=partition)
    fields = {"unchanged_at": at(seconds - 1), "offsets": [move] if moves else []} | fields
    return note("kafka", Kind.GROUP, at(seconds), group=group, **fields)


def member(client_id, joined, left=None, **fields):
    """For the `members` of a `group_change`."""
    ended = {} if left is None else {"ended_at": at(left), "left": True}
    known = {"member_id": f"{client_id}-{joined}", "client_id": client_id, "host": "10.0.0.1"}
    return known | {"topics": ["orders"], "joined_at": at(joined)} | ended | fields


def profile_with(text):
    """The built-in profile, with the expectations of some TOML in place of its own."""
    return Profile.model_validate(load_profile("swf").stored() | {"expect": []} | tomllib.loads(text))


class Story:
    def __init__(self, pool):
        self.pool = pool
        self.projector = Projector(pool, projections)

    async def begin(self, profile=None, sources=("kafka",)):
        await put_in_force(self.pool, profile or load_profile("swf"), LIVE, START)
        await announce_sources(self.pool, sources, START)
        return self

    async def tell(self, *events):
        await log.append(self.pool, events)
        await self.projector.catch_up()

    async def import_(self, *files, profile=None):
        """Each file is a path or its bytes."""
        profile = profile or load_profile("swf")
        async with importing(self.pool, self.projector, profile) as told:
            for file in files:
                stream = io.BytesIO(file if isinstance(file, bytes) else file.read_bytes())
                for batch in in_batches(read_events(stream, "import", START, FieldReader(profile).stamp)):
                    await told.append(batch)
        return told.added

    async def rows(self, query, *arguments):
        return await rows(self.pool, query, *arguments)

    async def column(self, query, *arguments):
        return [row[0] for row in await self.rows(query, *arguments)]

    async def open_alerts(self):
        return set(
            await self.rows("select kind, msg_type, consumer, message_count from alerts where state = 'open'")
        )


async def rows(pool, query, *arguments):
    """Over the public views, as tuples."""
    async with pool.acquire() as db, db.transaction():
        await db.execute("set local search_path = episoded")
        return [tuple(row) for row in await db.fetch(query, *arguments)]


async def snapshot(pool, without=(), skip=()):
    """Every row of every public view but `events`, less some columns and some views."""
    views = await rows(
        pool,
        "select viewname from pg_views where schemaname = 'episoded' and viewname <> 'events' order by 1",
    )
    return {
        view: await rows(
            pool, f"select (to_jsonb(v) - $1::text[])::text from {view} v order by 1", list(without)
        )
        for (view,) in views
        if view not in skip
    }


@pytest.fixture
def story(pool):
    return Story(pool)
