-- What each destination has been told of an alert, and what it is still to be told.
create table episoded_log.outbox (
    id          bigint generated always as identity primary key,
    destination text not null,  -- a hash of the URL, which holds secrets
    route       text not null,
    alert_id    text not null,
    change      text not null check (change in ('opened', 'resolved')),
    facts       jsonb not null,
    held        boolean not null,  -- by a mute
    queued_at   timestamptz not null default now(),
    due_at      timestamptz not null default now(),  -- the next try; during one, the end of its lease
    attempts    integer not null default 0,
    error       text,
    sent_at     timestamptz
);
create index on episoded_log.outbox (alert_id, destination, id);
create index on episoded_log.outbox (destination, id) where sent_at is null;

-- The size of the database, hour by hour, from which its growth is worked out.
create table episoded_log.sizes (
    at    timestamptz primary key default now(),
    bytes bigint not null
);

create schema episoded_status;
comment on schema episoded_status is 'How the recorder itself is doing. Unlike the public views, no function of the log.';

create view episoded_status.sources as
select source,
       case when s.state = 'stopped' or fresh then s.state else 'silent' end as state,
       case when fresh then s.detail else '' end as detail, case when fresh then s.lag end as lag, s.seen_at
from episoded_log.source_status s
full join (select source from clocks where awaited and source <> 'past') configured using (source)
cross join lateral (select s.seen_at > now() - interval '35 seconds') heard (fresh)
where configured.source is not null or (fresh and s.state <> 'stopped');
comment on view episoded_status.sources is 'Each live source: connected, down, stopped, or silent (no word from its process).';

create view episoded_status.projector as
select c.position, head.position as head, greatest(0, head.position - c.position) as lag,
       coalesce((select greatest(0, extract(epoch from now() - min(received_at)))
                 from (select source, received_at from episoded_log.events e
                       where e.position > (select position from episoded_log.checkpoint)
                       order by e.position limit 1000) waiting
                 where source not in ('import', 'backfill')), 0)::float8 as lag_seconds,
       c.due_at, greatest(0, extract(epoch from now() - c.due_at))::float8 as overdue_seconds
from episoded_log.checkpoint c, (select coalesce(max(position), 0) from episoded_log.events) head (position);
comment on view episoded_status.projector is 'How far the views are behind the log, and how long a deadline has waited to be judged.';

create view episoded_status.notices as
select route, count(*) filter (where not held) as waiting, count(*) filter (where held) as held,
       min(queued_at) filter (where not held) as waiting_since,
       (array_agg(error order by due_at desc) filter (where error is not null and not held))[1] as error
from episoded_log.outbox where sent_at is null group by route
union all
select 'log', count(*), 0, min(noted_at), null from episoded_log.notices where routed_at is null;
comment on view episoded_status.notices is 'Notices not yet sent, by route. Those of `log` wait for a notifier to route them.';

create view episoded_status.storage as
select size.bytes,
       (greatest(0, size.bytes - earlier.bytes) * 86400 / extract(epoch from now() - earlier.at))::float8 as bytes_a_day,
       earlier.at as measured_since,
       -- Counting millions of rejects at every scrape would cost more than an exact number is worth.
       case when few.rejects < 100000 then few.rejects
            else (select greatest(reltuples::bigint, 100000) from pg_class where oid = 'rejects'::regclass) end as rejects
from pg_database_size(current_database()) size (bytes)
cross join (select count(*) from (select from rejects limit 100000) first) few (rejects)
left join lateral (
    select * from episoded_log.sizes where at < now() - interval '1 minute'
    order by abs(extract(epoch from now() - interval '1 day' - at)) limit 1
) earlier on true;
comment on view episoded_status.storage is 'The size of the database, its growth over about a day, and its rejects.';
