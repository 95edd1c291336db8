create or replace view episoded.missing_messages as
select r.episode_id, r.msg_type, r.first_number + n as sequence, r.reason,
       r.first_number + n + each.messages - 1 as last_sequence, each.messages as message_count,
       alert_id(r.episode_id, r.namespace, 'missing', r.msg_type, null) as alert_id
from missing_ranges r,
     lateral (select case when r.size <= 1000 and r.first_number is not null then 1 else r.size end) each (messages),
     generate_series(0, r.size / each.messages - 1) n
where r.state = 'missing';
call episoded_log.describe('missing_messages', 'Messages that their sender counted, and that never reached the bus.', '{
    "episode_id": "The episode.",
    "msg_type": "The counted type.",
    "sequence": "Its number. Null where messages have none, and only the total shows the loss.",
    "reason": "What shows that it is missing.",
    "last_sequence": "Equal to sequence, except for a hole of over 1,000 numbers, which is one row.",
    "message_count": "The messages that this row stands for.",
    "alert_id": "The alert that groups it."
}');

create or replace view episoded.accounts as
select e.episode_id, stage.msg_type, stage.consumer, (e.counts -> stage.msg_type ->> 'announced')::bigint as announced,
       stage.seen, stage.consumed, stage.lost + holes.lost as lost, stage.unknown + holes.unknown as unknown,
       stage.pending + holes.pending as pending,
       coalesce(e.counts -> stage.msg_type ->> 'problem', holes.reason, stage.reason) as reason, stage.first_at
from (select episode_id, counts from episode_integrity join episodes using (episode_id) where not archived) e
cross join lateral (
    select coalesce(seen.msg_type, counted.msg_type) as msg_type, consumer, coalesce(seen, 0) as seen,
           coalesce(consumed, 0) as consumed, coalesce(lost, 0) as lost, coalesce(unknown, 0) as unknown,
           coalesce(pending, 0) as pending, reason, first_at
    from (
        select msg_type, consumer, count(*) as seen, count(*) filter (where outcome = 1) as consumed,
               count(*) filter (where outcome = 2) as lost, count(*) filter (where outcome = 3) as unknown,
               count(*) filter (where outcome = 4) as pending, min(reason) filter (where outcome = 3) as reason,
               min(sent_at) as first_at
        from (
            -- Equal bodies are attempts at one piece of work. Their ids differ only after a tilde.
            select m.msg_type, o.consumer, min(m.sent_at) as sent_at, min(o.reason) filter (where verdict = 'unknown') as reason,
                   min(case when verdict in ('consumed', 'late') then 1 when verdict in ('unconsumed', 'failed') then 2
                            when verdict = 'unknown' then 3 when verdict = 'pending' then 4 end) as outcome
            from messages m left join obligations o on o.message = m.position
            where m.episode_id = e.episode_id and (o.message is not null or e.counts ? m.msg_type)
            group by 1, 2, o.expectation, o.match_key, m.content_id,
                     case when m.content_id is null then split_part(m.message_id, '~', 1) else m.message_id end
        ) work
        group by 1, 2
    ) seen
    full join jsonb_object_keys(e.counts) counted (msg_type) on counted.msg_type = seen.msg_type
) stage
cross join lateral (
    select coalesce(sum(size) filter (where state = 'missing'), 0)::bigint as lost,
           coalesce(sum(size) filter (where state = 'unknown'), 0)::bigint as unknown,
           coalesce(sum(size) filter (where state = 'pending'), 0)::bigint as pending,
           min(reason) filter (where state = 'unknown') as reason
    from missing_ranges r where (r.episode_id, r.msg_type) = (e.episode_id, stage.msg_type)
) holes
union all
select episode_id, stage ->> 0, stage ->> 1, (stage ->> 2)::bigint, (stage ->> 3)::bigint, (stage ->> 4)::bigint,
       (stage ->> 5)::bigint, (stage ->> 6)::bigint, (stage ->> 7)::bigint, stage ->> 8, (stage ->> 9)::timestamptz
from archived_episodes, jsonb_array_elements(accounts::jsonb) stage;
call episoded_log.describe('accounts', 'What became of the messages at each stage of an episode.', '{
    "episode_id": "The episode.",
    "msg_type": "A type that is expected to be consumed, or that is counted.",
    "consumer": "The kind of agent; null where the type is only counted.",
    "announced": "The total that the sender announced, if any.",
    "seen": "The messages that crossed the bus. One that was sent again counts once.",
    "consumed": "Those of them that were consumed, even if late.",
    "lost": "Those that are unconsumed or failed, and the missing ones that never crossed the bus.",
    "unknown": "Those, seen or only counted, of which the record cannot tell.",
    "pending": "Those, seen or only counted, whose deadline has not passed.",
    "reason": "Why some are unknown, or why the count cannot be trusted.",
    "first_at": "When the first was sent. Stages read best in this order."
}');
