alter table episoded_log.notices add column resolution text, add column resolution_reason text;

alter table episoded_log.outbox drop constraint outbox_change_check,
    add check (change in ('opened', 'grew', 'resolved', 'summary'));

create table episoded_log.grown_alerts (
    position bigint,
    alert_id text,
    primary key (position, alert_id)
);

create table episoded_log.summaries (
    episode_id text,
    started_at timestamptz,
    noted_at   timestamptz not null default now(),
    routed_at  timestamptz,
    primary key (episode_id, started_at)
);
create index summaries_to_route on episoded_log.summaries (noted_at) where routed_at is null;

create table episoded_log.summary_destinations (
    destination text primary key,
    since       timestamptz not null default now()
);

-- A notice of growth is held until its turn comes, which is neither a delay nor a mute.
create or replace view episoded_status.notices as
select route, count(*) filter (where not held) as waiting, count(*) filter (where held and change <> 'grew') as held,
       min(queued_at) filter (where not held) as waiting_since,
       (array_agg(error order by due_at desc) filter (where error is not null and not held))[1] as error
from episoded_log.outbox where sent_at is null group by route
union all
select 'log', count(*), 0, min(noted_at), null from episoded_log.notices where routed_at is null;
