create schema episoded;
create schema episoded_state;
comment on schema episoded is 'The public views.';
comment on schema episoded_log is 'The event log, and the little that is not derived from it.';
comment on schema episoded_state is 'Projections. A rebuild empties every table here and replays the log.';

create table episoded_log.events (
    position    bigint generated always as identity primary key,
    received_at timestamptz not null,
    broker_at   timestamptz,
    key         bytea not null unique,
    source      text not null,
    kind        text not null,
    destination text,
    headers     text,
    origin      text,
    body        bytea
);
create index events_profiles on episoded_log.events (position) where kind = 'profile';

-- A batch travels as one array of these, which the driver encodes faster than an array for each column.
create type episoded_log.event as (
    source text, kind text, key bytea, received_at timestamptz, body bytea,
    destination text, headers text, broker_at timestamptz, origin text, position bigint
);

-- A sequence hands out numbers when rows are written, not when they commit. Left alone, writer A could
-- take 10 and stall while B commits 11; a reader would pass 11 and never see 10. This lock is taken before
-- the first number and held until the commit, so positions become visible in order, and a hole (from a
-- rollback or a repeated key) never fills. It sits in a trigger so that no writer can forget it.
create function episoded_log.order_appends() returns trigger language plpgsql as $$
begin
    perform pg_advisory_xact_lock(hashtext('episoded'), 1);
    perform pg_notify('episoded_log', '');
    return null;
end $$;
create trigger order_appends before insert on episoded_log.events
    for each statement execute function episoded_log.order_appends();

create function episoded_log.refuse_change() returns trigger language plpgsql as $$
begin
    if tg_op = 'DELETE' and current_setting('episoded.archiving', true) = 'on' then
        return null;
    end if;
    raise exception 'the event log is append-only: % is refused', tg_op
        using hint = 'Use `episoded archive` to move old episodes out.';
end $$;
create trigger refuse_change before update or delete or truncate on episoded_log.events
    for each statement execute function episoded_log.refuse_change();

-- One row, which every projector batch locks.
create table episoded_log.checkpoint (
    only_row boolean primary key default true check (only_row),
    position bigint not null default 0,
    version  integer,
    due_at   timestamptz
);
insert into episoded_log.checkpoint default values;

-- How each live source last described itself, and what it must remember over a restart.
create table episoded_log.source_status (
    source  text primary key,
    state   text not null,
    detail  text not null default '',
    lag     bigint,
    seen_at timestamptz,
    memory  jsonb not null default '{}'
);

create procedure episoded_log.describe(view_name text, summary text, columns jsonb) language plpgsql as $$
declare
    entry record;
begin
    execute format('comment on view episoded.%I is %L', view_name, summary);
    for entry in select * from jsonb_each_text(columns) loop
        execute format('comment on column episoded.%I.%I is %L', view_name, entry.key, entry.value);
    end loop;
end $$;

create view episoded.events as
select position, source, kind, received_at, destination, headers::jsonb, body, broker_at, origin::jsonb
from episoded_log.events;
call episoded_log.describe('events', 'The log: everything captured, as it came.', '{
    "position": "The order of commit. Numbers may be skipped.",
    "source": "What delivered it: kafka, stomp, http, import, monitor, panda, backfill or operator.",
    "kind": "message, row, gap, watermark, settle, sources, profile, ack or mute.",
    "received_at": "When capture took it; for an import, when the recording did.",
    "destination": "The topic or queue.",
    "headers": "As sent. A repeated header is an array, and a binary value is an object with base64.",
    "body": "The bytes as sent; null for a tombstone.",
    "broker_at": "The time that the broker gave it.",
    "origin": "Where the broker held it, such as partition, offset and key."
}');
