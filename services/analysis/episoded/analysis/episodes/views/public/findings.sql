create or replace view episoded.findings as
select episode_id, id, rule, title, category, severity, priority_score, cascades_from, evidence,
       description, suggested_fix, subject, links
from findings;
call episoded_log.describe('findings', 'What went wrong in each episode that has settled, and what to fix first.', '{
    "episode_id": "The episode.",
    "id": "Its place in the order of priority within the episode, from 1.",
    "rule": "The rule that found it.",
    "title": "The finding in one line.",
    "category": "One of the eight, such as race-condition or silent-failure.",
    "severity": "critical, high, medium or low.",
    "priority_score": "The weight of its severity, plus the findings below it, plus 1, 0 or -1 for the size of the fix.",
    "cascades_from": "The id of its cause; null for a root cause.",
    "evidence": "Messages, times and log lines, one to a line.",
    "description": "What happened.",
    "suggested_fix": "What to change.",
    "subject": "What it is about, in words that other episodes share, such as a kind of agent. May be empty.",
    "links": "Its first evidence: arrays messages (positions), participants, jobs and files, and at, when it began, or null."
}');

create or replace view episoded.recurring_findings as
select r.*, (select count(*) from episodes e
             where e.workflow is not distinct from r.workflow and e.status not in ('running', 'draining')) as out_of
from (
    select e.workflow, f.rule, f.subject, min(f.category) as category,
           (array['critical', 'high', 'medium', 'low'])[
               min(array_position(array['critical', 'high', 'medium', 'low'], f.severity))] as severity,
           (array_agg(f.title order by e.first_at desc, e.episode_id, f.id))[1] as title,
           (array_agg(e.episode_id order by e.first_at desc, e.episode_id))[1] as latest_episode_id,
           min(e.first_at) as first_seen_at, max(e.first_at) as last_seen_at,
           count(distinct e.episode_id) as episode_count
    from findings f join episodes e using (episode_id)
    group by e.workflow, f.rule, f.subject having count(distinct e.episode_id) > 1
) r;
call episoded_log.describe('recurring_findings', 'Findings that two or more episodes of a workflow have in common.', '{
    "workflow": "The workflow.",
    "rule": "As in findings.",
    "subject": "As in findings.",
    "category": "As in findings.",
    "severity": "The worst that it has had.",
    "title": "Its title in the latest episode.",
    "latest_episode_id": "The latest episode that has it.",
    "first_seen_at": "The start of the first episode that has it.",
    "last_seen_at": "The start of the latest.",
    "episode_count": "The episodes that have it.",
    "out_of": "The settled episodes of the workflow."
}');
