create or replace view episoded.consumptions as
select coalesce(m.message_id, r.consumed_id, encode(r.ref, 'hex')) as message_id, m.episode_id, r.agent as consumer,
       r.at as consumed_at, r.finished_at, r.outcome, 'recorded' as evidence, r.error, m.position
from receipts r left join messages m on m.position = r.message
union all
select m.message_id, m.episode_id, inferred.sender, inferred.sent_at, inferred.last_at, 'handled', 'inferred', null,
       m.position
from messages m cross join lateral (
    select coalesce(f.sender, nullif(o.consumer, '*')) as sender, min(f.sent_at) as sent_at, max(coalesce(last.sent_at, f.sent_at)) as last_at
    from obligations o join messages f on f.position = o.follow_up_message
    left join lateral (
        select z.sent_at from follow_ups a join messages z on z.position = a.message
        where (a.match_key, a.episode_id) = (o.match_key, o.episode_id) and o.not_before is null
          -- Where several messages share the key, later follow-ups may answer the others.
          and not exists (select from obligations other
                          where (other.match_key, other.episode_id) = (o.match_key, o.episode_id)
                            and other.answered_at <> o.answered_at)
          and o.follow_up_type <> 'follow-up of any type'
        order by a.received_at desc, z.sent_at desc limit 1
    ) last on true
    where o.message = m.position and not exists (
        select from receipts r where r.message = m.position and r.outcome <> 'received' and (
            r.agent = f.sender or f.sender is null and exists (
                select from episode_members a where (a.episode_id, a.agent, a.kind) = (o.episode_id, r.agent, o.consumer))))
    group by 1
    union all
    select coalesce(f.writer, o.consumer), min(f.created_at), max(f.created_at)
    from obligations o join follow_ups a on (a.match_key, a.episode_id) = (o.match_key, o.episode_id)
    join file_rows f on f.key = a.file
    where o.message = m.position and o.follow_up_file is not null and not exists (
        select from receipts r where r.message = m.position and r.agent = f.writer and r.outcome <> 'received')
    group by 1
) inferred
union all
select m.message_id, m.episode_id, coalesce(nullif(o.consumer, '*'), o.group_id), greatest(o.committed_at, m.sent_at),
       null, 'received', 'broker', null, m.position
from messages m cross join lateral (
    select consumer, group_id, min(committed_at) as committed_at from obligations o
    where o.message = m.position and committed_at is not null and commit_doubt is null
      and coalesce(evidence, 'broker') = 'broker'
    group by 1, 2
) o
where not exists (
    select from receipts r join episode_members a on (a.episode_id, a.agent) = (m.episode_id, r.agent)
    where r.message = m.position and o.consumer in ('*', a.kind));
call episoded_log.describe('consumptions', 'Who took which message, and what came of it.', '{
    "message_id": "The message; for one that was never seen, the id or hash that the receipt gives.",
    "episode_id": "The message''s episode.",
    "consumer": "The agent, by name; its kind, where a follow-up names no sender, or only the broker shows it.",
    "consumed_at": "When it began; if inferred, when it sent its first follow-up; from the broker, when its commit was read.",
    "finished_at": "When it finished; if inferred, when it sent its last follow-up.",
    "outcome": "received, handled or failed.",
    "evidence": "Strongest first: recorded (a receipt), inferred (a follow-up, or a file row in the monitor) or broker (a committed offset; a STOMP subscription shows no consumption).",
    "error": "What the agent reported.",
    "position": "The message''s position; null for a message that was never seen."
}');

create or replace view episoded.spans as
select episode_id, consumer as participant_id, 'handling' as phase, consumed_at as started_at,
       finished_at as ended_at, position, outcome, evidence
from episoded.consumptions where episode_id is not null and finished_at is not null and outcome <> 'received'
union all
select t.episode_id, 'job-' || j.job_id, span.phase, span.started_at, span.ended_at, null, span.outcome, 'recorded'
from tasks t join jobs j using (task_id), lateral (values
    ('queued', j.created_at, coalesce(j.started_at, j.ended_at),
     case when j.started_at is null and j.ended_at is not null then j.status end),
    ('running', j.started_at, j.ended_at, case when j.ended_at is not null then j.status end)
) span (phase, started_at, ended_at, outcome)
where t.episode_id is not null and span.started_at is not null
union all
select episode_id, worker, 'running', started_at, ended_at, position, case when ended_at is not null then stage end,
       'recorded'
from file_work where started_at is not null and not in_job;
call episoded_log.describe('spans', 'What each participant was doing, and when.', '{
    "episode_id": "The episode.",
    "participant_id": "The lane.",
    "phase": "handling for an agent; queued or running for a worker.",
    "started_at": "Its start.",
    "ended_at": "Null while it lasts.",
    "position": "The position of the message being handled.",
    "outcome": "How it ended: handled or failed; a job''s final status; the stage that a slice reached.",
    "evidence": "recorded or inferred."
}');
