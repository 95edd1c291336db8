-- This replaces the view of the first migration, which knew no masks.
create or replace view episoded.events as
select e.position, e.source, e.kind, e.received_at, e.destination,
       (case when is_open then e.headers else k.headers end)::jsonb as headers,
       case when is_open then e.body when k.position is not null then coalesce(k.body, e.body) end as body,
       e.broker_at,
       (case when e.kind = 'profile' then null when is_open then e.origin else k.origin end)::jsonb as origin
from episoded_log.events e
left join masked_events k on k.position = e.position and not (select outdated from masks)
cross join lateral (
    -- The log is asked too, because it may hold a profile with masks that is not projected yet.
    select e.kind not in ('message', 'row', 'summary', 'remnant') or not exists (select from masks) and e.position < (
        select coalesce(min(position), 9223372036854775807) from episoded_log.events
        where kind = 'profile' and origin is not null and position > (select max(position) from checkpoints))
) given (is_open);
call episoded_log.describe('events', 'The log: everything captured, as it came but for masked values.', '{
    "kind": "message, row, notification, group, gap, watermark, profile, ack, summary, and others that episoded itself writes.",
    "body": "The bytes as sent; null for a tombstone. Under masks, JSON with tokens; null for what could not be read."
}');

create or replace view episoded.masks as
select kind, mask from masks, lateral (
    select 'field', * from jsonb_array_elements_text(body -> 'fields')
    union all
    select 'pattern', * from jsonb_array_elements_text(body -> 'patterns')
    union all
    select 'rebuilding', null where outdated
) entries (kind, mask);
call episoded_log.describe('masks', 'What the views hide. Empty if nothing is masked.', '{
    "kind": "field or pattern; or rebuilding, while changed masks are applied to history.",
    "mask": "As a profile gives it."
}');
