"""The aggregate queries that fill a `Summary`.

Each query reads many episodes at once, so each row has an `episode_id`. Its other columns are named after the
fields of the class in `summary.py` that is built from it. Many queries are lateral look-ups, because the planner's
statistics lag behind an import, and it would otherwise scan a whole table for each episode.
"""

from episoded.episodes.decoding.messages import Witness
from episoded.episodes.decoding.panda_rows import LinkMethod

MAX_EXAMPLES = 20
MAX_GROUPS = 500

EPISODES = f"""
select e.episode_id, e.profile as profile_position, e.workflow, e.namespace, e.run_id, e.status, e.message_count,
       e.first_at, e.last_at, e.end_at, e.paused_at, e.resumed_at, x.status as reported_status,
       array(select outcome from execution_outcomes n where n.execution_key = x.execution_key
             order by read_at, outcome) as reported_outcomes,
       x.ended_at as reported_end_at, x.parameters,
       coalesce('message' = any(x.unread), false) as messages_unread, e.last_received_at, e.silence_limit, e.live,
       not exists (select from messages m where m.episode_id = e.episode_id and m.witness <> {Witness.COPY:d})
           as only_from_monitor,
       (select true from obligations o where o.episode_id = e.episode_id and o.verdict in ('unconsumed', 'failed')
        limit 1) is not null as has_faults,
       (select true from alerts a where a.episode_id = e.episode_id and a.kind = 'agent_lost' and a.resolved_at is null
        limit 1) is not null as has_lost_agents,
       exists (select from tasks t where t.episode_id = e.episode_id) as has_tasks
from episodes e
left join lateral (
    select * from executions x where x.episode_id = e.episode_id order by x.started_at desc limit 1
) x on true
where e.episode_id = any($1::text[]) and e.first_at is not null order by e.episode_id
"""

FLOWS = f"""
select e.id as episode_id, flow.* from unnest($1::text[]) e (id) cross join lateral (
    select msg_type, sender, destination, count(*) as messages, count(*) - count(execution_id) as without_execution,
           min(sent_at) as first_at, max(sent_at) as last_at, min(position) as position,
           coalesce(bool_or(file_rule = any(array(select id from file_rules where stage = 'failed'))), false)
               as reports_failed_files
    from messages where episode_id = e.id group by msg_type, sender, destination
    order by first_at, msg_type, sender, destination limit {MAX_GROUPS}
) flow
"""


def _of_episodes(table: str) -> str:
    """A plain condition would let the planner read the whole table through an index that gives the wanted order."""
    return f"""(select own.* from unnest($1::text[]) e (id) cross join lateral (
        select * from {table} where episode_id = e.id offset 0) own)"""


# The agents that sent or consumed a message of the episode.
ACTIVE_AGENTS = f"""
select episode_id, agent, kind, runner as is_runner, records as sends_records,
       first_at as first_active_at, last_at as last_active_at
from {_of_episodes("episode_agents")} a order by agent
"""

AGENT_SESSIONS = f"""
select p.episode_id, l.agent, l.kind, l.declared_kind, l.witness, l.born_at as started_at,
       l.last_seen_at, l.exited_at, l.exit_evidence, l.exit_code, l.signal, l.exit_reason, l.disconnected_at,
       l.subscriptions, l.heartbeat, l.alive_until,
       l.witness = 'monitor' or exists (
           select from agent_reports r
           where (r.agent, r.namespace, r.report_type, r.bucket) = (l.agent, l.namespace, 'started', l.born_at)
       ) as has_start
from {_of_episodes("episode_sessions")} p join agent_sessions l using (agent, namespace, witness, born_at)
order by l.agent, l.born_at, l.namespace
"""

LOST_AGENTS = """
select episode_id, agent, at as lost_at, cause, description from run_faults
where episode_id = any($1::text[]) and kind = 'agent_lost' order by at desc, description
"""

# The newest message that each agent consumed. Rows are split at each session start, so that two sessions of an agent
# that restarted under the same name each get a row.
NEWEST_CONSUMED = """
select e.id as episode_id, newest.* from unnest($1::text[]) e (id) cross join lateral (
    select agent, max(at) as consumed_at, max(m.sent_at) as sent_at from messages m cross join lateral (
        select agent, at from receipts where message = m.position
        union all
        select follow_up.* from obligations o cross join lateral (
            select sender, sent_at from messages where position = o.follow_up_message
            union all
            select writer, created_at from file_rows where key = o.follow_up_file limit 1
        ) follow_up where o.message = m.position offset 0
    ) consumed where m.episode_id = e.id and agent is not null
    group by agent, width_bucket(at, array(select born_at from episode_sessions where episode_id = e.id order by 1))
) newest
"""


