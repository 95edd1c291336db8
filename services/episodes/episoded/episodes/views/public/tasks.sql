create or replace view episoded.tasks as
select t.episode_id, t.task_id, coalesce(t.name, c.name) as name, coalesce(t.site, c.site) as site,
       coalesce(t.status, 'submitted') as status, coalesce(t.created_at, c.at) as created_at, t.started_at, t.ended_at,
       t.error
from tasks t
left join lateral (select * from task_links c where c.task_id = t.task_id and c.method = 1 order by c.at limit 1) c on true
where t.status is not null or c.at is not null;
call episoded_log.describe('tasks', 'The PanDA tasks of each episode.', '{
    "episode_id": "Null while nothing places it.",
    "task_id": "Its id in PanDA.",
    "name": "Its name.",
    "site": "The site that it was sent to.",
    "status": "As PanDA gives it; submitted where only an agent''s record mentions it.",
    "created_at": "When it was submitted.",
    "started_at": "When it started.",
    "ended_at": "Null until its status is final.",
    "error": "What PanDA says is wrong."
}');

create or replace view episoded.jobs as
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
