"""The events from which `import` makes an episode again."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

import orjson

from episoded.store.database import Connection
from episoded.store.events import Event, Kind, delivery_key
from episoded.store.log import EVENT_COLUMNS

# The events that tell of the episodes $1 and of nothing else. An acknowledgement that stayed behind would
# cover the alerts of the next execution with the same id.
_OWN_POSITIONS = """
with own as (select position, digest from messages where episode_id = any($1::text[])), told as (
    select position from own
    union select r.position from own join resightings r on r.message = own.position
    union select unnest(r.positions) from own join receipts r on r.message = own.position
    union select c.position from own join causes c on c.effect = own.digest where not exists (
        select from messages twin where twin.digest = own.digest and (twin.episode_id = any($1)) is not true)
    union select c.position from tasks t join claims c using (task_id) where t.episode_id = any($1) and c.way = 1
    union select position from mirrored where owner = any(array(
        select execution from executions where episode_id = any($1)
        union all select 'task ' || task_id from tasks where episode_id = any($1)))
)
select position from told
union select k.position from alerts a join acks k using (alert_id) where a.episode_id = any($1)
union select v.position from told join row_versions one using (position) join row_versions v using (key)
"""
# Agents outlive episodes, and a gap or a line of their logs may fall in several.
_SHARED_POSITIONS = """
select position from episode_logs where episode_id = any($1)
union select m.position from presences p join mirrored m on m.owner = 'agent ' || p.agent
    where p.episode_id = any($1) and p.witness = 'monitor'
union select r.position
    from presences p join lives l using (agent, namespace, witness, born_at) join episodes e using (episode_id)
    join agent_reports r on (r.agent, r.namespace) = (l.agent, l.namespace)
                        and r.at between l.born_at and l.last_seen_at
    where e.episode_id = any($1) and p.witness = 'record' and r.what <> 'seen' and (
        r.what <> 'heartbeat' or r.last_at = l.last_seen_at
        or r.at between e.first_at - interval '1 hour' and e.last_at + interval '1 hour')
union select g.position from episodes e, gaps g where e.episode_id = any($1)
    and coalesce(g.ended_at, 'infinity') >= e.first_at and g.started_at <= e.last_received_at + e.patience
"""
_EVENTS = f"""
select {EVENT_COLUMNS}, own from (
    select position, bool_or(own) as own
    from (select *, true as own from ({_OWN_POSITIONS}) own
          union all select *, false from ({_SHARED_POSITIONS}) shared) positions
    group by position
) wanted join episoded_log.events using (position) order by position
"""


async def events_of(db: Connection, episode_id: str) -> AsyncIterator[Event]:
    async for event, _ in events_and_ownership(db, [episode_id]):
        yield event


async def events_and_ownership(db: Connection, episode_ids: list[str]) -> AsyncIterator[tuple[Event, bool]]:
    """Each event, and whether it belongs to these episodes alone."""
    async with db.transaction(isolation="repeatable_read", readonly=True):
        await db.execute("set local idle_in_transaction_session_timeout = 0")
        async for *columns, own in db.cursor(_EVENTS, episode_ids, prefetch=1000):
            event = Event(*columns)
            yield _as_past(event) if event.kind == Kind.GAP and event.live else event, own


def _as_past(gap: Event) -> Event:
    """With an end, and a key of its own: a live gap does not bear on imports, so it must come in again."""
    fields = {"source": gap.source} | gap.fields()
    fields["ended_at"] = fields.get("ended_at") or datetime.now(UTC)
    return gap._replace(key=delivery_key("past", gap.key), body=orjson.dumps(fields))
