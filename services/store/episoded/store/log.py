"""Appending to the event log and reading it."""

from collections.abc import Sequence

from episoded.store.database import Connection, Pool
from episoded.store.events import Event

# One statement, so the append lock is taken only once the server holds the whole batch.
# In a FROM clause, `unnest` would first copy the batch, and spill a full one to disk.
_APPEND = """
insert into episoded_log.events (source, kind, key, received_at, body, destination, headers, broker_at, origin)
select (e).source, (e).kind, (e).key, (e).received_at, (e).body, (e).destination, (e).headers, (e).broker_at, (e).origin
from (select unnest($1::episoded_log.event[]) as e) batch on conflict (key) do nothing
"""
EVENT_COLUMNS = "source, kind, key, received_at, body, destination, headers, broker_at, origin, position"
_READ = f"""
select {EVENT_COLUMNS} from episoded_log.events where position > $1 and position <= (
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


async def read(db: Connection | Pool, after: int, through: int, most: int = BATCH_EVENTS) -> list[Event]:
    return list(map(Event._make, await db.fetch(_READ, after, through, most, BATCH_BYTES)))


async def head(db: Connection | Pool) -> int:
    position: int = await db.fetchval("select coalesce(max(position), 0) from episoded_log.events")
    return position
