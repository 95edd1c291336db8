"""Agents' lives, drawn from their reports, and the episodes that each overlaps."""

from collections.abc import Collection
from datetime import datetime

from episoded.episodes.clock import Clock
from episoded.store.database import Connection, columns

Who = tuple[str, str]  # an agent and its namespace

# The start of the life that was under way just before the news; a new start may have cut it short.
_AFFECTED = """
select agent, namespace, coalesce((
    select max(slot) from agent_reports r
    where (r.agent, r.namespace, r.what) = (n.agent, n.namespace, 'started') and r.slot < n.at), '-infinity') as since
from unnest($1::text[], $2::text[], $3::timestamptz[]) as n (agent, namespace, at)
"""
_FORGET = f"""
delete from lives l using ({_AFFECTED}) a
where (l.agent, l.namespace, l.witness) = (a.agent, a.namespace, 'record') and l.born_at >= a.since
returning l.agent, l.namespace, l.born_at, l.until, l.exit_evidence, l.disconnected_at, l.declared_kind
"""
_OWN = "from agent_reports r where (r.agent, r.namespace) = (s.agent, s.namespace)"
_WITHIN = f"{_OWN} and r.slot >= s.since and r.slot < s.next"
# An agent that promised no heartbeats is taken to be alive for an hour after its last sign.
_DRAW = f"""
with affected as ({_AFFECTED}), spans as (
    select *, lead(since, 1, 'infinity') over (partition by agent, namespace order by since) as next
    from (select * from affected union
          select agent, namespace, slot from affected join agent_reports using (agent, namespace)
          where what = 'started' and slot > since) starts
)
insert into lives
select s.agent, s.namespace, 'record', first.at, first.kind, start.details ->> 'kind', last.last_at,
       coalesce(exit.at, least(s.next, last.last_at + coalesce(promised.heartbeat, '1 hour'))),
       coalesce(exit.at, case when s.next < 'infinity' then last.last_at end),
       case when exit.at is not null then 'announced' when s.next < 'infinity' then 'inferred' end,
       (exit.details ->> 'exit_code')::bigint, exit.details ->> 'signal', exit.details ->> 'reason',
       (select min(r.slot) {_WITHIN} and r.what = 'disconnected' and r.slot > coalesce(connected.slot, '-infinity')),
       promised.heartbeat, (start.details ->> 'pid')::bigint, start.details ->> 'hostname',
       (select array_agg(destination) from jsonb_array_elements_text(nullif(
            coalesce(connected.details, start.details) -> 'subscriptions', 'null')) destination),
       last.live,
       case when exit.at is null and s.next = 'infinity' then last.received_at + 3 * promised.heartbeat end
from spans s
cross join lateral (select * {_OWN} and r.at >= s.since and r.at < s.next order by r.at limit 1) first
cross join lateral (select * {_OWN} and r.at >= s.since and r.at < s.next order by r.at desc limit 1) last
left join lateral (select * {_OWN} and r.what = 'started' and r.slot = s.since) start on true
left join lateral (select * {_WITHIN} and r.what = 'exited' order by r.slot desc limit 1) exit on true
left join lateral (select * {_WITHIN} and r.what = 'connected' order by r.slot desc limit 1) connected on true
cross join lateral (select make_interval(secs => (start.details ->> 'heartbeat_seconds')::float8)) promised (heartbeat)
returning agent, namespace, born_at, until, exit_evidence, disconnected_at, declared_kind
"""
_DUE = "((l.live and l.due_at <= $1) or (not l.live and l.due_at <= $2))"
# Silence while we were blind says nothing: the agent has three more heartbeats from the end of the gap.
_INFER_EXITS = f"""
with due as (
    select agent, namespace, witness, born_at, case when live then $1::timestamptz else $2::timestamptz end as horizon,
           greatest(due_at, 3 * heartbeat + (
               select max(coalesce(g.ended_at, $1)) from bus_gaps g
               where coalesce(g.ended_at, 'infinity') > l.due_at - 3 * l.heartbeat and g.started_at < l.due_at
           )) as at
    from lives l where {_DUE}
)
update lives l
set due_at = case when d.at > d.horizon then d.at end,
    exited_at = case when d.at <= d.horizon then l.last_seen_at end,
    exit_evidence = case when d.at <= d.horizon then 'inferred' end
from due d where (l.agent, l.namespace, l.witness, l.born_at) = (d.agent, d.namespace, d.witness, d.born_at)
returning l.namespace, l.born_at
"""
_OVERLAPPED = """
select distinct episode_id from unnest($1::text[], $2::timestamptz[]) as n (namespace, since)
join episodes e on e.last_at >= n.since and (n.namespace in ('', e.namespace))
"""
_PRESENCE = "episode_id, agent, namespace, witness, born_at, kind, declared_kind"
_UPDATE_PRESENCES = f"""
with present as (
    select e.episode_id, l.agent, l.namespace, l.witness, l.born_at, l.kind, l.declared_kind
    from episodes e join lives l on l.until >= e.first_at and l.born_at <= e.last_at
    where e.episode_id = any($1::text[]) and (l.namespace = coalesce(e.namespace, '') or (
        l.namespace = '' and exists (select from actors a where (a.episode_id, a.agent) = (e.episode_id, l.agent))))
), gone as (
    delete from presences p where episode_id = any($1::text[])
    and (episode_id, agent, namespace, witness, born_at)
        not in (select episode_id, agent, namespace, witness, born_at from present)
    returning episode_id
), come as (
    insert into presences ({_PRESENCE})
    select * from present except select {_PRESENCE} from presences where episode_id = any($1::text[])
    on conflict (episode_id, agent, namespace, witness, born_at) do update
    set kind = excluded.kind, declared_kind = excluded.declared_kind
    returning episode_id
)
select * from gone union select * from come
"""


async def update_lives(db: Connection, news: dict[Who, datetime], clock: Clock) -> set[str]:
    """Returns the episodes that a change in some life may concern."""
    since: list[tuple[str, datetime]] = []
    if news:
        arguments = columns((*who, at) for who, at in news.items())
        before = {tuple(row[:3]): row for row in await db.fetch(_FORGET, *arguments)}
        for row in await db.fetch(_DRAW, *arguments):
            old = before.pop(tuple(row[:3]), None)
            # A heartbeat only lengthens a life, which leaves its earlier episodes as they were.
            lengthened = old is not None and old[4:] == row[4:]
            since.append((row[1], min(old["until"], row["until"]) if old and lengthened else row["born_at"]))
        since += [(row[1], row[2]) for row in before.values()]
    since += [
        (row[0], row[1]) for row in await db.fetch(_INFER_EXITS, clock.horizon(True), clock.told_through)
    ]
    return await episodes_since(db, since)


async def episodes_since(db: Connection, since: Collection[tuple[str, datetime]]) -> set[str]:
    """The episodes of each namespace that went on past a time."""
    return {row[0] for row in await db.fetch(_OVERLAPPED, *columns(since))} if since else set()


async def update_presences(db: Connection, episodes: Collection[str]) -> set[str]:
    """Returns those in which they changed."""
    return {row[0] for row in await db.fetch(_UPDATE_PRESENCES, episodes)} if episodes else set()
