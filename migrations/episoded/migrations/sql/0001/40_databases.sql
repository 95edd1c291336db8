-- What was read from the monitor's and PanDA's databases. Of each row there, the version read last stands.

create table mirrored (
    key      bytea primary key,  -- a hash of its table and its key there
    digest   bytea not null,
    read_at  timestamptz not null,
    position bigint not null,
    owner    text not null  -- an execution's key, 'task ID' or 'agent NAME'; else ''
);
create index on mirrored (owner);

-- Every version, so that `archive` can take a row away whole.
create table row_versions (
    position bigint primary key,
    key      bytea not null
);
create index on row_versions (key);

-- The period that an owner's rows tell of, and when it was last heard from.
create table extents (
    owner    text primary key,
    first_at timestamptz,
    last_at  timestamptz,
    heard_at timestamptz not null,
    live     boolean not null
);

-- A reset monitor uses its ids again, so the key is the id with the start time.
create table executions (
    execution    text primary key,
    execution_id text not null,
    status       text,
    outcome      text,
    started_at   timestamptz not null,
    ended_at     timestamptz,
    executed_by  text,
    run_state    text,
    parameters   jsonb,
    unread       text[] not null,  -- what the monitor would not give: 'message', or kinds of file
    live         boolean not null,
    episode_id   text
);
create index on executions (execution_id);
create index on executions (episode_id);

create table file_rows (
    id           bigint primary key,  -- negative, so that `answers` can hold it beside messages' positions
    execution    text not null,
    kind         text not null,
    name         text not null,
    parent       text,
    stage        text not null,
    rank         integer not null,
    parent_stage text,
    parent_rank  integer,
    writer       text,
    worker       text,
    job_id       text,
    created_at   timestamptz not null,
    started_at   timestamptz,
    ended_at     timestamptz
);
create index on file_rows (execution);
create index on file_rows (execution) where worker is not null;

-- What a worker's message tells of its work on a file.
create table results (
    message    bigint primary key,
    job_id     text,
    started_at timestamptz,
    ended_at   timestamptz
);
create index on messages (episode_id) where file_worker is not null;

create index on lives (last_seen_at) where witness = 'monitor' and exited_at is null;

create table log_lines (
    id        bigint primary key,
    agent     text not null,
    logged_at timestamptz not null,
    level     text,
    message   text,
    position  bigint not null
);
create index on log_lines (agent, logged_at);

-- What ties a task to an episode. The lowest `way` that leads to one counts.
create table claims (
    task_id      text,
    way          smallint,  -- 1 submitted, 2 named by a file or a result, 3 a run in its name, 4 a campaign
    execution_id text,
    namespace    text,
    run_id       text,
    at           timestamptz not null,
    name         text,
    site         text,
    position     bigint not null,
    primary key (task_id, way, execution_id, namespace, run_id)
);
create index on claims (execution_id);
create index on claims (run_id);

-- A task that is claimed, but not yet read, has no status.
create table tasks (
    task_id    text primary key,
    name       text,
    site       text,
    status     text,
    open       boolean not null default false,
    created_at timestamptz,
    started_at timestamptz,
    ended_at   timestamptz,
    error      text,
    episode_id text,
    way        smallint
);
create index on tasks (episode_id);
create index on tasks (task_id) where open;

create table jobs (
    job_id       text primary key,
    task_id      text not null,
    name         text,
    site         text,
    host         text,
    status       text not null,
    attempt      bigint,
    created_at   timestamptz not null,
    started_at   timestamptz,
    ended_at     timestamptz,
    error        text,
    inputs       text[],
    outputs      text[],
    output_bytes bigint,
    stage        text,  -- that its inputs have reached
    rank         integer
);
create index on jobs (task_id);

-- An episode's executions and tasks, summed up.
create table summaries (
    episode_id text primary key,
    first_at   timestamptz not null,
    last_at    timestamptz not null,
    heard_at   timestamptz not null,
    live       boolean not null,
    outcome    text,
    end_at     timestamptz,
    open_tasks bigint not null,
    campaign   boolean not null
);

-- 'awaiting' is a verdict whose deadline has passed on the bus, but not yet in the monitor.
create index on obligations (deadline) where verdict = 'awaiting';
create view awaited_rows as select episode_id, deadline from obligations where verdict = 'awaiting';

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
        from executions x join file_rows f using (execution) where f.worker is not null
        union all
        select m.episode_id, m.file_name, m.file_worker, r.job_id, null, r.started_at,
               coalesce(r.ended_at, m.sent_at), rule.stage, rule.rank, m.position
        from messages m join file_rules rule on rule.id = m.file_rule left join results r on r.message = m.position
        where m.file_worker is not null
    ) told where episode_id is not null group by episode_id, filename
) w
left join (jobs j join tasks t using (task_id)) on j.job_id = w.job_id and t.episode_id = w.episode_id;

create view workers as
select t.episode_id, 'job-' || j.job_id as worker, j.created_at as born_at, j.ended_at as exited_at,
       greatest(j.created_at, j.started_at, j.ended_at) as last_seen_at, j.host, j.error, j.task_id, j.site
from tasks t join jobs j using (task_id) where t.episode_id is not null
union all
select episode_id, worker, min(coalesce(started_at, ended_at, queued_at)), null,
       max(greatest(queued_at, started_at, ended_at)), null, null, null, null
from file_work w where not in_job
 and not exists (select from members m where (m.episode_id, m.agent) = (w.episode_id, w.worker))
group by episode_id, worker;

create view episode_logs as
select e.episode_id, l.*
from episodes e join members m using (episode_id)
join log_lines l on l.agent = m.agent and l.logged_at between e.first_at and e.last_at + coalesce(e.patience, '0');
