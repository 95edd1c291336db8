create view episoded.consumptions as
select coalesce(m.message_id, r.consumed_id, encode(r.ref, 'hex')) as message_id, m.episode_id, r.agent as consumer,
       r.at as consumed_at, r.finished_at, r.outcome, 'recorded' as evidence, r.error, m.position
from receipts r left join messages m on m.position = r.message
union all
select m.message_id, m.episode_id, inferred.sender, inferred.sent_at, inferred.last_at, 'handled', 'inferred', null,
       m.position
from messages m cross join lateral (
    select f.sender, min(f.sent_at) as sent_at, max(coalesce(last.sent_at, f.sent_at)) as last_at
    from obligations o join messages f on f.position = o.answer
    left join lateral (
        select z.sent_at from answers a join messages z on z.position = a.message
        where (a.match_key, a.episode_id) = (o.match_key, o.episode_id) and o.not_before is null
        order by a.received_at desc, z.sent_at desc limit 1
    ) last on true
    where o.message = m.position and not exists (
        select from receipts r where r.message = m.position and r.agent = f.sender and r.outcome <> 'received')
    group by f.sender
    union all
    select coalesce(f.writer, o.consumer), min(f.created_at), max(f.created_at)
    from obligations o join file_rows first on first.id = o.answer
    join answers a on (a.match_key, a.episode_id) = (o.match_key, o.episode_id) join file_rows f on f.id = a.message
    where o.message = m.position and o.answer < 0 and not exists (
        select from receipts r where r.message = m.position and r.agent = f.writer and r.outcome <> 'received')
    group by 1
) inferred;
call episoded_log.describe('consumptions', 'Who took which message, and what came of it.', '{
    "message_id": "The message; for one that was never seen, the id or hash that the receipt gives.",
    "episode_id": "The message''s episode.",
    "consumer": "The agent, by name.",
    "consumed_at": "When it began; if inferred, when it sent its first follow-up.",
    "finished_at": "When it finished; if inferred, when it sent its last follow-up.",
    "outcome": "received, handled or failed.",
    "evidence": "recorded (a receipt) or inferred (a follow-up, or a file row in the monitor).",
    "error": "What the agent reported.",
    "position": "The message''s position; null for a message that was never seen."
}');

create view episoded.verdicts as
select m.message_id, m.episode_id, m.msg_type, o.consumer,
       -- Evidence that came during a backlog stands as timely until a watermark works out its deadline.
       case when o.verdict = 'pending' and o.evidence_at is not null then 'consumed'
            when o.verdict = 'awaiting' then 'pending' else o.verdict end as verdict,
       coalesce(o.reason, case
           when o.evidence_at is null then 'the deadline has not passed on every source'
           else format('%s was seen after %s s%s',
               case when o.answer < 0 and o.evidence_at >= (
                        select min(received_at) from answers where (message, match_key) = (o.answer, o.match_key))
                    then 'inferred: a matching file row'
                    when o.answer is null or o.answer < 0 or o.evidence_at < (select received_at from messages where position = o.answer)
                    then 'a receipt' else 'inferred: a matching ' || o.follow_up end,
               round(greatest(0, extract(epoch from o.evidence_at - o.received_at)), 1),
               case when o.verdict = 'late' then ', past the deadline'
                    when o.evidence_at > o.received_at + o.within then ', while the consumer worked through a backlog' end)
       end) as reason,
       m.position, coalesce(o.deadline, o.received_at + o.within) as deadline,
       case when o.verdict in ('unconsumed', 'failed')
            then alert_id(o.episode_id, o.namespace, o.verdict, o.msg_type, o.consumer) end as alert_id
from obligations o join messages m on m.position = o.message
union all
select m.message_id, m.episode_id, m.msg_type, i.consumer, 'unexpected',
       format('%s acted on it, and the profile does not allow for %s', i.agent, i.consumer), m.position, null,
       alert_id(i.episode_id, i.namespace, 'unexpected', i.msg_type, i.consumer)
from intrusions i join messages m on m.position = i.message;
call episoded_log.describe('verdicts', 'One row for each message and each expectation that applies to it.', '{
    "message_id": "The message.",
    "episode_id": "Its episode.",
    "msg_type": "Its type.",
    "consumer": "The kind of agent; * is anyone.",
    "verdict": "consumed, late, failed, pending, unknown, unconsumed or unexpected.",
    "reason": "What was and was not seen.",
    "position": "The message''s position.",
    "deadline": "A backlog may stretch it while the verdict is pending.",
    "alert_id": "The alert that gathers it, if it is a fault."
}');

create view episoded.mutes as
select * from (
    select distinct on (namespace, kind) namespace, kind, at as muted_at, until, who as muted_by, why as reason
    from mutes order by namespace, kind, position desc
) latest where until > now();
call episoded_log.describe('mutes', 'The mutes in force now.', '{
    "namespace": "Null for all.",
    "kind": "The kind of alert; null for all.",
    "muted_at": "When it was set.",
    "until": "When it runs out.",
    "muted_by": "Who set it.",
    "reason": "Why."
}');

create view episoded.alerts as
select a.alert_id, nullif(a.episode_id, '') as episode_id, a.namespace, a.kind, a.msg_type, a.consumer, a.message_count,
       case when a.resolved_at is null then 'open' else 'resolved' end as state, a.raised_at,
       ack.at as acknowledged_at, ack.who as acknowledged_by, ack.why as acknowledged_reason, a.resolved_at,
       exists (select from episoded.mutes m where coalesce(m.kind, a.kind) = a.kind
                                              and (m.namespace is null or m.namespace = a.namespace)) as muted,
       case a.kind
           when 'run_stalled' then 'the run fell silent with no end'
           when 'run_failed' then 'the run failed'
           when 'agent_lost' then coalesce(
               (select string_agg(distinct l.agent || ' ' || l.how, '; ') from losses l
                where l.episode_id = a.episode_id and l.kind = a.consumer), a.consumer || ' was lost')
           else format('%s %s %s %s', a.message_count, coalesce(a.msg_type, 'untyped'),
                       case a.kind when 'unconsumed' then 'unconsumed by' when 'failed' then 'failed in'
                                   else 'acted on unexpectedly by' end,
                       case a.consumer when '*' then 'anyone' else a.consumer end)
       end as summary, a.live
from alerts a
left join lateral (
    select * from acks k where k.alert_id = a.alert_id and k.message_count >= a.message_count and k.position > a.renewed
    order by k.position desc limit 1
) ack on true;
call episoded_log.describe('alerts', 'The faults of one episode, kind, message type and consumer, as one row.', '{
    "alert_id": "A hash of those four, so it stays the same through a rebuild.",
    "episode_id": "Null for messages in no episode, which are gathered by namespace.",
    "namespace": "Where it happened.",
    "kind": "unconsumed, unexpected, failed, agent_lost, run_stalled or run_failed.",
    "msg_type": "Null where it is not about messages.",
    "consumer": "The kind of agent.",
    "message_count": "The messages at fault; once resolved, the last such count.",
    "state": "open or resolved.",
    "raised_at": "When its earliest fault became one.",
    "acknowledged_at": "Null again if more messages fall at fault, another agent is lost, or it opens anew.",
    "acknowledged_by": "Who acknowledged it.",
    "acknowledged_reason": "Why.",
    "resolved_at": "When late evidence cleared it.",
    "muted": "Whether a mute covers it now.",
    "summary": "The alert in a few words.",
    "live": "Whether it came from a live source. Only those notify."
}');

create view episoded.spans as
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
