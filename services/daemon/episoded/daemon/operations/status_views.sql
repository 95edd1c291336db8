-- The views of `episoded_status` that read the projections' tables. Every rebuild points them at its own.

create or replace view episoded_status.sources as
select source,
       case when s.state = 'stopped' or fresh then s.state else 'silent' end as state,
       case when fresh then s.detail else '' end as detail, case when fresh then s.lag end as lag, s.seen_at,
       coalesce(fresh and s.incomplete, false) as incomplete
from episoded_log.source_status s
full join (select source from source_clocks where awaited and source <> 'past') configured using (source)
cross join lateral (select s.seen_at > now() - interval '35 seconds') recent (fresh)
where configured.source is not null or (fresh and s.state <> 'stopped');
comment on view episoded_status.sources is 'Each live source: connected, down, stopped, or silent (no word from its process).';

create or replace view episoded_status.projector as
select c.position, head.position as head, greatest(0, head.position - c.position) as lag,
       coalesce((select greatest(0, extract(epoch from now() - min(received_at)))
                 from (select source, received_at from episoded_log.events e
                       where e.position > (select max(position) from checkpoints)
                       order by e.position limit 1000) waiting
                 where split_part(source, ':', 1) not in ('import', 'backfill')), 0)::float8 as lag_seconds,
       c.due_at, greatest(0, extract(epoch from now() - c.due_at))::float8 as overdue_seconds,
       coalesce(extract(epoch from now() - stall.since), 0)::float8 as stalled_seconds, stall.cause as stall_cause,
       (select greatest(0, extract(epoch from max(greatest(watermark, seen_at)) - now()))
        from source_clocks left join episoded_log.source_status using (source)
        where awaited and source <> 'past')::float8 as ahead_seconds
from (select max(position) as position, min(due_at) as due_at from checkpoints) c
cross join (select coalesce(max(position), 0) from episoded_log.events) head (position)
left join (select * from episoded_log.stalls where seen_at > now() - interval '35 seconds' order by since limit 1) stall on true;
comment on view episoded_status.projector is 'How far the views are behind the log, how long a deadline has waited to be judged, how long the projector has been stalled, and how far a watermark or a source''s clock is ahead of the database''s.';

create or replace view episoded_status.storage as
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

create or replace view episoded_status.unchecked as
with latest as (
    select position, live, msg_type, episode_id from messages
    -- An import sets this, to hear of its own messages alone.
    where position > coalesce(nullif(current_setting('episoded.unchecked_after', true), '')::bigint, 0)
    order by position desc limit 1000
), replaced as (
    -- Messages that an earlier profile read say nothing of the one in force. A rebuild's profile has read them all.
    select p.live, p.position from (select live, max(position) as position from profiles group by live) p
    where (select source from episoded_log.events e where e.position = p.position) <> 'rebuild'
), sample as (
    select m.msg_type is null as untyped, m.episode_id is null as in_no_episode,
           coalesce((select true from obligations o where o.message = m.position limit 1),
                    (select i.counts <> '{}' or i.integrity in ('intact', 'lossy')
                     from episode_integrity i where i.episode_id = m.episode_id), false) as checked,
           (select e.status in ('running', 'draining') from episodes e where e.episode_id = m.episode_id) as running
    from latest m left join replaced r using (live) where m.position > coalesce(r.position, 0)
), totals as (
    select count(*) as messages, count(*) filter (where untyped and not checked) as untyped,
           count(*) filter (where in_no_episode and not checked) as in_no_episode,
           count(*) filter (where checked) as checked, bool_and(coalesce(running, false)) as running
    from sample
)
select problem,
       format('%s of the latest %s messages %s. `episoded learn` drafts a profile from the traffic.',
              case affected when 0 then 'None' else to_char(affected, 'FM9,999') end, to_char(messages, 'FM9,999'),
              finding) as detail
from totals, lateral (values
    ('untyped', untyped > 0.5 * messages, untyped, 'have no type under the profile, so no rule checks them'),
    ('no_episode', in_no_episode > 0.9 * messages, in_no_episode, 'join no episode, and no rule checks them'),
    -- The first messages of an episode often have no rule of their own.
    ('no_rule', checked = 0 and (messages >= 20 or not running), 0,
     'match an expectation or a count of the profile, so a loss would raise no alert')
) problems (problem, found, affected, finding)
where found;
comment on view episoded_status.unchecked is 'Why the latest 1,000 messages go unchecked: untyped, no_episode or no_rule. Empty while the profile fits them.';
