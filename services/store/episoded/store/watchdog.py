"""Finds half-open connections, on which a statement would wait for ever.

A timeout cannot do it, because a rebuild's statements may rightly take minutes. So the server is asked, over a
new connection, whether it is working on them.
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
_ABANDONED = """
select unnest($1::integer[])
except
select pid from pg_stat_activity
where wait_event_type is distinct from 'Client' or state_change > now() - make_interval(secs => $2)
"""


class _Loan(NamedTuple):
    """A connection that is out of the pool. Equal for as long as it begins no other statement."""

    connection: Any
    returned: object
    statements: int


async def drop_dead_connections(pool: Pool, url: str, patience: float = PATIENCE_SECONDS) -> None:
    """Until cancelled. Whoever was waiting on one gets an error of `UNAVAILABLE`."""
    since: dict[_Loan, float] = {}
    while True:
        await asyncio.sleep(patience / 5)
        now = time.monotonic()
        since = {loan: since.get(loan, now) for loan in _loans(pool)}
        if stuck := {
            loan.connection.get_server_pid(): loan for loan in since if now - since[loan] > patience
        }:
            with suppress(*UNAVAILABLE, asyncpg.PostgresError):
                abandoned = await _abandoned(url, list(stuck), patience)
                if dead := _loans(pool) & {stuck[pid] for pid in abandoned}:
                    logger.warning("connections to PostgreSQL had fallen silent; making new ones")
                    # Whatever cut these will have cut the idle ones too.
                    idle = [holder._con for holder in _holders(pool) if holder.is_idle()]
                    for connection in [*idle, *(loan.connection for loan in dead)]:
                        connection.terminate()


async def _abandoned(url: str, pids: list[int], patience: float) -> list[int]:
    """The backends that are gone, or have long been waiting for us."""
    connection = await asyncpg.connect(url, timeout=10, command_timeout=10)
    try:
        return [row[0] for row in await connection.fetch(_ABANDONED, pids, patience)]
    finally:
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
