"""Ends waits that would last for ever: on a half-open connection, or behind a frozen process.

A plain timeout will not do, because some statements rightly take minutes. So when a statement is slow, the server
is asked over a new connection whether it is still running it.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any, NamedTuple

import asyncpg
import structlog

from episoded.store.connecting import connect
from episoded.store.database import UNAVAILABLE, Pool, backend_of

logger = structlog.get_logger()
TIMEOUT_SECONDS = 15.0
# Backends that no longer exist, or that have long been waiting for our next message.
_ABANDONED = """
select unnest($1::integer[]) as pid
except
select pid from pg_stat_activity
where wait_event_type is distinct from 'Client' or state_change > now() - make_interval(secs => $2)
"""
# The idle-in-transaction timeout misses a process that froze between preparing a statement and running it.
_END_FROZEN_BLOCKERS = """
select pg_terminate_backend(pid) from pg_stat_activity
where pid in (select unnest(pg_blocking_pids(ours)) from unnest($1::integer[]) ours)
  and usename = current_user and application_name = 'episoded'
  and state = 'active' and wait_event_type = 'Client' and state_change < now() - interval '7 s'
"""


class _BusyConnection(NamedTuple):
    """A connection that is out of the pool. Two of these are equal if it began no new statement in between."""

    connection: Any
    returned: object
    statements: int

    @property
    def pid(self) -> int:
        return backend_of(self.connection).pid


async def watch_connections(pool: Pool, url: str, timeout: float = TIMEOUT_SECONDS) -> None:
    """Until cancelled. Whoever was waiting on a dead connection gets an error of `UNAVAILABLE`."""
    since: dict[_BusyConnection, float] = {}
    while True:
        await asyncio.sleep(timeout / 15)
        now = time.monotonic()
        since = {busy: since.get(busy, now) for busy in _busy_connections(pool)}
        if slow := {busy.pid: busy for busy in since if now - since[busy] > timeout / 3}:
            with suppress(*UNAVAILABLE, asyncpg.PostgresError):
                abandoned = [slow[pid] for pid in await _ask_server(url, list(slow), timeout)]
                if dead := _busy_connections(pool) & {
                    busy for busy in abandoned if now - since[busy] > timeout
                }:
                    _drop(pool, dead)


async def _ask_server(url: str, pids: list[int], timeout: float) -> list[int]:
    """Ends the frozen sessions that hold these backends up, and returns those that are abandoned."""
    connection = await connect(url, command_timeout=10)
    try:
        if await connection.fetch(_END_FROZEN_BLOCKERS, pids):
            logger.warning("ended the session of a frozen process, which held a lock")
        return [row["pid"] for row in await connection.fetch(_ABANDONED, pids, timeout)]
    finally:
        connection.terminate()


def _drop(pool: Pool, dead: set[_BusyConnection]) -> None:
    logger.warning("connections to PostgreSQL stopped answering; making new ones")
    # Whatever cut these will have cut the idle ones too.
    idle = [holder._con for holder in _holders(pool) if holder.is_idle()]
    for connection in [*idle, *(busy.connection for busy in dead)]:
        connection.terminate()


def _holders(pool: Any) -> list[Any]:
    # asyncpg has no public way to list a pool's connections, so pyproject.toml caps its version.
    return [holder for holder in pool._holders if holder.is_connected()]


def _busy_connections(pool: Pool) -> set[_BusyConnection]:
    return {
        _BusyConnection(holder._con, holder._in_use, holder._con._protocol.queries_count)
        for holder in _holders(pool)
        if not holder.is_idle()
    }
