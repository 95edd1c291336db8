"""A body that came before its schema is appended again once the schema is in the log.

The projections read the log in order, so they reject the first event and read the copy, whether live or in a rebuild.
"""

from collections.abc import Sequence

import orjson

from episoded.store.database import Connection, Pool
from episoded.store.events import Event

_MARK = '"read_again":'
# One statement, so that no watermark can fall between a message and its follow-up.
_APPEND = f"""
insert into episoded_log.events (source, kind, key, received_at, body, destination, headers, broker_at, origin)
select source, kind, substr(sha256(key || convert_to(earlier, 'UTF8')), 1, 16), received_at, body, destination,
       headers, broker_at,
       coalesce(left(nullif(origin, '{{}}'), -1) || ',', '{{')
           || '{_MARK}{{"key":"' || encode(key, 'hex') || '","positions":' || earlier || '}}}}'
from unnest($1::bigint[], $2::text[]) wanted (position, earlier) join episoded_log.events using (position)
order by position on conflict (key) do nothing
"""
_AMONG = (
    f"select origin from episoded_log.events where position = any($1::bigint[]) and origin like '%{_MARK}%'"
)


async def append_copies(db: Connection | Pool, attempts: Sequence[Sequence[int]]) -> None:
    """Each item has the positions of an event and of its copies so far."""
    await db.execute(_APPEND, [each[0] for each in attempts], [str(list(each)) for each in attempts])


def earlier_positions(origin: str | None) -> list[int]:
    """Of the event that this one is a copy of, and of any earlier copies."""
    if not origin or _MARK not in origin:
        return []
    positions: list[int] = orjson.loads(origin).get("read_again", {}).get("positions", [])
    return positions


async def originals_of(db: Connection, positions: Sequence[int]) -> list[int]:
    return [each for row in await db.fetch(_AMONG, positions) for each in earlier_positions(row["origin"])]


def as_first_captured(event: Event) -> Event:
    if not earlier_positions(event.origin):
        return event
    origin = orjson.loads(event.origin or "")
    key = bytes.fromhex(origin.pop("read_again")["key"])
    return event._replace(key=key, origin=orjson.dumps(origin).decode() if origin else None)
