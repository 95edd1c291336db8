create or replace view episoded.participants as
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
    union all
    select episode_id, agent, agent, min(sent_at), null, null, 'agent', max(sent_at), false,
           null, null, null, null, null, null, null, null
    from unsigned_messages u where agent is not null and episode_id is not null
     and not exists (select from episode_members m where (m.episode_id, m.agent) = (u.episode_id, u.agent))
    group by episode_id, agent
) lanes;
call episoded_log.describe('participants', 'Who took part in each episode: one lane each.', '{
    "episode_id": "The episode.",
    "participant_id": "The name of the agent or worker; its kind, where only unsigned follow-ups show it.",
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
