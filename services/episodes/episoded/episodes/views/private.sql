-- An outage of the monitor's database hides nothing that crossed the bus.
create view bus_gaps as select * from gaps where source <> 'monitor';

-- Every hash by which a record may name a message.
create view message_refs as
select digest as ref, position as message from messages
union all
select ref, message from message_aliases;

-- Messages with their payloads, most of which are read from the log. So is the envelope of one that was seen on the bus.
create view message_payloads as
select m.*, coalesce(m.payload, (select convert_from(e.body, 'UTF8')::jsonb
                                 from episoded_log.events e where e.position = m.position), '{}') as fields,
       (select e.headers::text from episoded_log.events e
        where e.position = coalesce(m.best_delivery, m.position) and m.witness = 0) as headers,
       (select e.origin::text from episoded_log.events e
        where e.position = coalesce(m.best_delivery, m.position) and m.witness = 0) as origin
from messages m;

-- The payload of each event's message, where it may be shown.
create view shown_payloads as
select position, payload from masked_events where not (select outdated from masks);

-- Text with the values of masked fields replaced, the longest first. It splits words as masking/masker.py does.
create function mask_text(written text) returns text language sql stable strict security definer
begin atomic
    with recursive found as (
        select row_number() over (order by length(value) desc, token) as number, value, token
        from masked_values where strpos(written, value) > 0 and first_words = any(array(
            select array_to_string(words[start:start + more], ' ')
            from regexp_split_to_array(written, '[\x01-\x2f\x3a-\x40\x5b-\x60\x7b-\x7f]+') words,
                 generate_subscripts(words, 1) start, generate_series(0, 2) more))
    ), steps (number, masked) as (
        select 0::bigint, written
        union all
        select f.number, replace(s.masked, f.value, f.token) from steps s join found f on f.number = s.number + 1
    )
    select masked from steps order by number desc limit 1;
end;

-- An error or a log line may come before the message whose value it quotes, so it is masked as it is read.
create function shown_text(written text) returns text language sql stable strict security definer
return case when exists (select from masks) then mask_text(written) else written end;

create view shown_log_lines as
select key, agent, logged_at, level, position,
       case when exists (select from masks) then mask_text(message) else message end as message
from log_lines;

-- The agents of each episode: those that acted in it, and those that were alive meanwhile.
create view episode_members as
select episode_id, agent,
       coalesce(min(declared_kind), min(kind)) as kind, min(declared_kind) as declared_kind,
       bool_or(runner) as runner, bool_or(records) as records, min(first_at) as first_at, max(last_at) as last_at
from (
    select episode_id, agent, kind, null as declared_kind, runner, records, first_at, last_at from episode_agents
    union all
    select episode_id, agent, kind, declared_kind, false, witness = 'record', null, null from episode_sessions
) ways group by episode_id, agent;

-- An agent's last report before a time, of those that are in the log before a position. There is always one row.
create function previous_report(of_agent text, in_namespace text, before_time timestamptz, before_position bigint)
returns table (dropped bigint, started_at timestamptz) language sql stable parallel safe
begin atomic
    select r.dropped, coalesce(least(r.at, r.received_at), 'epoch')
    from (select) always left join (
        select * from agent_reports
        where (agent, namespace) = (of_agent, in_namespace) and at < before_time and position < before_position
          and report_type <> 'seen'
        order by at desc limit 1
    ) r on true;
end;

-- An agent's receipts may be missing from its previous report up to one that says that it has dropped records.
create view dropped_records as
select r.agent, r.namespace, r.kind, r.at, r.position, previous.started_at, r.received_at as ended_at,
       r.dropped is distinct from previous.dropped as grew
from agent_reports r, previous_report(r.agent, r.namespace, r.at, 9223372036854775807) previous
where r.dropped > 0;

-- One row for each file that a slice worker took. A worker that is a known job shares that job's lane.
create view file_work as
select w.episode_id, w.filename, coalesce('job-' || j.job_id, w.worker) as worker, j.job_id is not null as in_job,
       w.queued_at, w.started_at, w.ended_at, w.stage, w.position
