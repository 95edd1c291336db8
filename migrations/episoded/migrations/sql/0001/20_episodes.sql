-- In keys, '' stands for a missing namespace, run or episode, so that equality and indexes work.

create table profiles (
    position bigint,
    live     boolean,
    body     jsonb not null,
    primary key (live, position)
);

create table file_rules (
    id           integer primary key,
    kind         text not null,
    stage        text not null,
    rank         integer not null,
    parent_stage text,
    parent_rank  integer
);

-- A row for each live source, and one called 'past' for imports and backfills together.
create table clocks (
    source    text primary key,
    awaited   boolean not null,
    watermark timestamptz
);

create table gaps (
    source     text,
    started_at timestamptz,
    ended_at   timestamptz,
    reason     text not null,
    healed     boolean not null,
    live       boolean,  -- whether it bears on live traffic or on imports; null for both
    final      boolean not null default false,  -- it was ended because its source is no longer configured
    position   bigint not null,
    primary key (source, started_at)
);
create index on gaps (coalesce(ended_at, 'infinity'));

-- An outage of the monitor's database hides nothing that crossed the bus.
create view bus_gaps as select * from gaps where source <> 'monitor';

create table rejects (
    position bigint primary key,
    reason   text not null
);

create table messages (
    position     bigint primary key,  -- of the first sighting
    sent_at      timestamptz not null,
    received_at  timestamptz not null,
    file_rule    integer,
    witness      smallint not null,  -- how direct the best sighting was
    live         boolean not null,
    message_id   text not null,
    digest       bytea,
    channel      text not null,  -- of the first sighting
    episode_id   text,
    execution_id text,
    namespace    text,
    run_id       text,
    msg_type     text,
    sender       text,
    destination  text,
    file_name    text,
    file_parent  text,
    file_worker  text,
    payload      jsonb  -- null where the event's body is the payload, which spares a second copy
);
create index on messages (message_id text_pattern_ops);  -- compares bytes, whatever the locale
create index on messages (digest);
create index on messages (episode_id, sent_at);
create index on messages (run_id) where episode_id is null;

-- For a content that has twins: how many each channel has delivered, and under channel '', how many there are.
create table twins (
    message_id text,
    channel    text,
    count      integer not null,
    primary key (message_id, channel)
);

-- The events after the first that brought a message.
create table resightings (
    message  bigint,
    position bigint,
    channel  text not null,
    primary key (message, position)
);

-- Further hashes by which receipts may name a message: of its own id, and of other bytes of it.
create table aliases (
    ref     bytea,
    message bigint,
    primary key (ref, message)
);

create view refs as
select digest as ref, position as message from messages
union all
select ref, message from aliases;

create view payloads as
select m.*, coalesce(m.payload, (select convert_from(e.body, 'UTF8')::jsonb
                                 from episoded_log.events e where e.position = m.position)) as fields
from messages m;

-- The first mention of each execution with each run (start = 0), and every start message.
create table marks (
    execution_id text,
    namespace    text,
    run_id       text,
    start        bigint,
    at           timestamptz not null,
    primary key (execution_id, namespace, run_id, start)
);
create index on marks (run_id);

-- From `since` on, an execution id (or else a namespace and run) means this episode; '' where it could mean two.
create table tenures (
    execution_id text,
    run_id       text,
    namespace    text,
    since        timestamptz,
    episode_id   text not null,
    primary key (execution_id, run_id, namespace, since)
);

create function episode_of(execution text, space text, run text, at timestamptz) returns text
language sql stable parallel safe
return (
    select nullif(episode_id, '') from tenures
    where execution_id = coalesce(execution, '')
      and run_id = case when execution is null then run else '' end
      and namespace = case when execution is null then coalesce(space, '') else '' end
      and since <= at
    order by since desc limit 1
);

