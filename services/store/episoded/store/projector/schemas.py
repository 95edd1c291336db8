"""The PostgreSQL schemas that hold the projections: creating a second one, and making it the live one."""

import asyncpg
import structlog

from episoded.store import tables
from episoded.store.database import Connection, Pool
from episoded.store.projector.checkpoints import Checkpoint, save_checkpoints
from episoded.store.projector.projection import Projections
from episoded.store.sql.declaring import create_script
from episoded.store.sql.statements import Statement
from episoded.store.tables import LIVE, REBUILD

logger = structlog.get_logger()
_REPLACED = "episoded_replaced"

_EXISTS = Statement("select to_regnamespace(:schema) is not null")
# Whoever runs a rebuild, even a superuser, the daemon's role must own the new tables.
_ACT_AS_OWNER = """
select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'episoded_log'
"""
_COLUMNS = Statement("""
select c.relname as table_name, array_agg(a.attname::text) as columns
from pg_class c join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
where c.relnamespace = to_regnamespace(:schema) and c.relkind = 'r' group by 1
""")
_TABLES = Statement("""
select cast(cast(oid as regclass) as text) from pg_class where relnamespace = to_regnamespace(:schema) and relkind = 'r'
""")
# The views of other schemas that read this one directly: ours, and any that users made on private tables.
_READERS = """
select distinct v.oid, cast(cast(v.oid as regclass) as text) as name
from pg_depend d join pg_rewrite r on d.classid = 'pg_rewrite'::regclass and r.oid = d.objid
join pg_class v on v.oid = r.ev_class and v.relnamespace <> to_regnamespace(:schema)
join pg_class read on d.refclassid = 'pg_class'::regclass and read.oid = d.refobjid
where read.relnamespace = to_regnamespace(:schema)
"""
_READER_NAMES = Statement(f"select name from ({_READERS}) readers order by name")
_READER_DEFINITIONS = Statement(f"select name, pg_get_viewdef(oid) as query from ({_READERS}) readers")
# `lock table` on a view would also lock the log beneath it. Moving a view to the schema that it is in locks it alone.
_LOCK_VIEWS_AND_TABLES = f"""
do $$ declare
    found record;
begin
    for found in select oid::regclass as name, relnamespace::regnamespace as schema, relkind from pg_class
                 where (relkind = 'v' and relnamespace::regnamespace::text in ('episoded', 'episoded_status')
                        and pg_has_role(relowner, 'usage'))
                    or (relkind in ('r', 'v') and relnamespace = '{LIVE}'::regnamespace)
                 order by relnamespace = '{LIVE}'::regnamespace, oid
    loop
        execute format('alter table %s set schema %s', found.name, found.schema);
    end loop;
end $$
"""
_BLOCKERS = Statement(f"""
select distinct l.pid from pg_locks l join pg_class c on c.oid = l.relation
where l.granted and l.pid <> pg_backend_pid() and c.relnamespace = '{LIVE}'::regnamespace
  and l.database = (select oid from pg_database where datname = current_database())
order by 1
""")


async def rebuild_schema_exists(db: Connection | Pool) -> bool:
    return bool(await _EXISTS.value(db, schema=REBUILD))


async def drop_rebuild_schema(db: Connection) -> None:
    await db.execute(f"drop schema if exists {REBUILD} cascade")


async def create_rebuild_schema(db: Connection, projections: Projections) -> None:
    """Empty tables, with checkpoints at the start of the log. The schema must be the session's search path."""
    async with db.transaction():
        await db.execute(_ACT_AS_OWNER)
        await drop_rebuild_schema(db)
        await db.execute(
            f"create schema {REBUILD}; comment on schema {REBUILD} is 'Projections, which a rebuild replaces.'; "
            + create_script(tables.PROJECTED)
        )
        for projection in projections.all:
            await db.execute(create_script(projection.tables))
            if (private := projection.views / "private.sql").is_file():
                await db.execute(private.read_text(encoding="utf-8"))
        await save_checkpoints(db, [Checkpoint(each.name, each.version) for each in projections.all])
        for projection in projections.of_the_log:
            await projection.start_over(db)


async def has_declared_tables(db: Connection | Pool, projections: Projections) -> bool:
    """Whether the live schema has exactly the columns that this program writes."""
    found = {row["table_name"]: set(row["columns"]) for row in await _COLUMNS.rows(db, schema=LIVE)}
    declared = (table for projection in projections.all for table in projection.tables.tables.values())
    return all(found.get(table.name) == set(table.c.keys()) for table in declared)


async def analyze_rebuild_schema(db: Connection) -> None:
    """Users' queries need statistics from the moment of the switch, and autovacuum may take a minute."""
    for table in await _TABLES.column(db, schema=REBUILD):
        await db.execute(f"analyze {table}")


async def lock_live_schema(db: Connection, seconds: float) -> None:
    """Raises QueryCanceledError if readers hold it for longer. New readers wait behind us meanwhile."""
    await db.execute(f"set local statement_timeout = {seconds * 1000:.0f}")
    await db.execute(_LOCK_VIEWS_AND_TABLES)
    await db.execute("set local statement_timeout = 0")


async def sessions_reading_live_schema(db: Connection | Pool) -> list[int]:
    return await _BLOCKERS.column(db)


async def make_rebuild_schema_live(db: Connection, projections: Projections) -> None:
    """Inside a transaction that has locked the live schema. `create or replace` keeps each view's grants."""
    await db.execute("set local search_path = pg_catalog")
    definitions = {row["name"]: row["query"] for row in await _READER_DEFINITIONS.rows(db, schema=LIVE)}
    await db.execute(f"""
        alter schema {LIVE} rename to {_REPLACED}; alter schema {REBUILD} rename to {LIVE};
        set local search_path = {LIVE}; {_ACT_AS_OWNER}""")
    for projection in projections.all:
        for script in sorted((projection.views / "public").iterdir(), key=lambda script: script.name):
            await db.execute(script.read_text(encoding="utf-8"))
    await db.execute(projections.status_views.read_text(encoding="utf-8"))
    await db.execute("set local role none; set local search_path = pg_catalog")
    for name in await _READER_NAMES.column(db, schema=_REPLACED):
        await _repoint(db, name, definitions[name])
    await _retire_replaced_schema(db)


async def _repoint(db: Connection, name: str, query: str) -> None:
    """For a user's view on a private table. It fails where that table has changed, or is gone."""
    try:
        async with db.transaction():
            await db.execute(f"create or replace view {name} as {query}")
    except (asyncpg.SyntaxOrAccessError, asyncpg.FeatureNotSupportedError):
        return


async def _retire_replaced_schema(db: Connection) -> None:
    stranded = await _READER_NAMES.column(db, schema=_REPLACED)
    if not stranded:
        await db.execute(f"drop schema {_REPLACED} cascade")
        return
    kept = f"{_REPLACED}_{await db.fetchval('select pg_current_xact_id()::text')}"
    await db.execute(f"alter schema {_REPLACED} rename to {kept}")
    logger.warning(
        "these views read private tables that were replaced, and now show old rows; "
        "base them on the public views, then drop the schema",
        views=stranded,
        schema=kept,
    )
