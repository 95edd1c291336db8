-- Who took part in an episode when its obligations were last drawn up.
create table casts (
    episode_id text primary key,
    members    jsonb not null
);

-- One message, and one expectation that applies to it.
create table obligations (
    message     bigint,
    slot        smallint,  -- the expectation's place in the profile
    live        boolean not null,
    received_at timestamptz not null,
    within      interval not null,
    episode_id  text not null,
    namespace   text not null,
    msg_type    text,
    sender      text,
    consumer    text not null,
    follow_up   text,
    match_key   bytea,
    not_before  timestamptz,  -- where the fields alone do not tie a follow-up to this message
    answer      bigint,
    evidence_at timestamptz,
    progress_at timestamptz,
    deadline    timestamptz,  -- only where the verdict turned on it
    verdict     text not null,
    reason      text,
    primary key (message, slot)
);
create index on obligations (match_key, episode_id) where match_key is not null;
create index on obligations (namespace, consumer, progress_at) where progress_at is not null;
create index on obligations (namespace, consumer, within, live, received_at) where verdict = 'pending';
create index on obligations (deadline) where deadline is not null;
create index on obligations (episode_id, verdict) where verdict in ('pending', 'unconsumed', 'failed', 'unknown');

-- Messages that would serve as a follow-up, whether or not the original is known yet.
create table answers (
    message     bigint,
    match_key   bytea,
    episode_id  text not null,
    received_at timestamptz not null,
    namespace   text,
    consumer    text,
    primary key (message, match_key, episode_id)
);
create index on answers (received_at) where consumer is not null;
create index on answers (match_key, episode_id, received_at);

-- Pending obligations whose deadlines fall in the order of their messages. None falls before `due_at`.
create table queues (
    namespace text,
    consumer  text,
    within    interval,
    live      boolean,
    due_at    timestamptz not null,
    primary key (namespace, consumer, within, live)
);

-- An agent acted on a message whose expectations do not allow for it.
create table intrusions (
    message     bigint,
    consumer    text,
    episode_id  text not null,
    namespace   text not null,
    msg_type    text,
    agent       text not null,
    received_at timestamptz not null,
    live        boolean not null,
    primary key (message, consumer)
);
create index on intrusions (episode_id);

create table alerts (
    alert_id      text primary key,
    episode_id    text not null,
    namespace     text,
    kind          text not null,
    msg_type      text,
    consumer      text,
    message_count bigint not null,
    live          boolean not null,
    raised_at     timestamptz not null,
    grounds       bigint not null,  -- the messages or agents at fault
    resolved_at   timestamptz,
    renewed       bigint not null default 0  -- the position at which it last became news again
);
create index on alerts (episode_id);

-- Episodes whose alerts are to be counted again at the next watermark.
create table recounts (episode_id text primary key);

create table acks (
    position      bigint primary key,
    alert_id      text not null,
    at            timestamptz not null,
    who           text not null,
    why           text not null,
    message_count bigint not null
);
create index on acks (alert_id);

create table mutes (
    position  bigint primary key,
    namespace text,
    kind      text,
    at        timestamptz not null,
    until     timestamptz not null,
    who       text not null,
    why       text not null
);

-- Each opening and resolving of a live alert, once, whatever is rebuilt later.
create table episoded_log.notices (
    position  bigint,  -- of the watermark
    alert_id  text,
    change    text not null check (change in ('opened', 'resolved')),
    noted_at  timestamptz not null default now(),
    routed_at timestamptz,
    primary key (position, alert_id)
);
create index on episoded_log.notices (position) where routed_at is null;

-- From an agent's previous report to one that tells of dropped records, its receipts may be missing.
create view drops as
select h.agent, h.namespace, h.at, h.position, h.received_at as ended_at,
       h.dropped is distinct from previous.dropped as grew,
       coalesce(least(previous.at, previous.received_at), 'epoch') as started_at
from agent_reports h
left join lateral (
    select * from agent_reports p
    where (p.agent, p.namespace) = (h.agent, h.namespace) and p.at < h.at and p.what <> 'seen'
    order by p.at desc limit 1
) previous on true
where h.dropped > 0;

-- A crash, missed heartbeats or a dropped connection, while an episode ran.
create view losses as
select e.episode_id, e.namespace, l.agent, coalesce(l.declared_kind, l.kind) as kind, loss.at, loss.how,
       e.live and l.live as live
from episodes e
join presences p using (episode_id)
join lives l on (l.agent, l.namespace, l.witness, l.born_at) = (p.agent, p.namespace, p.witness, p.born_at)
cross join lateral (
    select * from (values
        -- An agent disconnects on its way out, too.
        (case when l.disconnected_at < case when l.exit_evidence = 'announced' then l.exited_at - interval '5 s'
                                            else 'infinity' end
              then greatest(l.disconnected_at, e.first_at) end,
         'lost its connection to the bus'),
        (case when l.signal not in ('SIGTERM', 'SIGINT', 'SIGQUIT') then l.exited_at end, 'was ended by ' || l.signal),
        (case when l.signal is null and l.exit_code not in (0, 130, 131, 143) then l.exited_at end,
         'exited with code ' || l.exit_code),
        (case when l.exit_evidence = 'inferred' then l.last_seen_at + l.heartbeat end, 'stopped sending heartbeats')
    ) as sign (at, how)
    where at >= e.first_at and case
        -- The monitor is told of no exit by some runners, and an agent may be busy rather than gone.
        when l.witness = 'monitor' then at < coalesce(e.end_at, e.last_at + case when e.live then interval '5 minutes' else '0' end)
            and not exists (select from actors a where (a.episode_id, a.agent) = (e.episode_id, l.agent) and a.last_at > sign.at)
        when e.end_at is not null then at < e.last_at
        -- Where a file simply ends, the silence of its agents after that is no loss.
        when not e.live and how = 'stopped sending heartbeats' then at < e.last_at
        else at < e.last_at + e.patience end
    order by at limit 1
) loss;

create view troubles as
select episode_id, namespace, 'agent_lost' as kind, null as msg_type, kind as consumer, at, live from losses
union all
select episode_id, namespace, 'run_failed', null, null, coalesce(end_at, last_at), live
from episodes where outcome = 'failed'
union all
-- The end may have been announced while we were blind.
select episode_id, namespace, 'run_stalled', null, null, last_received_at + patience, live from episodes e
where status = 'stale' and (
    -- A command that names an execution does not show that it ever ran.
    run_id is not null or message_count = 0 or exists (select from actors a where a.episode_id = e.episode_id)
    or exists (select from marks m where m.execution_id = e.execution_id and m.start <> 0)
) and not exists (
    select from bus_gaps g where coalesce(g.ended_at, 'infinity') > e.last_received_at and (g.live = e.live) is not false
                         and g.started_at < e.last_received_at + e.patience and not g.healed);

create view faults as
select episode_id, namespace, verdict as kind, msg_type, consumer, message,
       case when verdict = 'failed' then progress_at else deadline end as at, live
from obligations where verdict in ('unconsumed', 'failed')
union all
select episode_id, namespace, 'unexpected', msg_type, consumer, message, received_at, live from intrusions;

create function alert_id(episode text, space text, kind text, msg_type text, consumer text) returns text
language sql stable parallel safe
return left(encode(sha256(convert_to(jsonb_build_array(
    episode, case when episode = '' then space end, kind, msg_type, consumer)::text, 'UTF8')), 'hex'), 12);
