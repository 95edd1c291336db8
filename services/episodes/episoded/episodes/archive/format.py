"""The bodies of `summary` and `remnant` events: named sections, each a list of rows.

They are stored for ever, so a section's field is never renamed, and never changes its meaning. docs/archiving.md
describes them.
"""

from collections.abc import AsyncIterator, Collection
from datetime import datetime
from typing import Any

from sqlalchemy import Table

from episoded.episodes.archive.masking import mask_again
from episoded.episodes.profiles import Profiles
from episoded.schemas.errors import InputError
from episoded.store.database import Connection
from episoded.store.events import Event, Kind, note
from episoded.store.sql.statements import Statement

VERSION = 1
Row = dict[str, Any]
Sections = dict[str, list[Row]]

_MASKS = Statement("select body from masks")
_REMNANTS = Statement(f"select * from episoded_log.events where kind = '{Kind.REMNANT}' order by position")


class Section:
    """Some columns of a table, as JSON."""

    def __init__(self, name: str, table: Table, fields: str, on_conflict: str = "do nothing") -> None:
        self.name, self._table, self._fields = name, table.name, fields
        self._save = Statement(f"""
            insert into {table.name} ({fields}) select {fields}
            from jsonb_populate_recordset(cast(null as {table.name}), :rows) on conflict {on_conflict}
        """)

    def reader(self, where: str = "episode_id = any(:episodes)") -> Statement:
        return as_json(f"select {self._fields} from {self._table} where {where}")

    async def save(self, db: Connection, sections: Sections) -> None:
        if rows := sections.get(self.name):
            await self._save.run(db, rows=rows)


def as_json(query: str) -> Statement:
    """Its one column holds each row of the query as an object."""
    return Statement(f"select to_jsonb(found) from ({query}) found")


def only(sections: Sections, episodes: Collection[str]) -> Sections:
    return {name: [row for row in rows if row["episode_id"] in episodes] for name, rows in sections.items()}


def episodes_in(summary: Sections) -> list[str]:
    return [row["episode_id"] for row in summary.get("episodes", ())]


async def as_event(db: Connection, kind: Kind, sections: Sections, now: datetime) -> Event:
    """The rows come from the projections, so they are masked already. The event says with which masks."""
    return note("archive", kind, now, version=VERSION, masks=await _MASKS.value(db), **sections)


def read_sections(event: Event, profiles: Profiles) -> Sections:
    body = event.fields()
    if (version := body.pop("version")) > VERSION:
        raise InputError(f"a newer episoded wrote this {event.kind} (version {version}); upgrade episoded")
    masks = body.pop("masks")
    return mask_again(body, masks, profiles)


async def all_remnants(db: Connection) -> AsyncIterator[Sections]:
    """For a rebuild. They stand in for removed events, and so must be known before the events that followed those."""
    profiles = Profiles()
    await profiles.refresh(db)
    async for row in _REMNANTS.cursor(db):
        yield read_sections(Event(**row), profiles)
