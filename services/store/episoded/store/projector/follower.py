"""Keeps the projections up with the log for as long as the daemon runs."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import structlog

from episoded.schemas.errors import InputError
from episoded.store.database import UNAVAILABLE, Connection, Pool
from episoded.store.listening import keep_listening
from episoded.store.projector.projector import Checkpoint, Projector

logger = structlog.get_logger()
_POLL_SECONDS = 2.0
_PING_SECONDS = 10
_FOLLOWED = """
select exists (select from pg_locks where locktype = 'advisory' and objid = 3 and objsubid = 2
               and classid = hashtext('episoded')::oid
               and database = (select oid from pg_database where datname = current_database()))
"""


async def is_followed(pool: Pool) -> bool:
    """Whether a daemon is projecting."""
    return bool(await pool.fetchval(_FOLLOWED))


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


class Follower:
    """Wakes on a notification, and on a timer in case none comes. It stops by being cancelled."""

    def __init__(self, projector: Projector, url: str, stepped: Callable[[Checkpoint], None]) -> None:
        self._projector, self._url, self._stepped = projector, url, stepped
        self._appended = asyncio.Event()
        self.fault: str | None = None

    async def run(self) -> None:
        listening = asyncio.create_task(
            keep_listening(self._url, "episoded listener", _PING_SECONDS, self._attend)
        )
        try:
            while True:
                self._appended.clear()
                if not await self._step():
                    await wait_for(self._appended, _POLL_SECONDS)
        finally:
            listening.cancel()

    async def _step(self) -> bool:
        """Returns whether more is waiting."""
        try:
            checkpoint = await self._projector.step()
        except InputError:
            raise
        except Exception as error:
            # Whatever it was, capture must go on: the log keeps everything until the projector is mended.
            fault = f"{type(error).__name__}: {error}"
            if fault != self.fault:
                logger.error(
                    "cannot project; retrying", cause=fault, exc_info=not isinstance(error, UNAVAILABLE)
                )
            self.fault = fault
            await asyncio.sleep(0.5)
            return True
        if self.fault:
            logger.info("projecting again")
        self.fault = None
        self._stepped(checkpoint)
        return checkpoint.position < checkpoint.head

    async def _attend(self, connection: Connection) -> None:
        await connection.add_listener("episoded_log", lambda *_: self._appended.set())
        await connection.execute("select pg_advisory_lock_shared(hashtext('episoded'), 3)")
        while await connection.fetchval("select true"):
            await asyncio.sleep(_PING_SECONDS)