def _fault_columns(verdict: str, deadline: str, reason: str = "''::text", agent: str = "null::text") -> str:
    """The columns of a `Fault`, for a group of messages `m` that were expected to be consumed as `o` says."""
    order = "order by m.sent_at, m.message_id"
    return f"""
    '{verdict}' as verdict, m.msg_type, o.consumer, count(distinct m.position) as messages,
    min(m.sent_at) as first_at, max(m.sent_at) as last_at, min(m.sent_at + ({deadline} - m.received_at)) as deadline,
    shown_text((array_agg({reason} {order}))[1]) as reason,
    (array_remove(array_agg(distinct {agent}), null))[:{MAX_EXAMPLES}] as agents,
    (array_agg(m.position {order}))[:{MAX_EXAMPLES}] as positions
    """


def _without_numbers(text: str) -> str:
    """Masks each word that has a digit, so that errors which differ only in an id or a time fall into one group."""
    return rf"regexp_replace(left({text}, 500), '\S*\d\S*', '#', 'g')"


# $2 holds for each episode, by consumer, the times at which its state changed. Groups are split at those times, so
# that one state of the consumer explains all the messages of a group.
UNCONSUMED = f"""
select e.id as episode_id, fault.* from unnest($1::text[], $2::text[]) e (id, changes) cross join lateral (
    with state_changes as materialized (
        select key as consumer, array(select json_array_elements_text(value)::timestamptz order by 1) as times
        from json_each(e.changes::json))
    select {_fault_columns("unconsumed", "o.deadline", "o.reason")}
    from obligations o join messages m on m.position = o.message left join state_changes using (consumer)
    where o.episode_id = e.id and o.verdict = 'unconsumed'
    group by m.msg_type, o.consumer, width_bucket(m.sent_at, state_changes.times)
    order by first_at, m.msg_type, o.consumer limit {MAX_GROUPS}
) fault
"""

# `OTHER_FAULTS` takes several milliseconds to plan, and most episodes have none.
MAY_HAVE_OTHER_FAULTS = """
select id from unnest($1::text[]) e (id) where coalesce(
    (select true from obligations where episode_id = e.id and verdict = 'failed' limit 1),
    (select true from obligations where episode_id = e.id and evidence_at - received_at > within limit 1),
    (select true from unexpected_consumptions where episode_id = e.id limit 1),
    (select true from episode_agents a where a.episode_id = e.id and a.records and (
        select true from receipts r
        where r.agent = a.agent and r.at between a.first_at and a.last_at and r.outcome = 'failed' limit 1) limit 1))
"""
_WAITED = "format('answered after %s s', round(extract(epoch from o.evidence_at - o.received_at), 1))"
_ERROR = "coalesce(r.error, '')"
OTHER_FAULTS = f"""
select * from (
select *, row_number() over (partition by episode_id order by first_at, verdict, msg_type, consumer, reason) from (
    select o.episode_id, {_fault_columns("failed", "o.received_at", _ERROR, "r.agent")}
    from obligations o join messages m on m.position = o.message
    join receipts r on r.message = o.message and r.outcome = 'failed' and r.agent = o.failed_by
    where o.episode_id = any($1::text[]) and o.verdict = 'failed' and o.dead_letter is null
    group by o.episode_id, m.msg_type, o.consumer, {_without_numbers("r.error")}
    union all
    select o.episode_id, {_fault_columns("failed", "o.received_at", "o.error", "o.failed_by")}
    from obligations o join messages m on m.position = o.message
    where o.episode_id = any($1::text[]) and o.verdict = 'failed' and o.dead_letter is not null
    group by o.episode_id, m.msg_type, o.consumer, {_without_numbers("o.error")}
    union all
    select o.episode_id, {_fault_columns("unfinished", "o.received_at + o.within", "o.reason", "o.failed_by")}
    from obligations o join messages m on m.position = o.message
    where o.episode_id = any($1::text[]) and o.verdict = 'failed' and o.dead_letter is null and not exists (
        select from receipts r where (r.message, r.agent, r.outcome) = (o.message, o.failed_by, 'failed'))
    group by o.episode_id, m.msg_type, o.consumer, o.failed_by
    union all
    select o.episode_id, {_fault_columns("late", "o.deadline", _WAITED)}
    from obligations o join messages m on m.position = o.message
    where o.episode_id = any($1::text[]) and o.evidence_at - o.received_at > o.within and o.verdict = 'late'
    group by o.episode_id, m.msg_type, o.consumer
    union all
    select o.episode_id, {_fault_columns("unexpected", "o.received_at", agent="o.agent")}
    from unexpected_consumptions o join messages m on m.position = o.message
    where o.episode_id = any($1::text[])
    group by o.episode_id, m.msg_type, o.consumer
    union all
    select o.episode_id, {_fault_columns("hidden", "o.received_at", _ERROR, "r.agent")}
    from episode_agents a
    join receipts r on r.agent = a.agent and r.at between a.first_at and a.last_at and r.outcome = 'failed'
    join obligations o on o.message = r.message and o.episode_id = a.episode_id
    join messages m on m.position = o.message
    join messages f on f.position = o.follow_up_message and f.sender = r.agent
    where a.episode_id = any($1::text[]) and a.records and not exists (
        select from receipts again where (again.message, again.agent, again.outcome) = (r.message, r.agent, 'handled'))
    group by o.episode_id, m.msg_type, o.consumer
) faults) ranked
where row_number <= {MAX_GROUPS} order by row_number
"""

