"""Lets one process at a time run a source, by a lock in PostgreSQL."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from episoded.capture.live.intake import REFUSALS, Intake, State, discard_connection
from episoded.capture.live.tasks import at_most, race
from episoded.store.database import Connection

# A crash frees the lock at once, and a frozen process loses it after this long.
LEASE_SECONDS = 8
RENEW_SECONDS = 2
_TRY_LOCK = "select pg_try_advisory_lock(hashtext('episoded source'), hashtext($1))"


class Lease:
    """The right to run one source. Holding it occupies one connection of the pool."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._connection: Connection | None = None

    async def acquire(self) -> bool | None:
        """Takes or renews the lease. False if another process holds it; None if PostgreSQL is unavailable."""
        try:
            async with asyncio.timeout(LEASE_SECONDS):
                if self._connection:
                    await self._connection.execute("select")
                    return True
                self._connection = connection = await self._intake.pool.acquire()
                if await connection.fetchval(_TRY_LOCK, self._intake.source):
                    await connection.execute(f"set idle_session_timeout = '{LEASE_SECONDS}s'")
                    return True
                self._connection = None
                await self._intake.pool.release(connection)
                return False
        except REFUSALS:
            self.release()
            return None

    async def keep(self) -> None:
        """Renews the lease until another process holds it. While PostgreSQL is down, no other process can."""
        while (held := await self.acquire()) is not False:
            await asyncio.sleep(RENEW_SECONDS if held else 0.2)

    def release(self) -> None:
        if self._connection:
            discard_connection(self._connection)
            self._connection = None


async def while_leased(
    intake: Intake,
    capture: Callable[[], Coroutine[Any, Any, None]],
    stopping: Callable[[], Awaitable[None]] | None = None,
) -> None:
    """Until cancelled: captures whenever this process holds the lease. `stopping` runs if it holds it at the end."""
    lease = Lease(intake)
    try:
        while True:
            while not (held := await lease.acquire()):
                if held is False:
                    intake.report(State.STANDBY, "another process is recording")
                await asyncio.sleep(1)
            intake.state = None
            try:
                await race(capture(), lease.keep())
            except asyncio.CancelledError:
                if stopping:
                    async with at_most(2):
                        await stopping()
                raise
    finally:
        lease.release()
