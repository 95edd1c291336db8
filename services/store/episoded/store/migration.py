"""Brings the tables that no rebuild can make again to the store format of this version."""

from typing import TYPE_CHECKING

import asyncpg

from episoded.schemas.errors import InputError
from episoded.store.connecting import connect
from episoded.store.database import Pool

if TYPE_CHECKING:
    import sqlalchemy

REVISION = "0002"


async def stored_revision(pool: Pool) -> str | None:
    try:
        revision: str | None = await pool.fetchval("select version_num from episoded_log.alembic_version")
    except asyncpg.UndefinedTableError:
        return None
    return revision


async def migrate(pool: Pool, url: str) -> bool:
    """Returns whether there was anything to do."""
    try:
        found = await stored_revision(pool)
        if found is not None and found > REVISION:
            raise InputError(
                f"the database has store format {found}, newer than this program's {REVISION}; upgrade episoded"
            )
        if found != REVISION:
            await _upgrade(url)
    except asyncpg.InsufficientPrivilegeError as error:
        raise InputError(
            f"{error}; connect as the owner of the database, who can let a role read with `episoded grant`"
        ) from error
    return found != REVISION


async def _upgrade(url: str) -> None:
    # Imported here because they take longer to load than most commands take to run.
    from sqlalchemy import NullPool
    from sqlalchemy.exc import DBAPIError
    from sqlalchemy.ext.asyncio import create_async_engine

    engine = create_async_engine(
        "postgresql+asyncpg://", async_creator=lambda: connect(url), poolclass=NullPool
    )
    try:
        async with engine.begin() as connection:
            await connection.run_sync(_run_alembic)
    except DBAPIError as error:
        raise InputError(f"cannot migrate: {error.orig}; connect as the owner of the database") from error


def _run_alembic(connection: "sqlalchemy.Connection") -> None:
    from alembic import command
    from alembic.config import Config

    # Commands that start together on an empty database take turns.
    connection.exec_driver_sql("select pg_advisory_xact_lock(hashtext('episoded'), 2)")
    connection.exec_driver_sql("create schema if not exists episoded_log")
    connection.exec_driver_sql("set local search_path = episoded_state")
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "episoded.migrations:")
    command.upgrade(config, REVISION)