from (
    select episode_id, filename, (array_agg(worker order by position nulls first))[1] as worker, max(job_id) as job_id,
           min(queued_at) as queued_at, min(started_at) as started_at, max(ended_at) as ended_at,
           (array_agg(stage order by rank desc))[1] as stage, max(position) as position
    from (
        select x.episode_id, f.name as filename, f.worker, f.job_id, f.created_at as queued_at, f.started_at,
               f.ended_at, f.stage, f.rank, null::bigint as position
        from executions x join file_rows f using (execution_key) where f.worker is not null
        union all
        select m.episode_id, m.file_name, m.file_worker, r.job_id, null, r.started_at,
               coalesce(r.ended_at, m.sent_at), rule.stage, rule.rank, m.position
        from messages m join file_rules rule on rule.id = m.file_rule left join worker_results r on r.message = m.position
        where m.file_worker is not null
    ) sources where episode_id is not null group by episode_id, filename
) w
left join (jobs j join tasks t using (task_id)) on j.job_id = w.job_id and t.episode_id = w.episode_id;

-- The lanes of PanDA's jobs, and of slice workers that are neither a known job nor an agent.
create view workers as
select t.episode_id, 'job-' || j.job_id as worker, j.created_at as born_at, j.ended_at as exited_at,
       greatest(j.created_at, j.started_at, j.ended_at) as last_seen_at, j.host, j.error, j.task_id, j.site
from tasks t join jobs j using (task_id) where t.episode_id is not null
union all
select episode_id, worker, min(coalesce(started_at, ended_at, queued_at)), null,
       max(greatest(queued_at, started_at, ended_at)), null, null, null, null
from file_work w where not in_job
 and not exists (select from episode_members m where (m.episode_id, m.agent) = (w.episode_id, w.worker))
group by episode_id, worker;

-- The lanes of agents. An agent's own records outrank an exit that the broker saw, and that outranks the monitor.
-- Of one witness's sessions, the latest counts.
create view agent_lanes as
select m.episode_id, m.agent, m.kind, least(session.first_born_at, m.first_at) as born_at,
       -- A killed agent may have gone on sending after its last heartbeat.
       case when session.witness = 'monitor' and session.exit_evidence = 'inferred' then greatest(session.exited_at, m.last_at)
            else session.exited_at end as exited_at,
       session.exit_evidence, case when m.runner then 'runner' else 'agent' end as role,
       greatest(m.last_at, session.last_seen_at) as last_seen_at, m.records,
       coalesce(session.hostname, session.monitor_hostname) as hostname, coalesce(session.pid, session.monitor_pid) as pid,
       session.exit_code, session.signal, session.exit_reason, session.subscriptions
from episode_members m
left join lateral (
    select l.*, min(l.born_at) over () as first_born_at,
           max(l.hostname) filter (where l.witness = 'monitor') over same_source as monitor_hostname,
           max(l.pid) filter (where l.witness = 'monitor') over same_source as monitor_pid
    from episode_sessions p join agent_sessions l using (agent, namespace, witness, born_at)
    where (p.episode_id, p.agent) = (m.episode_id, m.agent)
    window same_source as (partition by l.witness = 'record')
    order by l.witness = 'record' desc,
             l.witness = 'broker' and l.exited_at is not null and l.born_at = max(l.born_at) over (partition by l.witness) desc,
             l.witness = 'monitor' desc, l.born_at desc limit 1
) session on true;

-- A log line is in each episode that its agent was serving.
create view episode_logs as
select e.episode_id, l.*
from episodes e join episode_members m using (episode_id)
join shown_log_lines l on l.agent = m.agent and l.logged_at between e.first_at and e.last_at + coalesce(e.silence_limit, '0');

-- Everything that says how far a file has got.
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
from executions x join file_rows f using (execution_key)
union all
select x.episode_id, f.parent, null, null, f.parent_stage, f.parent_rank, null, f.created_at, f.created_at
from executions x join file_rows f using (execution_key) where f.parent is not null and f.parent_stage is not null
union all
select episode_id, filename, null, null, null, null, worker, null, null from file_work
union all
select t.episode_id, input, null, null, j.stage, j.rank, 'job-' || j.job_id, null,
       greatest(j.created_at, j.started_at, j.ended_at)
from tasks t join jobs j using (task_id), unnest(j.inputs) input where t.episode_id is not null;

-- Each file, at the furthest stage that it reached.
create view ranked_files as
select episode_id, filename, min(kind) as kind, min(parent) as parent,
       (array_agg(stage order by rank desc nulls last, stage))[1] as stage, max(rank) as rank,
       (array_agg(worker order by rank desc nulls first, last_at desc, worker)
        filter (where worker is not null))[1] as worker,
       min(at) as created_at, max(last_at) as updated_at
from file_steps group by episode_id, filename having min(kind) is not null;
