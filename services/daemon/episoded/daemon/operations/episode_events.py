"""The events from which `import` makes an episode again, for `export --format recording` and `archive`."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import orjson

from episoded.capture.registry.copies import as_first_captured
from episoded.episodes.bodies.schemas import Schemas
from episoded.episodes.decoding.panda_rows import LinkMethod
from episoded.store.database import Connection
from episoded.store.events import Event, Kind, delivery_key
from episoded.store.sql.statements import Statement

# The events that are about these episodes and nothing else. A message in no episode is among them if its only
# follow-ups are in one, because it would seem unconsumed without them.
_OWN_POSITIONS = Statement(f"""
with own as (
    select episode_id, position, digest from messages where episode_id = any(:episodes)
    union all
    select min(f.episode_id), m.position, m.digest
    from messages answer join follow_ups f on f.message = answer.position and f.episode_id <> ''
    join obligations o on (o.match_key, o.episode_id, o.follow_up_message) = (f.match_key, '', f.message)
    join messages m on m.position = o.message
    where answer.episode_id = any(:episodes) and not exists (
        select from obligations other where other.message = m.position and other.verdict <> 'consumed')
    group by m.position
), latest_versions as (
    select episode_id, position from own
    union select episode_id, d.position from own join deliveries d on d.message = own.position
    union select episode_id, unnest(r.positions) from own join receipts r on r.message = own.position
    union select min(episode_id), s.position from (
        select min(episode_id) as episode_id, digest, count(*) as messages from own group by digest
    ) bodies join sends s using (digest)
    where messages = (select count(*) from (select from messages other where other.digest = bodies.digest
                                            limit bodies.messages + 1) same)
    group by s.position
    union select episode_id, l.position from tasks t join task_links l using (task_id)
        where t.episode_id = any(:episodes) and l.method = {LinkMethod.SUBMITTED:d}
    union select episode_id, position from executions
        join external_rows on (owner_kind, owner_id) = ('execution', execution_key)
        where episode_id = any(:episodes)
    union select episode_id, position from tasks join external_rows on (owner_kind, owner_id) = ('task', task_id)
        where episode_id = any(:episodes)
)
select episode_id, array_agg(position order by position) as positions from (
    table latest_versions
    union select episode_id, unnest(positions) from resends where episode_id = any(:episodes)
    union select episode_id, v.position from latest_versions join row_versions one using (position)
        join row_versions v using (key)
) events group by episode_id
""")
_REPORTS = "agent_reports r where (r.agent, r.namespace) = (s.agent, s.namespace)"
# Agents outlive episodes, and a gap or a log line may fall in several. Alerts outlast an archive, and so do their
# acknowledgements and mutes.
_SHARED_POSITIONS = f"""
select position from episode_logs where episode_id = any(:episodes)
union select unnest(r.position || r.earlier)
    from episode_sessions o join external_rows r on (r.owner_kind, r.owner_id) = ('agent', o.agent)
    where o.episode_id = any(:episodes) and o.witness = 'monitor'
union select k.position from alerts a join acks k using (alert_id) where a.episode_id = any(:episodes)
union select k.position from alerts a join alert_mutes k using (alert_id) where a.episode_id = any(:episodes)
union select u.position from obligations o join unreadable_messages u
        on u.received_at between o.received_at - interval '1 minute' and o.deadline
    where o.episode_id = any(:episodes) and o.verdict = 'unknown'
union select o.follow_up_message from messages m join obligations o on o.message = m.position
    where m.episode_id = any(:episodes)
      and (select episode_id is null from messages f where f.position = o.follow_up_message)