# The one query that takes positions in the log instead of episodes.
EXAMPLE_MESSAGES = """
select position, sent_at, msg_type, sender, destination, message_id, file_name as filename from messages
where position = any($1::bigint[])
"""

MISSING = f"""
select episode_id, msg_type, sum(size)::bigint as messages, max(deadline) as last_deadline,
       (array_agg(reason order by first_number))[:{MAX_EXAMPLES}] as reasons
from missing_ranges where episode_id = any($1::text[]) and state = 'missing'
group by episode_id, msg_type order by msg_type
"""

# A send belongs to the episode of the message that was being handled. A runner's belongs to the run under way, which
# may have gone on for as long as it takes to become stale.
FAILED_SENDS = f"""
select a.episode_id, a.agent, failed.* from {_of_episodes("episode_agents")} a join episodes e using (episode_id)
cross join lateral (
    select count(distinct s.digest) as messages, min(s.at) as first_at, max(s.at) as last_at,
           min(s.destination) as destination, (array_agg(s.error order by s.at, s.error))[1] as error
    from sends s where s.agent = a.agent and s.outcome = 'failed' and s.at >= e.first_at
    and not exists (select from message_refs where ref = s.digest) and case when a.runner
        then s.at <= coalesce(e.end_at, e.last_at + e.silence_limit) and not exists (
            select from episode_agents next
            where next.agent = a.agent and next.first_at > a.first_at and next.first_at <= s.at)
        else exists (select from message_refs r join messages m on m.position = r.message
                     where r.ref = s.cause_ref and m.episode_id = a.episode_id) end
    having count(*) > 0
) failed where exists (select from sends where outcome = 'failed') order by a.agent
"""

BACKLOGS = f"""
select episode_id, msg_type, consumer, count(*) as messages, min(received_at) as first_at, max(received_at) as last_at,
       (array_agg(evidence_at - received_at order by received_at, evidence_at))[1] as first_wait,
       (array_agg(evidence_at - received_at order by received_at desc, evidence_at))[1] as last_wait,
       max(evidence_at - received_at) as longest_wait,
       (array_agg(message order by received_at desc, message))[:{MAX_EXAMPLES}] as positions
from obligations where episode_id = any($1::text[]) and evidence_at - received_at > within and verdict <> 'late'
group by episode_id, msg_type, consumer order by msg_type, consumer
"""

PERIODS = "unnest($1::text[], $2::text[], $3::timestamptz[], $4::timestamptz[]) as n (episode_id, agent, since, until)"
_LINES_IN_PERIOD = (
    "from shown_log_lines l where l.agent = n.agent and l.logged_at between n.since and n.until"
)
LOGGED_ERRORS = f"""
select n.episode_id, n.agent, error.logged_at as at, error.level, left(error.message, 1000) as text, next.*
from {PERIODS} cross join lateral (
    select * {_LINES_IN_PERIOD} and level in ('ERROR', 'CRITICAL') and message is not null
    order by logged_at, key desc limit 100
) error cross join lateral (
    select array_agg(logged_at) as next_times, array_agg(level) as next_levels,
           array_agg(left(message, 1000)) as next_texts
    from (select * from shown_log_lines l where l.agent = n.agent and l.message is not null
          and l.logged_at > error.logged_at and l.logged_at <= error.logged_at + interval '5 seconds'
          order by logged_at, key desc limit 3) soon
) next order by error.logged_at, error.key desc
"""
LAST_LOG_LINES = f"""
select n.episode_id, n.agent, last.logged_at as at, last.level, left(last.message, 1000) as text from {PERIODS}
cross join lateral (
    select * {_LINES_IN_PERIOD} and message is not null order by logged_at desc, key desc limit 2) last
order by last.logged_at, last.key desc
"""

