"""Lists the rejects that a schema may yet make readable, and removes those that have been appended again."""

from collections.abc import Collection
from typing import NamedTuple

from episoded.capture.parsing.schema_names import wanted_by
from episoded.capture.registry.copies import earlier_positions
from episoded.episodes.tables import awaited_schemas
from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.sql.derived import insert_new
from episoded.store.sql.statements import Statement

_SAVE = insert_new(awaited_schemas)
_REMOVE = Statement("""
with awaited as (delete from awaited_schemas where position = any(:positions))
delete from rejects where position = any(:positions)
""")


class _Awaited(NamedTuple):
    position: int
    name: str
    live: bool
    attempts: str


async def update_waiting(db: Connection, binary: list[Event], rejected: Collection[int]) -> list[Event]:
    """Of the events that `may_need_schema`, returns the copies. Call it after the batch's rejects are saved."""
    rows = [
        _Awaited(event.position, name, event.live, str([*earlier_positions(event.origin), event.position]))
        for event in binary
        if event.position in rejected
        for name in {each.name for each in wanted_by(event)}
    ]
    await _SAVE.run(db, batch=rows)
    if copies := [event for event in binary if earlier_positions(event.origin)]:
        await _REMOVE.run(db, positions=[each for copy in copies for each in earlier_positions(copy.origin)])
    return copies
