"""Connections to PostgreSQL."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import urlsplit

import asyncpg
import orjson

from episoded.schemas.errors import InputError

if TYPE_CHECKING:
    from asyncpg.pool import PoolConnectionProxy

    Connection: TypeAlias = asyncpg.Connection[asyncpg.Record] | PoolConnectionProxy[asyncpg.Record]
    Pool: TypeAlias = asyncpg.Pool[asyncpg.Record]
else:
    Connection, Pool = asyncpg.Connection, asyncpg.Pool

# The server is down, restarting or full. Unlike an error in a statement, these are worth another try.
UNAVAILABLE = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.InsufficientResourcesError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.DeadlockDetectedError,
    asyncpg.ReadOnlySQLTransactionError,
)
OLDEST_SERVER = 15
_POOLER = (
    "the database is behind a connection pooler such as PgBouncer, but episoded needs sessions of its own; "
    "point EPISODED_DATABASE_URL at PostgreSQL itself"
)
_SESSION = {
    "application_name": "episoded",
    "search_path": "episoded_state",
    "timezone": "UTC",
    "jit": "off",
    # A frozen process must not keep the append lock or the checkpoint.
    "idle_in_transaction_session_timeout": "7s",
}
_LOCK_HELD = """
select exists (select from pg_locks where locktype = 'advisory' and granted and objsubid = 2
               and classid = hashtext('episoded')::oid and objid = $1
               and database = (select oid from pg_database where datname = current_database()))
"""


def without_secrets(url: str) -> str:
    """A URL that is safe to print."""
    scheme, _, rest = url.partition("://")
    # If a ? comes before the last @, we cannot tell where the password ends.
    if not rest or "@" in rest.partition("?")[2]:
        return "the configured address"
    return f"{scheme}://{rest.rpartition('@')[2].partition('?')[0]}"


@asynccontextmanager
async def open_pool(url: str, size: int = 10) -> AsyncIterator[Pool]:
    """Unqualified names mean the tables of `episoded_state`, and jsonb comes and goes as Python values."""
    try:
        if urlsplit(url).scheme not in ("postgresql", "postgres"):
            raise InputError("the database URL must begin with postgresql://; fix EPISODED_DATABASE_URL")
        # With a minimum size, asyncpg logs a traceback for each try to reconnect during an outage.
        pool = await asyncpg.create_pool(
            url,
            min_size=0,
            max_size=size,
            timeout=10,
            server_settings=_SESSION,
            init=_prepare,
            reset=_no_reset,
        )
        await pool.release(await pool.acquire())
    except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise InputError(_explain(url, error)) from error
    try:
        yield pool
    finally:
        pool.terminate()


async def _prepare(connection: Connection) -> None:
    if (major := connection.get_server_version().major) < OLDEST_SERVER:
        raise InputError(f"the database is PostgreSQL {major}; use {OLDEST_SERVER} or later")
    # A pooler makes up the process id that it tells its clients, so that differs from the server's.
    if (
        await connection.execute(f"select where pg_backend_pid() = {connection.get_server_pid()}")
        != "SELECT 1"
    ):
        raise InputError(_POOLER)
    await connection.set_type_codec(
        "jsonb",
        schema="pg_catalog",
        format="binary",
        encoder=lambda value: b"\1" + orjson.dumps(value),
        decoder=lambda data: orjson.loads(data[1:]),
    )


async def _no_reset(_connection: Connection) -> None:
    """Nothing changes session state, so the pool's round trip to reset it is saved."""


def _explain(url: str, error: Exception) -> str:
    if "unsupported startup parameter" in str(error):
        return _POOLER
    # The parser's error may quote a piece of the password.
    cause = "the URL is malformed" if isinstance(error, ValueError) else str(error) or "no answer in 10 s"
    return f"cannot connect to PostgreSQL at {without_secrets(url)}: {cause}; check EPISODED_DATABASE_URL"


async def is_lock_held(pool: Pool, number: int) -> bool:
    """Whether any session holds episoded's advisory lock of that number."""
    return bool(await pool.fetchval(_LOCK_HELD, number))


def columns(rows: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """Rows turned into one array for each column, for `unnest`."""
    return list(zip(*rows, strict=True))