TASKS = f"""
select e.id as episode_id, task.* from unnest($1::text[]) e (id) cross join lateral (
    select task_id, name, site, status,
           link_method <= {LinkMethod.NAMED:d} or link_method = {LinkMethod.CAMPAIGN:d} as announced,
           created_at, ended_at, error, exists (select from jobs j where j.task_id = t.task_id) as has_jobs
    from tasks t where episode_id = e.id order by error is null, created_at, task_id limit {MAX_GROUPS}
) task
"""

# $2 holds the statuses that mean success. A job's retry is a later job with the same inputs or, if it has no inputs,
# with the same name and a higher attempt number.
UNSUCCESSFUL_JOBS = f"""
select e.id as episode_id, job_group.* from unnest($1::text[]) e (id) cross join lateral (
    select task_id, site, status, retried, started_at is not null as started, count(*) as jobs,
           min(at_site) as ended_at_site, min(ended_at) as first_at,
           (array_agg(error order by ended_at, job_id))[1] as error,
           (array_agg(job_id order by ended_at, job_id))[:{MAX_EXAMPLES}] as ids,
           (array_remove(array_agg(inputs[1] order by ended_at, job_id), null))[:{MAX_EXAMPLES}] as inputs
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
    group by task_id, site, status, retried, started_at is not null, {_without_numbers("j.error")}
    order by jobs desc, first_at, ids limit {MAX_GROUPS}
) job_group
"""

# $2 holds, for each episode, the stage at which a file is ready. The margin of 2 s is there because batch systems
# round their times to the second.
EARLY_JOBS = f"""
select e.id as episode_id, early.* from unnest($1::text[], $2::text[]) e (id, stage) cross join lateral (
    select count(distinct job_id) as jobs, min(started_at) as started_at,
           (array_agg(at order by started_at, job_id, name))[1] as ready_at,
           (array_agg(job_id order by started_at, job_id))[:{MAX_EXAMPLES}] as ids,
           (array_agg(name order by started_at, job_id, name))[:{MAX_EXAMPLES}] as inputs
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
                from executions x join file_rows f using (execution_key) where x.episode_id = e.id
            ) mentions group by name
        ) files
    ) uses where started_at < at - interval '2 seconds' having count(*) > 0
) early
"""

FAILED_FILES = f"""
select episode_id, kind, count(*) as files, min(updated_at) as first_at,
       (array_agg(filename order by updated_at, filename))[:{MAX_EXAMPLES}] as names
from ranked_files where stage = 'failed' and episode_id = any($1::text[]) group by episode_id, kind order by kind
"""
EPISODES_WITH_FAILED_FILE_ROWS = """
select episode_id from executions x where episode_id = any($1::text[])
and exists (select from file_rows f where f.execution_key = x.execution_key and f.stage = 'failed')
"""

# $2 holds the kinds of agent that each episode needed and did not have.
AGENTS_IN_OTHER_NAMESPACES = f"""
select e.episode_id, elsewhere.* from unnest($1::text[], $2::text[]) as n (episode_id, kind)
join episodes e using (episode_id) cross join lateral (
    select l.agent, n.kind, l.namespace, min(l.born_at) as started_at from agent_sessions l
    where l.alive_until >= e.first_at and l.born_at <= e.last_at and coalesce(l.declared_kind, l.kind) = n.kind
      and l.namespace not in ('', coalesce(e.namespace, '')) and not exists (
          select from episode_sessions p join episodes other using (episode_id)
          where p.agent = l.agent and other.first_at <= e.last_at and other.last_at >= e.first_at)
    group by l.agent, l.namespace order by l.agent, l.namespace limit {MAX_EXAMPLES}
) elsewhere order by elsewhere.agent, elsewhere.namespace
"""