union select r.position from (
        select agent, p.namespace, witness, born_at, min(first_at) - interval '1 hour' as since,
               max(last_at) + interval '1 hour' as until
        from episode_sessions p join episodes using (episode_id)
        where episode_id = any(:episodes) and witness = 'record'
        group by 1, 2, 3, 4
    ) o join agent_sessions s using (agent, namespace, witness, born_at) cross join lateral (
        select position from {_REPORTS} and report_type in ('started', 'exited', 'disconnected')
            and bucket between s.born_at and s.last_seen_at
        union all (select position from {_REPORTS} and report_type = 'connected'
                   and bucket between s.born_at and s.last_seen_at order by bucket desc limit 1)
        union all select position from {_REPORTS} and report_type <> 'seen'
            and (at = s.last_seen_at or at between greatest(s.born_at, since) and least(s.last_seen_at, until))
    ) r
union select s.position from episodes e join episode_members m using (episode_id)
    join sends s on s.agent = m.agent and s.outcome = 'failed'
                and s.at between e.first_at and e.last_at + e.silence_limit
    where e.episode_id = any(:episodes)
union select n.position
    from (select distinct agent, namespace, witness, born_at from episode_sessions
          where episode_id = any(:episodes) and witness = 'broker') o
    join agent_sessions s using (agent, namespace, witness, born_at)
    join lateral (
        select listening_since, connection from broker_notifications named
        where named.agent = s.agent and listening_since <= s.last_seen_at group by 1, 2
    ) c on true
    join lateral (
        select position, max(at) over () as last_at, min(at) over () as first_at from broker_notifications
        where (listening_since, connection) = (c.listening_since, c.connection)
    ) n on n.last_at >= s.born_at and (n.first_at <= s.last_seen_at or c.listening_since = s.born_at)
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
_COPIED_POSITIONS = Statement(f"({_SHARED_POSITIONS}) union ({_GROUP_POSITIONS})")
_EVENTS = Statement("select * from episoded_log.events where position = any(:positions) order by position")
_EVENTS_AT_ONCE = 1_000


@asynccontextmanager
async def one_snapshot(db: Connection) -> AsyncIterator[None]:
    """A transaction in which a file may be written."""
    async with db.transaction(isolation="repeatable_read", readonly=True):
        await db.execute(
            "set local idle_in_transaction_session_timeout = 0; set local plan_cache_mode = force_custom_plan; "
            "set local enable_seqscan = off; set local max_parallel_workers_per_gather = 0"
        )
        yield


async def events_of(db: Connection, episode_id: str) -> AsyncIterator[Event]:
    async with one_snapshot(db):
        own = (await own_positions(db, [episode_id])).get(episode_id, [])
        async for page in pages_at(db, {*own, *await shared_positions(db, [episode_id])}):
            for event in page:
                yield event


async def own_positions(db: Connection, episodes: Collection[str]) -> dict[str, list[int]]:
    """By episode, in order."""
    return {row["episode_id"]: row["positions"] for row in await _OWN_POSITIONS.rows(db, episodes=episodes)}


async def shared_positions(db: Connection, episodes: Collection[str]) -> list[int]:
    """Of the events that they need, and that others may need too."""
    return await _COPIED_POSITIONS.column(db, episodes=episodes)


async def pages_at(db: Connection, positions: Collection[int]) -> AsyncIterator[list[Event]]:
    """The events in order, as a file has them. Each comes after the schemas that it needs."""
    written: dict[str | None, Event] = {}
    ordered = sorted(positions)
    for start in range(0, len(ordered), _EVENTS_AT_ONCE):
        stored = await _EVENTS.objects(db, Event, positions=ordered[start : start + _EVENTS_AT_ONCE])
        events, page = list(map(as_first_captured, stored)), []
        schemas = await Schemas.needed_by(db, events)
        for event in events:
            for schema in schemas.all_for(event):
                if written.get(schema.destination) != schema:
                    written[schema.destination] = schema
                    page.append(schema)
            page.append(_as_past(event) if event.kind == Kind.GAP and event.live else event)
        yield page


def _as_past(gap: Event) -> Event:
    """A live gap does not bear on imported messages. So it is exported as a new event, with an end."""
    fields = {"source": gap.source} | gap.fields()
    fields["ended_at"] = fields.get("ended_at") or datetime.now(UTC)
    return gap._replace(key=delivery_key("past", gap.key), body=orjson.dumps(fields))
