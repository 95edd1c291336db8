-- These two views are declared in this part because `open_alerts`, `integrity` and `caused_by` read its tables.

create or replace view episoded.episodes as
select e.episode_id, e.workflow, e.namespace, e.run_id, e.status, e.first_at as started_at,
       case when e.status not in ('running', 'draining', 'stale') then e.last_at end as ended_at,
       case when e.archived then nullif(z.execution -> 'parameters', 'null') else x.parameters end as parameters,
       e.message_count,
       (select count(*) from alerts a where a.episode_id = e.episode_id and a.resolved_at is null) as open_alerts,
       e.last_at as last_activity_at, e.end_at as end_announced_at, e.live,
       case when e.archived then z.execution ->> 'status' else x.status end as reported_status,
       case when e.archived then (z.execution ->> 'ended_at')::timestamptz else x.ended_at end as reported_end_at,
       case when e.archived then z.execution ->> 'run_state' else x.run_state end as run_state,
       case when e.archived then z.execution ->> 'executed_by' else x.executed_by end as executed_by,
       case when e.archived and i.integrity = 'intact' and late_messages(e.episode_id) > 0 then 'unverified'
            else coalesce(i.integrity, 'pending') end as integrity,
       case when e.archived and i.integrity = 'intact' and late_messages(e.episode_id) > 0
            then 'messages came after it was archived, and cannot be judged until its file is imported'
            else i.reason end as integrity_reason,
       e.variant, z.archived_at, z.file as archive_file,
       case when e.archived then late_messages(e.episode_id) else 0 end as late_message_count
from episodes e left join episode_integrity i using (episode_id) left join archived_episodes z using (episode_id)
-- A query that reads none of its columns, such as a count, skips a join on a key. It would not skip a lateral one.
left join executions x on x.execution_key = (
    select execution_key from executions own where own.episode_id = e.episode_id order by started_at desc limit 1);
call episoded_log.describe('episodes', 'One row for each execution of a workflow.', '{
    "episode_id": "The execution id; id~2 where the id was used again.",
    "workflow": "The name of the workflow.",
    "namespace": "The namespace that it ran in.",
    "run_id": "The run that it owns.",
    "status": "running, draining, completed, failed, terminated or stale.",
    "started_at": "The first thing known of it.",
    "ended_at": "The last thing known of it, once it has ended; null while it runs, drains or is stale.",
    "parameters": "Its configuration, where the monitor has it.",
    "message_count": "Its rows in messages; once it is archived, those in its file.",
    "open_alerts": "Its open alerts, acknowledged or not.",
    "last_activity_at": "The last thing known of it so far.",
    "end_announced_at": "When its end was first announced.",
    "live": "Whether its latest message came from a live source rather than an import.",
    "reported_status": "The execution''s status in the monitor; null where that was not read.",
    "reported_end_at": "The execution''s end in the monitor. Agents and jobs may go on after it.",
    "run_state": "The run''s phase, state and substate in the monitor.",
    "executed_by": "Who started it, as the monitor has it.",
    "integrity": "intact, lossy, unverified (the record cannot tell, or nothing was checked) or pending.",
    "integrity_reason": "Why it is unverified.",
    "variant": "Of its workflow, where the profile tells variants apart by their messages.",
    "archived_at": "When its events left the log; null while they are there.",
    "archive_file": "The file that they were written to. Importing it brings them back.",
    "late_message_count": "The messages that came after it was archived. They are in messages, and have no verdicts."
}');

create or replace view episoded.messages as
select m.message_id, m.episode_id, m.namespace, m.run_id, m.msg_type, m.sender,
       m.destination, m.sent_at,
       case when not exists (select from masks) then m.fields else coalesce(
           (select payload from shown_payloads s where s.position = coalesce(m.best_delivery, m.position)), '{}')
       end as payload,
       coalesce(
           (select c.message_id from sends s join message_refs r on r.ref = s.cause_ref
            join messages c on c.position = r.message
            where s.digest = m.digest and s.outcome = 'sent'
            order by c.namespace is distinct from m.namespace, abs(extract(epoch from m.sent_at - c.sent_at)) limit 1),
           (select c.message_id from follow_ups a
            join obligations o on (o.match_key, o.episode_id) = (a.match_key, a.episode_id)
            join messages c on c.position = o.message
            where a.message = m.position and o.message <> a.message and a.received_at >= coalesce(o.not_before, '-infinity')
              and (a.sent_at >= o.sent_at or a.received_at >= o.answered_at)
            order by c.sent_at > m.sent_at, abs(extract(epoch from m.sent_at - c.sent_at)), c.message_id limit 1)
       ) as caused_by,
       m.position, m.received_at, m.execution_id, m.file_name as filename, encode(m.digest, 'hex') as sha256,
       coalesce(m.sender, (select agent from unsigned_messages u where u.position = m.position),
                'to ' || m.destination) as lane
from message_payloads m;
call episoded_log.describe('messages', 'One row for each message, however many sources saw it.', '{
    "message_id": "Its own id, unique within its namespace; else a hash of its content, with ~2 for a repeat.",
    "episode_id": "Null while nothing places it.",
    "namespace": "As it gives it.",
    "run_id": "As it gives it.",
    "msg_type": "As it gives it.",
    "sender": "As it gives it.",
    "destination": "The topic or queue.",
    "sent_at": "The sender''s stamp; the broker''s time where that is missing or more than five minutes off.",
    "payload": "The body, with tokens for masked values. What jsonb cannot hold is repaired; events keeps the bytes.",
    "caused_by": "The message that it answers, as recorded or as a follow-up.",
    "position": "Of the event that first brought it. Unique, and the quickest key for joins.",
    "received_at": "When capture took it. Deadlines run on this.",
    "execution_id": "As it gives it; often null.",
    "filename": "The file that it is about.",
    "sha256": "Of the body''s bytes.",
    "lane": "Its sender; else who recorded sending it, or was expected to answer with it; else the word to, and its destination."
}');
