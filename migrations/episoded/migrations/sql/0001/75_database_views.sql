create view episoded.tasks as
select t.episode_id, t.task_id, coalesce(t.name, c.name) as name, coalesce(t.site, c.site) as site,
       coalesce(t.status, 'submitted') as status, coalesce(t.created_at, c.at) as created_at, t.started_at, t.ended_at,
       t.error
from tasks t
left join lateral (select * from claims c where c.task_id = t.task_id and c.way = 1 order by c.at limit 1) c on true
where t.status is not null or c.at is not null;
call episoded_log.describe('tasks', 'The PanDA tasks of each episode.', '{
    "episode_id": "Null while nothing places it.",
    "task_id": "Its id in PanDA.",
    "name": "Its name.",
    "site": "The site that it was sent to.",
    "status": "As PanDA gives it; submitted where only an agent''s record tells of it.",
    "created_at": "When it was submitted.",
    "started_at": "When it started.",
    "ended_at": "Null until its status is final.",
    "error": "What PanDA says is wrong."
}');

create view episoded.jobs as
select t.episode_id, j.task_id, j.job_id, j.site, j.status, j.created_at, j.started_at, j.ended_at, j.error,
       'job-' || j.job_id as participant_id, j.name, j.host, j.attempt, j.inputs, j.outputs, j.output_bytes
from tasks t join jobs j using (task_id);
call episoded_log.describe('jobs', 'The PanDA jobs of each task: one worker lane each.', '{
    "episode_id": "Its task''s episode.",
    "task_id": "Its task.",
    "job_id": "Its id in PanDA. A retry is another job.",
    "site": "Where it ran, or waits to.",
    "status": "As PanDA gives it. The final ones are finished, failed, cancelled and closed.",
    "created_at": "When it was queued.",
    "started_at": "Null if it never started.",
    "ended_at": "Null until its status is final.",
    "error": "Each component that reported an error, with its code and text.",
    "participant_id": "Its lane.",
    "name": "Its name.",
    "host": "The machine that last reported on it.",
    "attempt": "Its attempt number.",
    "inputs": "The names of the files that it reads.",
    "outputs": "The names of the files that it writes.",
    "output_bytes": "Their size."
}');

create view episoded.logs as
select episode_id, agent as participant_id, logged_at, level, message from episode_logs;
call episoded_log.describe('logs', 'What each participant logged to the monitor during the episode.', '{
    "episode_id": "The episode. A line is in each episode that its agent was serving.",
    "participant_id": "The agent.",
    "logged_at": "The agent''s stamp.",
    "level": "DEBUG, INFO, WARNING, ERROR or CRITICAL.",
    "message": "The text, with credentials taken out."
}');

create view episoded.stuck_files as
select * from (
    select f.episode_id, f.filename, f.kind, f.parent, f.stage, f.worker, f.created_at, case
        when fault.reason is not null then fault.reason
        when f.stage = 'failed' then 'its processing failed'
        when e.status in ('running', 'draining') then null
        when (select body -> 'unfinished_stages' ? f.stage from profiles where position = e.profile limit 1)
            then 'no result was seen'
        when f.rank < f.furthest_rank then 'others of its kind reached ' || f.furthest_stage
    end as reason
    from (select *, first_value(rank) over peers as furthest_rank, first_value(stage) over peers as furthest_stage
          from ranked_files window peers as (partition by episode_id, kind order by rank desc)) f
    join episodes e using (episode_id)
    left join (
        select o.episode_id, m.file_name, max(r.rank) as rank,
               min(format('%s %s %s', o.msg_type, case o.verdict when 'failed' then 'failed in' else 'unconsumed by' end,
                          case o.consumer when '*' then 'anyone' else o.consumer end)) as reason
        from obligations o join messages m on m.position = o.message join file_rules r on r.id = m.file_rule
        where o.verdict in ('unconsumed', 'failed') group by 1, 2
    ) fault on (fault.episode_id, fault.file_name) = (f.episode_id, f.filename) and fault.rank >= f.rank
) judged where reason is not null;
call episoded_log.describe('stuck_files', 'Files that never got processed.', '{
    "episode_id": "The episode.",
    "filename": "Its name.",
    "kind": "As in files.",
    "parent": "The file that it was made from.",
    "stage": "Where it stopped.",
    "worker": "Who had it last.",
    "created_at": "When it was first told of.",
    "reason": "Why it counts as stuck."
}');
