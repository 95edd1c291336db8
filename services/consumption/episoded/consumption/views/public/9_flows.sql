create or replace view episoded.handoffs as
select h.episode_id, e.workflow, coalesce(k.declared ->> h.sender, s.kind) as sender, h.msg_type, h.consumer, h.verdict,
       h.sent_at, case when h.taken_at is not null then greatest(h.taken_at - h.sent_at, '0') end as wait, h.missing
from (
    -- Expected consumers, and messages that nobody was expected or seen to take.
    select m.episode_id, m.sender, m.msg_type, o.consumer, o.verdict, m.sent_at, 0::bigint as missing,
           case when o.verdict in ('consumed', 'late') then coalesce(
               (select min(r.at) from receipts r
                join episode_agents a on (a.episode_id, a.agent) = (m.episode_id, r.agent)
                left join participant_kinds k on k.episode_id = m.episode_id
                where r.message = m.position and r.outcome = 'handled'
                  and o.consumer in ('*', coalesce(k.declared ->> r.agent, a.kind))),
               (select f.sent_at from messages f where f.position = o.follow_up_message),
               (select f.created_at from file_rows f where f.key = o.follow_up_file),
               o.evidence_at) end as taken_at
    from messages m left join obligations o on o.message = m.position
    where o.message is not null or not exists (
        select from receipts r join episode_agents a using (agent)
        where r.message = m.position and r.outcome <> 'received' and a.episode_id = m.episode_id)
    union all
    -- Other consumers, known from their receipts.
    select m.episode_id, m.sender, m.msg_type, taker.kind, null, m.sent_at, 0, min(r.at)
    from messages m join receipts r on r.message = m.position and r.outcome <> 'received'
    join episode_agents a using (episode_id, agent) left join participant_kinds k using (episode_id)
    cross join lateral (select coalesce(k.declared ->> r.agent, a.kind)) taker (kind)
    where not exists (select from obligations o where o.message = m.position and o.consumer in ('*', taker.kind))
    group by m.episode_id, m.sent_at, m.position, taker.kind
    union all
    select r.episode_id, (select sender from messages m where (m.episode_id, m.msg_type) = (r.episode_id, r.msg_type)
                          order by sent_at, sender limit 1),
           r.msg_type, null, 'missing', e.last_at, r.size, null
    from missing_ranges r join episodes e using (episode_id) where r.state = 'missing'
) h
join episodes e using (episode_id)
left join episode_agents s on (s.episode_id, s.agent) = (h.episode_id, h.sender)
left join participant_kinds k on k.episode_id = h.episode_id;
call episoded_log.describe('handoffs', 'One row for each message of an episode and each kind of agent that took it, or was expected to.', '{
    "episode_id": "The episode.",
    "workflow": "Its workflow.",
    "sender": "The kind of agent that sent it; null if it names none.",
    "msg_type": "Its type.",
    "consumer": "The kind of agent; * is anyone. Null where nobody was expected or seen to take it.",
    "verdict": "As in verdicts; null where nothing was expected; missing for messages that never reached the bus.",
    "sent_at": "When it was sent; for missing ones, the episode''s last activity.",
    "wait": "From then until the consumer began on it or, with no receipt, answered it. Null if it was not consumed.",
    "missing": "The number of missing messages that this row stands for; 0 for a message that was seen."
}');

create or replace view episoded.flows as
select workflow, sender, msg_type, consumer, count(*) filter (where missing = 0) as messages,
       count(*) filter (where verdict in ('unconsumed', 'failed')) + sum(missing)::bigint as lost,
       percentile_cont(0.5) within group (order by wait) as median_wait,
       percentile_cont(0.99) within group (order by wait) as p99_wait,
       count(*) filter (where verdict = 'unknown') as unknown, count(*) filter (where verdict = 'pending') as pending,
       sum(missing)::bigint as missing
from episoded.handoffs group by workflow, sender, msg_type, consumer;
call episoded_log.describe('flows', 'Who sends what to whom in each workflow. It reads every message of the workflow.', '{
    "workflow": "The workflow.",
    "sender": "The kind of agent that sends them; null if they name none.",
    "msg_type": "Their type.",
    "consumer": "The kind of agent; * is anyone. Null where nobody was expected or seen to take them.",
    "messages": "Those that crossed the bus.",
    "lost": "Those that are unconsumed or failed, and the missing ones.",
    "median_wait": "Of the waits in handoffs.",
    "p99_wait": "The 99th percentile of the same.",
    "unknown": "Those of which the record cannot tell.",
    "pending": "Those whose deadline has not passed.",
    "missing": "Those that their sender counted, and that never reached the bus. They are in the row with no consumer."
}');
