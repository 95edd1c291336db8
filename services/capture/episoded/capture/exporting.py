"""An episode as a recording, from which `import` makes the same episode again."""

from collections.abc import AsyncIterator

import orjson

from episoded.store.database import Connection
from episoded.store.events import Event, Kind
from episoded.store.log import EVENT_COLUMNS

_EVENTS = f"""
with own as (select position, digest from messages where episode_id = $1), span as (
    select first_at, last_at, last_received_at, patience from episodes where episode_id = $1
), wanted as (
    select position from own
    union select max(r.position) from own join resightings r on r.message = own.position
        where (select kind from episoded_log.events e where e.position = own.position) = 'row' group by own.position
    union select position from mirrored where owner = any(array(
        select execution from executions where episode_id = $1
        union all select 'task ' || task_id from tasks where episode_id = $1
        union all select 'agent ' || agent from presences where episode_id = $1 and witness = 'monitor'))
    union select c.position from tasks t join claims c using (task_id) where t.episode_id = $1 and c.way = 1
    union select position from episode_logs where episode_id = $1
    union select unnest(r.positions) from own join receipts r on r.message = own.position
    union select c.position from own join causes c on c.effect = own.digest
    union select r.position from presences p join lives l using (agent, namespace, witness, born_at), span,
        lateral (select * from agent_reports r where (r.agent, r.namespace) = (l.agent, l.namespace)
                 and r.at between l.born_at and l.last_seen_at and r.what <> 'seen'
                 and (r.what <> 'heartbeat' or r.at between span.first_at - interval '1 hour'
                                                        and span.last_at + interval '1 hour')) r
        where p.episode_id = $1 and p.witness = 'record'
)
select {EVENT_COLUMNS} from episoded_log.events where position in (table wanted)
union all
select {EVENT_COLUMNS} from episoded_log.events where position in (
    select g.position from gaps g, span
    where coalesce(g.ended_at, 'infinity') >= span.first_at and g.started_at <= span.last_received_at + span.patience)
order by position
"""


async def events_of(db: Connection, episode_id: str) -> AsyncIterator[Event]:
    """Its messages with their receipts, its agents' reports, its rows as last read, and the gaps in its time."""
    async with db.transaction(isolation="repeatable_read", readonly=True):
        await db.execute("set local idle_in_transaction_session_timeout = 0")
        async for row in db.cursor(_EVENTS, episode_id, prefetch=1000):
            event = Event(*row)
            if event.kind == Kind.GAP:
                event = event._replace(body=orjson.dumps({"source": event.source} | event.fields()))
            yield event
