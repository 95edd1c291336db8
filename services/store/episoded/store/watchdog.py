"""Frees statements that would wait for ever: on a half-open connection, or behind a frozen process.

A timeout cannot do it, because a rebuild's statements may rightly take minutes. So the server is asked, over a
new connection, what has become of them.
"""

import asyncio
import time
from contextlib import suppress
from typing import Any, NamedTuple

import asyncpg
import structlog

from episoded.store.database import UNAVAILABLE, Pool

logger = structlog.get_logger()
PATIENCE_SECONDS = 15.0
# Backends that are gone, or have long been waiting for us.
_ABANDONED = """
select unnest($1::integer[])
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


class _Loan(NamedTuple):
    """A connection that is out of the pool. Equal for as long as it begins no other statement."""

    connection: Any
    returned: object
    statements: int

    @property
    def pid(self) -> int:
        return int(self.connection.get_server_pid())


async def watch_connections(pool: Pool, url: str, patience: float = PATIENCE_SECONDS) -> None:
    """Until cancelled. Whoever was waiting on a dead connection gets an error of `UNAVAILABLE`."""
    since: dict[_Loan, float] = {}
    while True:
        await asyncio.sleep(patience / 15)
        now = time.monotonic()
        since = {loan: since.get(loan, now) for loan in _loans(pool)}
        if slow := {loan.pid: loan for loan in since if now - since[loan] > patience / 3}:
            with suppress(*UNAVAILABLE, asyncpg.PostgresError):
                abandoned = [slow[pid] for pid in await _inquire(url, list(slow), patience)]
                if dead := _loans(pool) & {loan for loan in abandoned if now - since[loan] > patience}:
                    _drop(pool, dead)


async def _inquire(url: str, pids: list[int], patience: float) -> list[int]:
    """Ends the frozen sessions that hold these backends up, and returns those that are abandoned."""
    connection = await asyncpg.connect(url, timeout=10, command_timeout=10)
    try:
        if await connection.fetch(_END_FROZEN_BLOCKERS, pids):
            logger.warning("ended the session of a frozen process, which held a lock")
        return [row[0] for row in await connection.fetch(_ABANDONED, pids, patience)]
    finally:
        connection.terminate()


def _drop(pool: Pool, dead: set[_Loan]) -> None:
    logger.warning("connections to PostgreSQL had fallen silent; making new ones")
    # Whatever cut these will have cut the idle ones too.
    idle = [holder._con for holder in _holders(pool) if holder.is_idle()]
    for connection in [*idle, *(loan.connection for loan in dead)]:
        connection.terminate()


def _holders(pool: Any) -> list[Any]:
    # asyncpg has no public way to list a pool's connections.
    return [holder for holder in pool._holders if holder.is_connected()]


def _loans(pool: Pool) -> set[_Loan]:
    return {
        _Loan(holder._con, holder._in_use, holder._con._protocol.queries_count)
        for holder in _holders(pool)
        if not holder.is_idle()
    }
