"""Lets one process at a time run a source, by a lock in PostgreSQL."""

import asyncio

from episoded.capture.live.intake import REFUSALS, Intake, drop
from episoded.store.database import Connection

# A crash frees the lock at once, and a frozen process loses it after this long.
LEASE_SECONDS = 8
RENEW_SECONDS = 2
_TRY_LOCK = "select pg_try_advisory_lock(hashtext('episoded source'), hashtext($1))"


class Lease:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._connection: Connection | None = None

    async def take(self) -> bool | None:
        """Whether the turn is ours; None while PostgreSQL is away. Having it uses one connection."""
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
            self.give_up()
            return None

    async def keep(self) -> None:
        """Returns when another process has the turn. While PostgreSQL is away, none can take it."""
        while (held := await self.take()) is not False:
            await asyncio.sleep(RENEW_SECONDS if held else 0.2)

    def give_up(self) -> None:
        if self._connection:
            drop(self._connection)
            self._connection = None
