"""The events from which `import` makes an episode again, for `export --format recording` and `archive`."""

from collections.abc import AsyncIterator
from datetime import UTC, datetime

import orjson

from episoded.capture.registry.copies import as_first_captured
from episoded.episodes.bodies.schemas import Schemas
from episoded.episodes.decoding.panda_rows import LinkMethod
from episoded.store.database import Connection
from episoded.store.events import Event, Kind, delivery_key
from episoded.store.sql.statements import Statement

# The events that are about these episodes and nothing else. Acknowledgements are among them, because one that
# stayed in the log would cover the alerts of the next execution with the same id.
_OWN_POSITIONS = f"""
with own as (select position, digest from messages where episode_id = any(:episodes)), latest_versions as (
    select position from own
    union select d.position from own join deliveries d on d.message = own.position
    union select unnest(r.positions) from own join receipts r on r.message = own.position
    union select s.position from own join sends s using (digest) where not exists (
        select from messages other where other.digest = own.digest and (other.episode_id = any(:episodes)) is not true)
    union select l.position from tasks t join task_links l using (task_id)
        where t.episode_id = any(:episodes) and l.method = {LinkMethod.SUBMITTED:d}
    union select position from external_rows where owner_kind = 'execution'
        and owner_id = any(array(select execution_key from executions where episode_id = any(:episodes)))
    union select position from external_rows where owner_kind = 'task'
        and owner_id = any(array(select task_id from tasks where episode_id = any(:episodes)))
)
select position from latest_versions
union select k.position from alerts a join acks k using (alert_id) where a.episode_id = any(:episodes)
union select k.position from alerts a join alert_mutes k using (alert_id) where a.episode_id = any(:episodes)
union select unnest(positions) from resends where episode_id = any(:episodes)
union select v.position from latest_versions join row_versions one using (position) join row_versions v using (key)
"""
# Agents outlive episodes, and a gap or a log line may fall in several.
_SHARED_POSITIONS = """
select position from episode_logs where episode_id = any(:episodes)
union select unnest(r.position || r.earlier)
    from episode_sessions o join external_rows r on (r.owner_kind, r.owner_id) = ('agent', o.agent)
    where o.episode_id = any(:episodes) and o.witness = 'monitor'
union select r.position
    from episode_sessions o join agent_sessions s using (agent, namespace, witness, born_at)
    join episodes e using (episode_id)
    join agent_reports r on (r.agent, r.namespace) = (s.agent, s.namespace)
                        and r.at between s.born_at and s.last_seen_at
    where e.episode_id = any(:episodes) and o.witness = 'record' and r.report_type <> 'seen' and (
        r.report_type <> 'heartbeat' or r.last_at = s.last_seen_at
        or r.at between e.first_at - interval '1 hour' and e.last_at + interval '1 hour')
union select s.position from episodes e join episode_members m using (episode_id)
    join sends s on s.agent = m.agent and s.outcome = 'failed'
                and s.at between e.first_at and e.last_at + e.silence_limit
    where e.episode_id = any(:episodes)
union select n.position
    from episode_sessions o join agent_sessions s using (agent, namespace, witness, born_at)
    join lateral (
        select listening_since, connection from broker_notifications named
        where named.agent = s.agent and listening_since <= s.last_seen_at group by 1, 2
    ) c on true
    join lateral (
        select position, max(at) over () as last_at, min(at) over () as first_at from broker_notifications
        where (listening_since, connection) = (c.listening_since, c.connection)
    ) n on n.last_at >= s.born_at and (n.first_at <= s.last_seen_at or c.listening_since = s.born_at)
    where o.episode_id = any(:episodes) and o.witness = 'broker'
union select g.position from episodes e, gaps g where e.episode_id = any(:episodes)
    and coalesce(g.ended_at, 'infinity') >= e.first_at and g.started_at <= e.last_received_at + e.silence_limit
"""
# Of each consumer group on the episodes' partitions: the commits that passed their messages, and all that happened
# from its state before the first message until the last was passed.
_GROUP_POSITIONS = """
with places as (
    select destination as topic, partition, live, min(partition_offset) as lowest, max(partition_offset) as highest,
           min(least(m.sent_at, m.received_at)) as first_at, max(m.received_at) as last_at
    from messages m where episode_id = any(:episodes) and m.partition is not null group by 1, 2, 3
), periods as (
    select group_id, p.*, coalesce(max(read_at) filter (where read_at <= first_at), first_at) as since,
           case when (array_agg(committed order by read_at desc) filter (where read_at <= last_at))[1] > highest
                then last_at
                else coalesce(min(read_at) filter (where committed > highest and read_at > last_at), 'infinity')
           end as until
    from places p left join group_offsets o using (topic, partition, live)
    group by group_id, p.topic, p.partition, p.live, lowest, highest, first_at, last_at
), members as (
    select m.group_id, m.position, m.ended_at, p.first_at
    from periods p join group_members m on m.live = p.live and (m.group_id = p.group_id or p.topic = any(m.topics))
    where m.joined_at <= p.until
), span as (select live, min(first_at) as since, max(until) as until from periods group by live)
select position from periods join group_offsets using (group_id, topic, partition, live)
    where read_at between since and until or (committed > lowest and coalesce(previous, 0) <= highest)
union select position from members where coalesce(ended_at, 'infinity') >= first_at
union (select distinct on (group_id) position from members where ended_at < first_at order by group_id, ended_at desc)
union select position from span join (
        select *, lead(read_at) over (partition by group_id, live order by read_at) as next_at from group_coverage
        where group_id in (select '' union select group_id from periods union select group_id from members)
    ) c using (live) where read_at <= until and coalesce(next_at, 'infinity') > since
"""
_EVENTS = Statement(f"""
select events.*, own from (
    select position, bool_or(own) as own
    from (select *, true as own from ({_OWN_POSITIONS}) own
          union all select *, false from ({_SHARED_POSITIONS}) shared
          union all select *, false from ({_GROUP_POSITIONS}) of_groups) positions
    group by position
) wanted join episoded_log.events using (position) order by position
""")
_EVENTS_AT_ONCE = 1_000


async def events_of(db: Connection, episode_id: str) -> AsyncIterator[Event]:
    async for event, _ in events_and_ownership(db, [episode_id]):
        yield event


async def events_and_ownership(db: Connection, episode_ids: list[str]) -> AsyncIterator[tuple[Event, bool]]:
    """Each event, and whether it belongs to these episodes alone."""
    async with db.transaction(isolation="repeatable_read", readonly=True):
        await db.execute("set local idle_in_transaction_session_timeout = 0")
        cursor = await _EVENTS.cursor(db, episodes=episode_ids)
        written: dict[str | None, Event] = {}
        while page := await cursor.fetch(_EVENTS_AT_ONCE):
            events = [as_first_captured(Event(*(row[name] for name in Event._fields))) for row in page]
            schemas = await Schemas.needed_by(db, events)
            for event, own in zip(events, (row["own"] for row in page), strict=True):
                for schema in schemas.all_for(event):
                    if written.get(schema.destination) != schema:
                        written[schema.destination] = schema
                        yield schema, False
                yield _as_past(event) if event.kind == Kind.GAP and event.live else event, own


def _as_past(gap: Event) -> Event:
    """A live gap does not bear on imported messages. So it is exported as a new event, with an end."""
    fields = {"source": gap.source} | gap.fields()
    fields["ended_at"] = fields.get("ended_at") or datetime.now(UTC)
    return gap._replace(key=delivery_key("past", gap.key), body=orjson.dumps(fields))
