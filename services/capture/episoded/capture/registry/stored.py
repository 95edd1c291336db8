"""A schema as an event of the log. It is complete in itself, so reading a body needs no registry and no file."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel

from episoded.store import log
from episoded.store.database import Connection, Pool
from episoded.store.events import Event, Kind, delivery_key
from episoded.store.sql.statements import as_objects

# Live traffic and imports each have their own schemas, because an archive may come from another registry.
_SOURCES = {True: "registry", False: "import"}
_NAMED = """
select * from episoded_log.events where kind = 'schema' and destination = any($1::text[]) order by position
"""


class SchemaUnavailable(Exception):
    """Its text says why, for the operator."""


class RegistryDown(SchemaUnavailable):
    """No other schema can be had from it either."""


class Schema(BaseModel):
    format: Literal["AVRO", "PROTOBUF", "JSON"]
    parts: list[str] = []
    """What the schema refers to, and then itself: Avro as JSON, Protobuf as file descriptors in base64."""
    message: str | None = None
    """The full name of a Protobuf message type, for bodies that do not say which they have."""


async def load_schemas(db: Connection | Pool, names: Collection[str]) -> list[Event]:
    """The event's destination is the schema's name."""
    return as_objects(Event, await db.fetch(_NAMED, list(names)))


async def put_schema(db: Connection | Pool, name: str, body: bytes, live: bool) -> None:
    """Appends it, unless it is already in force under that name."""
    earlier = [each for each in await load_schemas(db, [name]) if each.live == live]
    if not earlier or earlier[-1].body != body:
        source = _SOURCES[live]
        key = delivery_key(source, name, len(earlier), body=body)
        await log.append(db, [Event(source, Kind.SCHEMA, key, datetime.now(UTC), body, name)])
