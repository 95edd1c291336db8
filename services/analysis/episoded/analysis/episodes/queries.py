"""The aggregates that make up a summary. Each takes a list of episodes, and its rows begin with one of them."""

from episoded.episodes.decoding.messages import Witness
from episoded.episodes.decoding.panda_rows import Way

QUOTED = 20
MOST_GROUPS = 500

HEADS = f"""
select e.profile, e.episode_id, e.workflow, e.namespace, e.run_id, e.status, e.message_count, e.first_at, e.last_at,
       e.end_at, e.paused_at, e.resumed_at, x.status,
       array(select outcome from endings n where n.execution = x.execution order by read_at, outcome),
       x.ended_at, x.parameters,
       coalesce('message' = any(x.unread), false) or exists (
           select from bus_gaps g where coalesce(g.ended_at, 'infinity') > e.last_at
                                    and (g.live = e.live) is not false
                                    and g.started_at < e.last_received_at + e.patience and not g.healed),
       not exists (select from messages m where m.episode_id = e.episode_id and m.witness <> {Witness.COPY:d}),
       exists (select from obligations o where o.episode_id = e.episode_id and o.verdict in ('unconsumed', 'failed')),
       exists (select from alerts a
               where a.episode_id = e.episode_id and a.kind = 'agent_lost' and a.resolved_at is null),
       exists (select from tasks t where t.episode_id = e.episode_id)
from episodes e
left join lateral (
    select * from executions x where x.episode_id = e.episode_id order by x.started_at desc limit 1
) x on true
where e.episode_id = any($1::text[]) and e.first_at is not null order by e.episode_id
"""

FLOWS = f"""
select e.id, flow.* from unnest($1::text[]) e (id) cross join lateral (
    select msg_type, sender, destination, count(*), count(*) - count(execution_id), min(sent_at), max(sent_at),
           min(position),
           coalesce(bool_or(file_rule = any(array(select id from file_rules where stage = 'failed'))), false)
    from messages where episode_id = e.id group by 1, 2, 3 order by 6, 1, 2, 3 limit {MOST_GROUPS}
) flow
"""

ACTORS = """
select episode_id, agent, kind, runner, records, first_at, last_at from actors
where episode_id = any($1::text[]) order by agent
"""

LIVES = """
select p.episode_id, l.*, l.witness = 'monitor' or exists (
           select from agent_reports r
           where (r.agent, r.namespace, r.what, r.slot) = (l.agent, l.namespace, 'started', l.born_at)) as has_start
from presences p join lives l using (agent, namespace, witness, born_at)
where p.episode_id = any($1::text[]) order by l.agent, l.born_at, l.namespace
"""

CRASHES = (
    "select episode_id, agent, at, how from losses where episode_id = any($1::text[]) order by at desc, how"
)

# How far each agent got. Births divide the rows, so that two lives under one name are told apart.
# Lateral look-ups keep the planner, whose statistics lag, from scanning a whole table for each episode.
REACHED = """
select e.id, reached.* from unnest($1::text[]) e (id) cross join lateral (
    select agent, max(at), max(m.sent_at) from messages m cross join lateral (
        select agent, at from receipts where message = m.position
        union all
        select taker.* from obligations o cross join lateral (
            select sender, sent_at from messages where position = o.answer and o.answer > 0
            union all
            select writer, created_at from file_rows where id = o.answer and o.answer < 0 limit 1
        ) taker where o.message = m.position offset 0
    ) taken where m.episode_id = e.id and agent is not null
    group by agent, width_bucket(at, array(select born_at from presences where episode_id = e.id order by 1))
) reached
"""


def _fault(verdict: str, deadline: str, reason: str, agent: str) -> str:
    order = "order by m.sent_at, m.message_id"
    return f"""
    {verdict}, m.msg_type, o.consumer, count(distinct m.position), min(m.sent_at), max(m.sent_at),
    min(m.sent_at + ({deadline} - m.received_at)), (array_agg({reason} {order}))[1],
    (array_remove(array_agg(distinct {agent}), null))[:{QUOTED}], (array_agg(m.position {order}))[:{QUOTED}]
    """


def without_numbers(text: str) -> str:
    return rf"regexp_replace(left({text}, 500), '\S*\d\S*', '#', 'g')"