create table episodes (
    episode_id       text primary key,
    execution_id     text not null,
    profile          bigint not null,
    workflow         text,
    namespace        text,
    run_id           text,
    message_count    bigint not null default 0,
    first_at         timestamptz,
    last_at          timestamptz,
    last_received_at timestamptz,
    live             boolean not null default false,  -- whether the last to be received was
    end_at           timestamptz,
    outcome          text,
    paused_at        timestamptz,
    resumed_at       timestamptz,
    status           text not null default 'running',
    patience         interval,  -- the silence that changes the status
    due_at           timestamptz  -- when it will have
) with (fillfactor = 70);
create index on episodes (execution_id);
create index on episodes (first_at);
create index on episodes (last_at);
create index on episodes (live, due_at) where due_at is not null;

-- Agents that sent an episode's messages, or recorded receipts for them.
create table actors (
    episode_id text,
    agent      text,
    kind       text not null,
    runner     boolean not null,
    records    boolean not null,
    first_at   timestamptz not null,
    last_at    timestamptz not null,
    primary key (episode_id, agent)
) with (fillfactor = 70);

create table receipts (
    ref               bytea,
    key               bytea,
    agent             text not null,
    namespace         text,
    consumed_id       text,
    outcome           text not null,
    at                timestamptz not null,
    finished_at       timestamptz,
    error             text,
    first_received_at timestamptz not null,
    received_at       timestamptz not null,  -- of the record that gave the outcome
    positions         bigint[] not null,  -- of all its records
    message           bigint,
    primary key (ref, key)
);
create index on receipts (message) where message is not null;
create index on receipts (received_at) where message is null;

-- Each record of a send, with its cause if it gives one.
create table causes (
    effect   bytea,
    cause    bytea,
    position bigint,
    primary key (effect, position)
);

-- Starts, heartbeats and exits. Receipts and sends count as 'seen', one row a second.
create table agent_reports (
    agent       text,
    namespace   text,
    what        text,
    slot        timestamptz,
    at          timestamptz not null,
    last_at     timestamptz not null,
    received_at timestamptz not null,
    live        boolean not null,
    kind        text not null,
    dropped     bigint not null,
    details     jsonb,
    position    bigint not null,
    primary key (agent, namespace, what, slot)
);
create index on agent_reports (agent, namespace, at);
create index on agent_reports (namespace, received_at) where dropped > 0;

-- One process of an agent, from its start to its exit, as one witness tells it.
create table lives (
    agent           text,
    namespace       text,
    witness         text,
    born_at         timestamptz,
    kind            text not null,
    declared_kind   text,
    last_seen_at    timestamptz not null,
    until           timestamptz not null,  -- how long it may be taken to have been alive
    exited_at       timestamptz,
    exit_evidence   text,
    exit_code       bigint,
    signal          text,
    exit_reason     text,
    disconnected_at timestamptz,
    heartbeat       interval,
    pid             bigint,
    hostname        text,
    subscriptions   text[],
    live            boolean not null,
    due_at          timestamptz,  -- when silence will count as an exit
    primary key (agent, namespace, witness, born_at)
);
create index on lives (until);
create index on lives (live, due_at) where due_at is not null;

-- The lives that overlap an episode.
create table presences (
    episode_id    text,
    agent         text,
    namespace     text,
    witness       text,
    born_at       timestamptz,
    kind          text not null,
    declared_kind text,
    primary key (episode_id, agent, namespace, witness, born_at)
);
create index on presences (agent);

create view members as
select episode_id, agent,
       coalesce(min(declared_kind), min(kind)) as kind, min(declared_kind) as declared_kind,
       bool_or(runner) as runner, bool_or(records) as records, min(first_at) as first_at, max(last_at) as last_at
from (
    select episode_id, agent, kind, null as declared_kind, runner, records, first_at, last_at from actors
    union all
    select episode_id, agent, kind, declared_kind, false, witness = 'record', null, null from presences
) ways group by episode_id, agent;
