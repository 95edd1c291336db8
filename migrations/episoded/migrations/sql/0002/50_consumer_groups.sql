create table episoded_log.consumer_groups (
    source text primary key,
    read_at timestamptz not null,
    groups text not null
);
