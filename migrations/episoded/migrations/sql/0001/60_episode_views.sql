create view episoded.episodes as
select e.episode_id, e.workflow, e.namespace, e.run_id, e.status, e.first_at as started_at,
       case when e.status not in ('running', 'draining', 'stale') then e.last_at end as ended_at,
       x.parameters, e.message_count,
       (select count(*) from alerts a where a.episode_id = e.episode_id and a.resolved_at is null) as open_alerts,
       e.last_at as last_activity_at, e.end_at as end_announced_at, e.live,
       x.status as reported_status, x.ended_at as reported_end_at, x.run_state, x.executed_by
from episodes e
left join lateral (
    select * from executions x where x.episode_id = e.episode_id order by x.started_at desc limit 1
) x on true;
call episoded_log.describe('episodes', 'One row for each execution of a workflow.', '{
    "episode_id": "The execution id; id~2 where the id was used again.",
    "workflow": "The name of the workflow.",
    "namespace": "The namespace that it ran in.",
    "run_id": "The run that it owns.",
    "status": "running, draining, completed, failed, terminated or stale.",
    "started_at": "The first thing known of it.",
    "ended_at": "The last thing known of it, once it has ended; null while it runs, drains or is stale.",
    "parameters": "Its configuration, where the monitor tells it.",
    "message_count": "Its rows in messages.",
    "open_alerts": "Its open alerts, acknowledged or not.",
    "last_activity_at": "The last thing known of it so far.",
    "end_announced_at": "When its end was first announced.",
    "live": "Whether its latest message came from a live source rather than an import.",
    "reported_status": "The execution''s status in the monitor; null where that was not read.",
    "reported_end_at": "The execution''s end in the monitor. Agents and jobs may go on after it.",
    "run_state": "The run''s phase, state and substate in the monitor.",
    "executed_by": "Who started it, as the monitor tells it."
}');

create view agent_lanes as
select m.episode_id, m.agent, m.kind, least(life.first_born_at, m.first_at) as born_at,
       -- A killed agent may have gone on sending after its last heartbeat.
       case when life.witness = 'monitor' and life.exit_evidence = 'inferred' then greatest(life.exited_at, m.last_at)
            else life.exited_at end as exited_at,
       life.exit_evidence, case when m.runner then 'runner' else 'agent' end as role,
       greatest(m.last_at, life.last_seen_at) as last_seen_at, m.records,
       life.hostname, life.pid, life.exit_code, life.signal, life.exit_reason, life.subscriptions
from members m
left join lateral (
    select l.*, min(l.born_at) over () as first_born_at
    from presences p join lives l using (agent, namespace, witness, born_at)
    where (p.episode_id, p.agent) = (m.episode_id, m.agent)
    order by l.witness = 'record' desc, l.born_at desc limit 1
) life on true;

create view episoded.participants as
select episode_id, agent as participant_id, kind,
       row_number() over (partition by episode_id order by role = 'worker', role = 'agent', born_at, agent)::integer as lane,
       born_at, exited_at, exit_evidence, role, last_seen_at, records,
       hostname, pid, exit_code, signal, exit_reason, subscriptions, task_id, site
from (
    select *, null::text as task_id, null::text as site from agent_lanes
    union all
    select episode_id, worker, 'worker', born_at, exited_at, case when exited_at is not null then 'observed' end,
           'worker', last_seen_at, false, host, null, null, null, error, null, task_id, site
    from workers
) lanes;
call episoded_log.describe('participants', 'Who took part in each episode: one lane each.', '{
    "episode_id": "The episode.",
    "participant_id": "The name of the agent or worker.",
    "kind": "The kind of agent, which the profile reads from its name unless it declared one.",
    "lane": "Its place from the top, from 1: runners, agents, then workers, each in order of birth.",
    "born_at": "Its start, or else its first message.",
    "exited_at": "Its exit, if known.",
    "exit_evidence": "announced (in a record), observed (by another system) or inferred (from silence).",
    "role": "runner, agent or worker.",
    "last_seen_at": "Its last sign of life.",
    "records": "Whether it reports what it consumes.",
    "hostname": "Where it ran.",
    "pid": "Its process id.",
    "exit_code": "As reported.",
    "signal": "The signal that ended it.",
    "exit_reason": "As reported.",
    "subscriptions": "The destinations that it listened to.",
    "task_id": "For a worker, its task.",
    "site": "For a worker, its site."
}');

