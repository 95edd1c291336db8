"""The database has exactly the tables that the parts declare."""

import asyncpg
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import Column, MetaData, NullPool
from sqlalchemy.ext.asyncio import create_async_engine

import episoded.capture.tables
import episoded.daemon.tables  # noqa: F401
from episoded.daemon.wiring import projections
from episoded.store.tables import DURABLE, LIVE, LOG_SCHEMA, PROJECTED


def declared():
    tables = MetaData()
    for table in DURABLE.tables.values():
        table.to_metadata(tables)
    for part in (PROJECTED, *(projection.tables for projection in projections().all)):
        for table in part.tables.values():
            table.to_metadata(tables, schema=LIVE)
    return tables


def is_comparable(item, _name, kind, _reflected, counterpart):
    """PostgreSQL rewrites the expression of an index, so such an index need only exist on both sides."""
    return (
        kind != "index" or counterpart is None or all(isinstance(each, Column) for each in item.expressions)
    )


async def differences(url):
    """In tables, columns, types, nullability and indexes. Migrations do not copy the declarations' comments."""

    def compare(connection):
        options = {
            "include_schemas": True,
            "include_name": lambda name, kind, _parents: kind != "schema" or name in (LIVE, LOG_SCHEMA),
            "include_object": is_comparable,
            "version_table_schema": LOG_SCHEMA,
        }
        found = compare_metadata(MigrationContext.configure(connection, opts=options), declared())
        changes = [change for each in found for change in (each if isinstance(each, list) else [each])]
        return sorted(kind for kind, *_ in changes if not kind.endswith("comment"))

    engine = create_async_engine(
        "postgresql+asyncpg://", async_creator=lambda: asyncpg.connect(url), poolclass=NullPool
    )
    async with engine.connect() as connection:
        return await connection.run_sync(compare)


async def test_the_live_schema_equals_the_declared_one(pool, database_url):
    assert await differences(database_url) == []

    await pool.execute("""
        alter table episoded_log.outbox add column extra text, alter column route drop not null;
        drop index messages_by_digest, episodes_by_words; create table stray ()""")
    assert await differences(database_url) == [
        "add_index",
        "add_index",
        "modify_nullable",
        "remove_column",
        "remove_table",
    ]


def test_every_table_says_what_it_holds():
    assert [name for name, table in declared().tables.items() if not table.comment] == []
