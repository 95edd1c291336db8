"""Connections to PostgreSQL."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast
from urllib.parse import urlsplit

import asyncpg
import orjson

from episoded.schemas.errors import InputError
from episoded.store.connecting import connect, describe_bad_url
from episoded.store.time_codec import decode_time, encode_time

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
_APPLY_SESSION = (
    "select set_config(name, value, false) from unnest($1::text[], $2::text[]) given (name, value)"
)
_BACKEND = "select pg_backend_pid(), pg_postmaster_start_time()"
_POOLER_PROBES = 3
# The projections have some 300 statements, and by default the driver keeps 100 prepared.
_CACHED_STATEMENTS = 500
_LOCK_HELD = """
select exists (select from pg_locks where locktype = 'advisory' and granted and objsubid = 2
               and classid = hashtext('episoded')::oid and objid = $1
               and database = (select oid from pg_database where datname = current_database()))
"""


class Backend(NamedTuple):
    """The server process behind a connection."""

    pid: int
    """The real one. A proxy tells its clients a number of its own."""
    server_started_at: datetime
    """It differs after a restart, and after a failover to another server."""


class _PooledConnection(asyncpg.Connection):
    backend: Backend


def backend_of(connection: Connection) -> Backend:
    """For a connection from `open_pool`. It costs no query."""
    return cast(_PooledConnection, connection).backend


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
            server_settings=_SESSION,
            statement_cache_size=_CACHED_STATEMENTS,
            connect=cast(Any, connect),
            connection_class=_PooledConnection,
            init=_Preparer(url).prepare,
            reset=_no_reset,
        )
        await pool.release(await pool.acquire())
    except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
        raise InputError(_explain(url, error)) from error
    try:
        yield pool
    finally:
        pool.terminate()


class _Preparer:
    """Sets up each new connection of one pool."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._has_own_sessions = False

    async def prepare(self, connection: Connection) -> None:
        if (major := connection.get_server_version().major) < OLDEST_SERVER:
            raise InputError(f"the database is PostgreSQL {major}; use {OLDEST_SERVER} or later")
        # Poolers and proxies make up the process id that they tell their clients.
        told = connection.get_server_pid()
        if await connection.execute(f"select where pg_backend_pid() = {told}") != "SELECT 1":
            if not self._has_own_sessions and await _shares_sessions(self._url):
                raise InputError(_POOLER)
            self._has_own_sessions = True
            # A proxy may have dropped the settings that came with the login.
            await connection.execute(_APPLY_SESSION, list(_SESSION), list(_SESSION.values()))
        [backend] = await connection.fetch(_BACKEND)
        cast(_PooledConnection, connection).backend = Backend(*backend)
        await connection.set_type_codec(
            "jsonb",
            schema="pg_catalog",
            format="binary",
            encoder=lambda value: b"\1" + orjson.dumps(value),
            decoder=lambda data: orjson.loads(data[1:]),
        )
        await connection.set_type_codec(
            "timestamptz", schema="pg_catalog", format="binary", encoder=encode_time, decoder=decode_time
        )


async def _shares_sessions(url: str) -> bool:
    """Two clients take turns. A transaction pooler gives both one backend, or moves one to another."""
    clients: list[Connection] = []
    try:
        for _ in range(2):
            clients.append(await connect(url, statement_cache_size=0, command_timeout=10))
        turns = {
            tuple([await client.fetchval("select pg_backend_pid()") for client in clients])
            for _ in range(_POOLER_PROBES)
        }
    finally:
        for client in clients:
            client.terminate()
    return len(turns) > 1 or any(first == second for first, second in turns)


async def _no_reset(_connection: Connection) -> None:
    """Nothing changes session state, so the pool's round trip to reset it is saved."""


def _explain(url: str, error: Exception) -> str:
    if "unsupported startup parameter" in str(error):
        return _POOLER
    if isinstance(error, asyncpg.DiskFullError):
        return (
            f"the disk of PostgreSQL at {without_secrets(url)} is full; see A full disk in docs/operations.md"
        )
    # The parser's error may quote a piece of the password.
    cause = describe_bad_url(error) if isinstance(error, ValueError) else str(error) or "no answer in time"
    return f"cannot connect to PostgreSQL at {without_secrets(url)}: {cause}; check EPISODED_DATABASE_URL"


async def is_lock_held(pool: Pool, number: int) -> bool:
    """Whether any session holds episoded's advisory lock of that number."""
    return bool(await pool.fetchval(_LOCK_HELD, number))


def columns(rows: Iterable[Sequence[Any]]) -> list[tuple[Any, ...]]:
    """Rows turned into one array for each column, for `unnest`."""
    return list(zip(*rows, strict=True))
