-- Each call of words_of on a table's columns repeats the expression of a `word_index` in tables.py.

create or replace view episoded.names as
-- This steps through the index from one agent to the next, because an agent may be in any number of episodes.
with recursive actors (agent) as (
    select min(agent) from episode_agents
    union all
    select (select min(agent) from episode_agents a where a.agent > actors.agent) from actors where agent is not null
)
select * from (
    select 'episode' as kind, episode_id as name, episode_id, run_id, first_at as at,
           words_of(episode_id || coalesce(' ' || run_id, '') || coalesce(' ' || namespace, '')
                               || coalesce(' ' || workflow, '') || coalesce(' ' || variant, '')) as words
    from episodes
    union all
    select 'agent', agent, coalesce(acted.episode_id, present.episode_id), null,
           coalesce(acted.first_at, present.born_at), words_of(agent)
    from (select agent from actors where agent is not null union select agent from agent_sessions) known
    left join lateral (
        select episode_id, first_at from episode_agents a where a.agent = known.agent
        order by first_at desc, episode_id limit 5
    ) acted on true
    left join lateral (
        select episode_id, born_at from agent_sessions s left join episode_sessions using (agent, namespace, witness, born_at)
        where s.agent = known.agent and acted.episode_id is null order by born_at desc, episode_id desc nulls last limit 1
    ) present on true
) named;
call episoded_log.describe('names', 'The names of episodes and agents, to be searched by their words.', '{
    "kind": "episode or agent.",
    "name": "The episode''s id, or the agent''s name.",
    "episode_id": "An agent has a row for each of the last five episodes in which it acted; null if it was in none.",
    "run_id": "An episode''s run; null for an agent.",
    "at": "When it first appeared there.",
    "words": "In lower case; for an episode, also of its run, namespace and workflow. Search with words @@ ''a & b''."
}');

create or replace view episoded.file_mentions as
select m.episode_id, m.file_name as filename, r.kind, r.stage, r.rank as stage_rank, m.file_parent as parent,
       r.parent_stage, r.parent_rank, m.sent_at as at, m.position, null::text as job_id,
       words_of(m.file_name || coalesce(' ' || m.file_parent, '')) as words
from (select * from messages where file_name is not null) m join file_rules r on r.id = m.file_rule
union all
select x.episode_id, f.name, f.kind, f.stage, f.rank, f.parent, f.parent_stage, f.parent_rank, f.created_at, null, null,
       words_of(f.name || coalesce(' ' || f.parent, ''))
from file_rows f join executions x using (execution_key)
union all
select t.episode_id, input, null, j.stage, j.rank, null, null, null, j.created_at, null, j.job_id, null
from tasks t join jobs j using (task_id), unnest(j.inputs) input;
call episoded_log.describe('file_mentions', 'Each message, monitor row and job that names a file. The view files sums them up.', '{
    "episode_id": "The episode.",
    "filename": "The file.",
    "kind": "As in files; null for a job.",
    "stage": "The stage that this shows the file to have reached.",
    "stage_rank": "The place of that stage among the profile''s stages.",
    "parent": "The file that it was made from.",
    "parent_stage": "The stage that this shows the parent to have reached.",
    "parent_rank": "The place of that stage.",
    "at": "When the message was sent, or the row or job was made.",
    "position": "The message''s position, if it is a message.",
    "job_id": "The job that reads the file, if it is a job.",
    "words": "Of the file''s name and its parent''s, as in names; null for a job."
}');
