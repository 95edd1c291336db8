create table episoded_log.stalls (
    process text primary key,
    since   timestamptz not null,
    seen_at timestamptz not null,
    cause   text not null
);
