"""Periods in which a source was blind."""

from pydantic import BaseModel, ValidationError

from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.payloads import Unreadable, parse
from episoded.schemas.errors import describe_invalid
from episoded.schemas.records import Moment
from episoded.store.database import Connection, columns
from episoded.store.events import Event

_SAVE = """
insert into gaps
select source, started_at, max(ended_at), (array_agg(reason order by ended_at desc nulls last, reason))[1],
       bool_or(healed), case when bool_and(live) = bool_or(live) then bool_or(live) end, false, max(position)
from unnest($1::text[], $2::timestamptz[], $3::timestamptz[], $4::text[], $5::boolean[], $6::boolean[], $7::bigint[])
     as told (source, started_at, ended_at, reason, healed, live, position)
group by source, started_at
on conflict (source, started_at) do update
set ended_at = case when gaps.final then gaps.ended_at else greatest(gaps.ended_at, excluded.ended_at) end,
    reason = case when coalesce(excluded.ended_at, '-infinity') > coalesce(gaps.ended_at, '-infinity')
                    or (excluded.ended_at is not distinct from gaps.ended_at and excluded.reason < gaps.reason)
                  then excluded.reason else gaps.reason end,
    healed = gaps.healed or excluded.healed,
    live = case when gaps.live = excluded.live then gaps.live end,
    position = excluded.position
"""
_END_ABANDONED = """
update bus_gaps set ended_at = greatest(started_at, $1), final = true
where ended_at is null and source <> all($2::text[]) returning source, started_at, ended_at, reason, live, position
"""


class Gap(BaseModel):
    source: str
    started_at: Moment
    ended_at: Moment | None = None
    reason: str
    healed: bool = False
    """Another database's copy has filled in its messages, though not its records."""
    live: bool | None
    position: int


def read_gap(event: Event) -> Gap:
    fields, _ = parse(event.body)
    fields |= {"source": as_name(fields.get("source")) or event.source}
    try:
        return Gap.model_validate(fields | {"live": event.live, "position": event.position})
    except ValidationError as error:
        raise Unreadable(f"a malformed gap: {describe_invalid(error)}") from None


async def save_gaps(db: Connection, gaps: list[Gap]) -> None:
    if gaps:
        await db.execute(_SAVE, *columns(tuple(gap.model_dump().values()) for gap in gaps))


async def end_abandoned_gaps(db: Connection, sources: Event) -> list[Gap]:
    """A source that is no longer configured will never end its gap, which would cast doubt on everything."""
    rows = await db.fetch(_END_ABANDONED, sources.received_at, sources.fields()["names"])
    return [Gap(**row) for row in rows]
