"""Appending to the event log and reading it."""

from collections.abc import Sequence
from functools import partial

from episoded.store.database import Connection, Pool
from episoded.store.events import Event
from episoded.store.sql.derived import names
from episoded.store.sql.statements import as_objects
from episoded.store.tables import events as _events

_GIVEN = [column.name for column in _events.c if not column.identity]
# One statement, so the append lock is taken only once the server holds the whole batch.
# In a FROM clause, `unnest` would first copy the batch, and spill a full one to disk.
_APPEND = f"""
insert into episoded_log.events ({", ".join(_GIVEN)}) select {names(_GIVEN, "(e)")}
from (select unnest($1::episoded_log.event[]) as e) batch on conflict (key) do nothing
"""
_APPEND_AND_LOCATE = f"""
with added as ({_APPEND} returning position)
select count(*) as added, min(position) as first, max(position) as last from added
"""
_READ = """
select * from episoded_log.events where position > $1 and position <= (
    select max(position) from (
        select position, sum(size) over (order by position rows unbounded preceding) - size as bytes_before
        from (select position, coalesce(length(body), 0) as size from episoded_log.events
              where position > $1 and position <= $2 order by position limit $3) sizes
    ) page where bytes_before < $4
) order by position
"""
BATCH_EVENTS = 5_000
BATCH_BYTES = 8 * 2**20


async def append(db: Connection | Pool, events: Sequence[Event]) -> int:
    """Returns how many were new. They are durable on return, unless the caller holds a transaction open."""
    if not events:
        return 0
    status = await db.execute(_APPEND, events)
    return int(status.rpartition(" ")[2])


async def append_and_number(db: Connection | Pool, events: Sequence[Event]) -> tuple[int, list[Event]]:
    """Like `append`. If all were new, it also gives them as `read` would, with their positions."""
    [row] = await db.fetch(_APPEND_AND_LOCATE, events)
    if not events or row["added"] != len(events) or row["last"] - row["first"] + 1 != len(events):
        return row["added"], []
    # `_replace` would be slower. The position is the last field.
    numbered = [(*event[:-1], position) for position, event in enumerate(events, start=row["first"])]
    return len(events), list(map(partial(tuple.__new__, Event), numbered))


async def read(db: Connection | Pool, after: int, through: int, page_size: int = BATCH_EVENTS) -> list[Event]:
    return as_objects(Event, await db.fetch(_READ, after, through, page_size, BATCH_BYTES))


async def head(db: Connection | Pool) -> int:
    position: int = await db.fetchval("select coalesce(max(position), 0) from episoded_log.events")
    return position
