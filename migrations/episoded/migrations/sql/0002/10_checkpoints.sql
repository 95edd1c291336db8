-- A daemon of format 0001 that is still running finishes its batch, sees this version, and exits.
update episoded_log.checkpoint set version = 2147483647;

-- The old tables stay readable until the rebuild that their version calls for has replaced them.
-- Their position tells that rebuild which events have already had their notices.
create table episoded_state.checkpoints (
    projection text primary key,
    version    integer not null,
    position   bigint not null,
    due_at     timestamptz,
    unfinished boolean not null,
    invalid    boolean not null
);
insert into episoded_state.checkpoints
select projection, 1, position, null, false, false
from episoded_log.checkpoint, unnest(array['episodes', 'consumption', 'findings']) projection;