# $2 to $4 are the instants at which an agent of a kind came, went or took its last message.
LOSSES = f"""
select e.id, loss.* from unnest($1::text[]) e (id) cross join lateral (
    with turns as materialized (
        select consumer, array_agg(at order by at) as instants
        from unnest($2::text[], $3::text[], $4::timestamptz[]) as t (episode_id, consumer, at)
        where episode_id = e.id group by 1)
    select {_fault("'unconsumed'", "o.deadline", "o.reason", "null::text")}
    from obligations o join messages m on m.position = o.message left join turns using (consumer)
    where o.episode_id = e.id and o.verdict = 'unconsumed'
    group by 2, 3, width_bucket(m.sent_at, turns.instants) order by 5, 2, 3 limit {MOST_GROUPS}
) loss
"""

_WAITED = "format('answered after %s s', round(extract(epoch from o.evidence_at - o.received_at), 1))"
OTHER_FAULTS = f"""
select * from (
select *, row_number() over (partition by episode_id order by first_at, verdict, msg_type, consumer, reason) from (
    select o.episode_id, {_fault("'failed'", "o.received_at", "coalesce(r.error, '')", "r.agent")}
    from obligations o join messages m on m.position = o.message
    join receipts r on r.message = o.message and r.outcome = 'failed' and starts_with(o.reason, r.agent || ' ')
    where o.episode_id = any($1::text[]) and o.verdict = 'failed' group by 1, 3, 4, {without_numbers("r.error")}
    union all
    select o.episode_id, {_fault("'late'", "o.deadline", _WAITED, "null::text")}
    from obligations o join messages m on m.position = o.message
    where o.episode_id = any($1::text[]) and o.evidence_at - o.received_at > o.within and o.verdict = 'late'
    group by 1, 3, 4
    union all
    select o.episode_id, {_fault("'unexpected'", "o.received_at", "''::text", "o.agent")}
    from intrusions o join messages m on m.position = o.message where o.episode_id = any($1::text[]) group by 1, 3, 4
    union all
    select o.episode_id, {_fault("'hidden'", "o.received_at", "coalesce(r.error, '')", "r.agent")}
    from actors a
    join receipts r on r.agent = a.agent and r.at between a.first_at and a.last_at and r.outcome = 'failed'
    join obligations o on o.message = r.message and o.episode_id = a.episode_id
    join messages m on m.position = o.message join messages f on f.position = o.answer and f.sender = r.agent
    where a.episode_id = any($1::text[]) and a.records and not exists (
        select from receipts again where (again.message, again.agent, again.outcome) = (r.message, r.agent, 'handled'))
    group by 1, 3, 4
) f (episode_id, verdict, msg_type, consumer, messages, first_at, last_at, deadline, reason)) ranked
where row_number <= {MOST_GROUPS} order by row_number
"""

QUOTES = """
select position, sent_at, msg_type, sender, destination, message_id, file_name from messages
where position = any($1::bigint[])
"""

BACKLOGS = f"""
select episode_id, msg_type, consumer, count(*), min(received_at), max(received_at),
       (array_agg(evidence_at - received_at order by received_at, evidence_at))[1],
       (array_agg(evidence_at - received_at order by received_at desc, evidence_at))[1],
       max(evidence_at - received_at), (array_agg(message order by received_at desc, message))[:{QUOTED}]
from obligations where episode_id = any($1::text[]) and evidence_at - received_at > within and verdict <> 'late'
group by 1, 2, 3 order by 2, 3
"""

_AGENTS = "unnest($1::text[], $2::text[], $3::timestamptz[], $4::timestamptz[]) as n (episode_id, agent, since, until)"
_LINES = "from log_lines l where l.agent = n.agent and l.logged_at between n.since and n.until"
ERRORS = f"""
select n.episode_id, n.agent, error.logged_at, error.level, left(error.message, 1000),
       next.times, next.levels, next.texts
from {_AGENTS} cross join lateral (
    select * {_LINES} and level in ('ERROR', 'CRITICAL') and message is not null order by logged_at, id limit 100
) error cross join lateral (
    select array_agg(logged_at) as times, array_agg(level) as levels, array_agg(left(message, 1000)) as texts
    from (select * from log_lines l where l.agent = n.agent and l.message is not null and l.logged_at > error.logged_at
          and l.logged_at <= error.logged_at + interval '5 seconds' order by logged_at, id limit 3) soon
) next order by error.logged_at, error.id
"""
LAST_WORDS = f"""
select n.episode_id, n.agent, last.logged_at, last.level, left(last.message, 1000) from {_AGENTS}
cross join lateral (select * {_LINES} and message is not null order by logged_at desc, id limit 2) last
order by last.logged_at, last.id
"""

