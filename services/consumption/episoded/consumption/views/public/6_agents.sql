create or replace view episoded.agents as
with acts as (
    select distinct on (a.agent) a.agent, a.kind, coalesce(e.namespace, '') as namespace, a.first_at, a.last_at, e.live,
           e.status in ('running', 'draining') as episode_is_open
    from episode_agents a join episodes e using (episode_id) order by a.agent, a.last_at desc, episode_id
), named as (
    select distinct agent, namespace from agent_sessions where witness not in ('broker', 'group')
), known as (
    table named
    union all
    select agent, coalesce(acts.namespace, '') from (
        select agent from agent_sessions where witness in ('broker', 'group')
        union select agent from acts where episode_is_open
    ) others left join acts using (agent) where not exists (select from named where named.agent = others.agent)
), waiting as (
    select episode_id, namespace, consumer, group_id, live, count(*) as messages, min(received_at) as oldest_at from (
        select * from obligations where waiting_for = 'deadline' and verdict = 'pending'
        -- Kafka keeps a message for its group beyond the deadline.
        union all select * from obligations where verdict = 'unconsumed' and reason like 'never fetched%'
    ) o group by 1, 2, 3, 4, 5
)
select k.agent, nullif(k.namespace, '') as namespace, who.kind, who.state,
       case who.state when 'up' then coalesce(s.born_at, acts.first_at) when 'gone' then s.exited_at
                      when 'unknown' then s.alive_until else coalesce(s.disconnected_at, s.unsubscribed_at) end as since,
       greatest(s.last_seen_by_any, acts.last_at) as last_seen_at, s.known_subscriptions as subscriptions,
       coalesce(backlog.messages, 0)::bigint as backlog, backlog.oldest_at as oldest_pending_at,
       case when s.witness is null or (s.out_of_sight and who.state = 'up') then 'messages'
            when s.witness = 'group' then 'broker' else s.witness end as evidence,
       coalesce(s.live, acts.live) as live
from known k left join acts using (agent)
-- Each witness's latest session, and of those, the one with the latest news. The monitor's is a heartbeat behind.
left join lateral (
    select *, max(last_seen_at) over () as last_seen_by_any, min(declared_kind) over () as known_kind,
           max(exited_at) filter (where witness = 'broker') over () as unsubscribed_at,
           first_value(subscriptions) over (order by subscriptions is null, witness = 'monitor', witness) as known_subscriptions
    from (
        select distinct on (witness) *,
               witness in ('broker', 'group') and exited_at is null and alive_until < '8999-01-01' as out_of_sight
        from agent_sessions where agent = k.agent and (namespace = k.namespace or witness in ('broker', 'group'))
        order by witness, born_at desc
    ) latest
    order by out_of_sight, witness in ('broker', 'group') and exited_at is null and live desc,
             last_seen_at - case when witness = 'monitor' and exited_at is null then heartbeat else '0' end desc, witness
    limit 1
) s on true
cross join lateral (
    select coalesce(s.known_kind, s.kind, acts.kind) as kind,
           case when s.exited_at is not null then 'gone'
                when s.disconnected_at is not null or (s.witness = 'monitor' and s.unsubscribed_at >= s.born_at) then 'disconnected'
                when s.out_of_sight and s.alive_until >= coalesce(acts.last_at, s.alive_until) then 'unknown'
                -- A message shows that it is up only if no gap could hide its leaving since. A gap is dated from before
                -- the connection was lost, so messages from the start of an open one do not count either.
                when s.out_of_sight and s.witness = 'broker' and exists (
                    select from bus_gaps g where g.source like '%stomp' and coalesce(g.live, s.live) = s.live
                       and coalesce(g.ended_at, g.started_at + '1 minute') > acts.last_at) then 'unknown'
                else 'up' end as state
) who
left join lateral (
    select sum(messages) as messages, min(oldest_at) as oldest_at from waiting w
    where w.consumer = who.kind and (w.namespace = k.namespace or (s.witness = 'group' and k.namespace = '')) and (
        who.state <> 'gone' or exists (select from episode_sessions o where (o.episode_id, o.agent) = (w.episode_id, k.agent))
        or (s.witness = 'group' and not exists (
            select from agent_sessions o where (o.witness, o.kind) = ('group', s.kind) and o.alive_until > s.alive_until)))
) backlog on true
union all
-- A group that messages wait for, and of which no member was ever seen.
select group_id, null, consumer, 'unknown', null, null, null, sum(messages)::bigint, min(oldest_at), 'broker', live
from waiting w
where group_id is not null and not exists (select from agent_sessions s where w.consumer in (s.kind, s.declared_kind))
  and not exists (select from group_members m where m.group_id = w.group_id)
group by group_id, consumer, live;
call episoded_log.describe('agents', 'Every agent that some witness knows of, idle ones too, and how it is now.', '{
    "agent": "Its name. For a Kafka consumer group of which no member was seen, the group''s.",
    "namespace": "Null while only the broker knows it, and it has worked in no episode.",
    "kind": "As in participants.",
    "state": "up, disconnected (alive, but off the bus), gone, or unknown (only the broker knew it, and we were blind since).",
    "since": "When it got into that state, or when we began to see it.",
    "last_seen_at": "Its last sign of life.",
    "subscriptions": "The destinations that it listens to, or last listened to.",
    "backlog": "The messages that wait for an agent of its kind in its namespace. Replicas share them. It includes overdue ones that its consumer group never fetched.",
    "oldest_pending_at": "When the oldest of those was captured.",
    "evidence": "What shows its state: record, broker, monitor or messages.",
    "live": "False for an agent known from an import, whose state is that at the end of the recording."
}');