create view episoded.messages as
select m.message_id, m.episode_id, m.namespace, m.run_id, m.msg_type, m.sender,
       m.destination, m.sent_at, m.fields as payload,
       coalesce(
           (select c.message_id from causes join refs on refs.ref = causes.cause join messages c on c.position = refs.message
            where causes.effect = m.digest
            order by c.namespace is distinct from m.namespace, abs(extract(epoch from m.sent_at - c.sent_at)) limit 1),
           (select c.message_id from answers a
            join obligations o on (o.match_key, o.episode_id) = (a.match_key, a.episode_id)
            join messages c on c.position = o.message
            where a.message = m.position and o.message <> a.message and a.received_at >= coalesce(o.not_before, '-infinity')
            order by c.sent_at > m.sent_at, abs(extract(epoch from m.sent_at - c.sent_at)), c.message_id limit 1)
       ) as caused_by,
       m.position, m.received_at, m.execution_id, m.file_name as filename, encode(m.digest, 'hex') as sha256
from payloads m;
call episoded_log.describe('messages', 'One row for each message, however many sources saw it.', '{
    "message_id": "Its own id, unique within its namespace; else a hash of its content, with ~2 for a twin.",
    "episode_id": "Null while nothing places it.",
    "namespace": "As it gives it.",
    "run_id": "As it gives it.",
    "msg_type": "As it gives it.",
    "sender": "As it gives it.",
    "destination": "The topic or queue.",
    "sent_at": "The sender''s stamp; the broker''s time where that is missing or more than five minutes off.",
    "payload": "The body. What jsonb cannot hold is repaired; events keeps the bytes.",
    "caused_by": "The message that it answers, as recorded or as a follow-up.",
    "position": "Of the event that first brought it. Unique, and the quickest key for joins.",
    "received_at": "When capture took it. Deadlines run on this.",
    "execution_id": "As it gives it; often null.",
    "filename": "The file that it tells of.",
    "sha256": "Of the body''s bytes."
}');

create view file_steps as
select m.episode_id, m.file_name as filename, r.kind, m.file_parent as parent, r.stage, r.rank,
       null::text as worker, m.sent_at as at, m.sent_at as last_at
from messages m join file_rules r on r.id = m.file_rule
union all
select m.episode_id, m.file_parent, null, null, r.parent_stage, r.parent_rank, null, m.sent_at, m.sent_at
from messages m join file_rules r on r.id = m.file_rule
where m.file_parent is not null and r.parent_stage is not null
union all
select x.episode_id, f.name, f.kind, f.parent, f.stage, f.rank, case when f.worker is null then 'job-' || f.job_id end,
       f.created_at, greatest(f.created_at, f.started_at, f.ended_at)
from executions x join file_rows f using (execution)
union all
select x.episode_id, f.parent, null, null, f.parent_stage, f.parent_rank, null, f.created_at, f.created_at
from executions x join file_rows f using (execution) where f.parent is not null and f.parent_stage is not null
union all
select episode_id, filename, null, null, null, null, worker, null, null from file_work
union all
select t.episode_id, input, null, null, j.stage, j.rank, 'job-' || j.job_id, null,
       greatest(j.created_at, j.started_at, j.ended_at)
from tasks t join jobs j using (task_id), unnest(j.inputs) input where t.episode_id is not null;

create view ranked_files as
select episode_id, filename, min(kind) as kind, min(parent) as parent,
       (array_agg(stage order by rank desc nulls last, stage))[1] as stage, max(rank) as rank,
       (array_agg(worker order by rank desc nulls first, last_at desc, worker)
        filter (where worker is not null))[1] as worker,
       min(at) as created_at, max(last_at) as updated_at
from file_steps group by episode_id, filename having min(kind) is not null;

create view episoded.files as
select episode_id, filename, kind, parent, stage, worker, created_at, updated_at from ranked_files;
call episoded_log.describe('files', 'The files of each episode.', '{
    "episode_id": "The episode.",
    "filename": "Its name.",
    "kind": "As the profile calls it: in the built-in one, stf, tf or slice.",
    "parent": "The file that it was made from.",
    "stage": "The furthest stage that it was seen to reach.",
    "worker": "The lane of the worker that processed it.",
    "created_at": "When it was first told of.",
    "updated_at": "When it was last told of."
}');

create view episoded.gaps as
select source, started_at, ended_at, reason, healed from gaps;
call episoded_log.describe('gaps', 'Periods in which a source was blind.', '{
    "source": "The source.",
    "started_at": "The last moment at which it is known to have seen everything.",
    "ended_at": "Null while it lasts.",
    "reason": "What happened.",
    "healed": "Whether the monitor''s copy has filled in the messages."
}');

create view episoded.rejects as
select position, reason from rejects;
call episoded_log.describe('rejects', 'Events that could not be read. They stay in the log.', '{
    "position": "The row of events.",
    "reason": "What is wrong with it."
}');