TASKS = f"""
select e.id, task.* from unnest($1::text[]) e (id) cross join lateral (
    select task_id, name, site, status, way <= {Way.NAMED:d} or way = {Way.CAMPAIGN:d}, created_at, ended_at, error,
           exists (select from jobs j where j.task_id = t.task_id)
    from tasks t where episode_id = e.id order by error is null, created_at, task_id limit {MOST_GROUPS}
) task
"""

# A retry is another job: with the same inputs, or else with the same name and a higher attempt.
JOBS = f"""
select e.id, ended.* from unnest($1::text[]) e (id) cross join lateral (
    select task_id, site, status, retried, started_at is not null, count(*), min(at_site), min(ended_at),
           (array_agg(error order by ended_at, job_id))[1], (array_agg(job_id order by ended_at, job_id))[:{QUOTED}],
           (array_remove(array_agg(inputs[1] order by ended_at, job_id), null))[:{QUOTED}]
    from (
        select j.*, count(*) filter (where j.status = 'failed' or j.status = any($2::text[])) over site as at_site,
               coalesce(case when cardinality(j.inputs) > 0
                        then max(j.created_at) filter (where j.status = any($2::text[])) over work > j.created_at
                        else max(j.attempt) filter (where j.status = any($2::text[])) over work > j.attempt end,
                        false) as retried
        from tasks t join jobs j using (task_id) where t.episode_id = e.id and j.ended_at is not null
        window site as (partition by j.site),
               work as (partition by j.task_id, coalesce(nullif(j.inputs, '{{}}'), array[coalesce(j.name, j.job_id)]))
    ) j where status <> all($2::text[])
    group by 1, 2, 3, 4, 5, {without_numbers("error")} order by 6 desc, 8, 10 limit {MOST_GROUPS}
) ended
"""

# $2 holds each episode's ready stage. Batch systems round their times to the second.
EARLY_JOBS = f"""
select e.id, early.* from unnest($1::text[], $2::text[]) e (id, stage) cross join lateral (
    select count(distinct job_id), min(started_at), (array_agg(at order by started_at, job_id, name))[1],
           (array_agg(job_id order by started_at, job_id))[:{QUOTED}],
           (array_agg(name order by started_at, job_id, name))[:{QUOTED}]
    from (
        select name, unnest(jobs) as job_id, unnest(starts) as started_at, at from (
            select name, array_agg(job_id) filter (where job_id is not null) as jobs,
                   array_agg(at) filter (where job_id is not null) as starts,
                   coalesce(min(at) filter (where ready), min(at) filter (where job_id is null)) as at
            from (
                select unnest(j.inputs) as name, j.job_id, j.started_at as at, false as ready
                from tasks t join jobs j using (task_id) where t.episode_id = e.id and j.started_at is not null
                union all
                select m.file_name, null, m.sent_at, r.stage = e.stage
                from messages m join file_rules r on r.id = m.file_rule
                where m.episode_id = e.id and m.file_worker is null
                union all
                select f.name, null, f.created_at, false
                from executions x join file_rows f using (execution) where x.episode_id = e.id
            ) mentions group by name
        ) files
    ) uses where started_at < at - interval '2 seconds' having count(*) > 0
) early
"""

FAILED_FILES = f"""
select episode_id, kind, count(*), min(updated_at), (array_agg(filename order by updated_at, filename))[:{QUOTED}]
from ranked_files where stage = 'failed' and episode_id = any($1::text[]) group by 1, 2 order by 2
"""
WITH_FAILED_ROWS = """
select episode_id from executions x where episode_id = any($1::text[])
and exists (select from file_rows f where f.execution = x.execution and f.stage = 'failed')
"""

STRANGERS = f"""
select e.episode_id, stranger.* from unnest($1::text[], $2::text[]) as n (episode_id, kind)
join episodes e using (episode_id) cross join lateral (
    select l.agent, n.kind, l.namespace, min(l.born_at) from lives l
    where l.until >= e.first_at and l.born_at <= e.last_at and coalesce(l.declared_kind, l.kind) = n.kind
      and l.namespace not in ('', coalesce(e.namespace, '')) and not exists (
          select from presences p join episodes other using (episode_id)
          where p.agent = l.agent and other.first_at <= e.last_at and other.last_at >= e.first_at)
    group by 1, 3 order by 1, 3 limit {QUOTED}
) stranger order by 2, 4
"""
