"""The role under which users' own SQL runs on the embedded server, whose owner is a superuser."""

from episoded.store.database import Pool
from episoded.store.embedded.sockets import ROLE
from episoded.store.tables import LIVE, LOG_SCHEMA, REBUILD

READER = "episoded_reader"
# It gets the public views, and users' own relations. Only missing rights are granted, so this usually writes nothing.
# Views that a rebuild or a user adds later are granted at the next call.
_PREPARE = f"""
do $$ declare
    found record;
begin
    perform pg_advisory_xact_lock(hashtext('episoded reader'), 0);
    if to_regrole('{READER}') is null then
        create role {READER} login in role pg_read_all_stats;
    end if;
    for found in
        select c.oid::regclass as name, n.nspname from pg_class c
        join pg_namespace n on n.oid = c.relnamespace
        where n.nspname !~ '^pg_' and n.nspname not in ('information_schema', '{LIVE}', '{REBUILD}')
          and (c.relkind in ('v', 'm')
               or (c.relkind in ('r', 'p', 'f') and n.nspname <> '{LOG_SCHEMA}'))
          and not (has_table_privilege('{READER}', c.oid, 'select')
                   and has_schema_privilege('{READER}', n.oid, 'usage'))
    loop
        execute format('grant usage on schema %I to {READER}; grant select on %s to {READER}',
                       found.nspname, found.name);
    end loop;
end $$
"""


async def reader_url(pool: Pool, url: str) -> str:
    """Given the owner's pool and URL. The reader logs in by itself, so no statement can switch back to the owner."""
    await pool.execute(_PREPARE)
    return url.replace(f"//{ROLE}@", f"//{READER}@", 1)
