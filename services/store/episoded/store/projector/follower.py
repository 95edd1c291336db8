"""Keeps the projections up with the log for as long as the daemon runs."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import structlog

from episoded.schemas.errors import InputError
from episoded.store.database import UNAVAILABLE, Connection, Pool, is_lock_held
from episoded.store.listening import keep_listening
from episoded.store.projector.checkpoints import Checkpoints
from episoded.store.projector.projector import Projector

logger = structlog.get_logger()
_POLL_SECONDS = 2.0
_PING_SECONDS = 10
# Under steady traffic the trailing projections take in many pages at once, and leave the processor to the others.
_TRAILING_PAUSE_SECONDS = 0.25
_LOCK_NUMBER = 3


async def is_followed(pool: Pool) -> bool:
    """Whether a daemon is projecting."""
    return await is_lock_held(pool, _LOCK_NUMBER)


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


class Follower:
    """Three loops that do not wait for each other: the log projections, the trailing ones, and any rebuild."""

    def __init__(self, projector: Projector, url: str, stepped: Callable[[Checkpoints], None]) -> None:
        self._projector, self._url, self._stepped = projector, url, stepped
        self._appended, self._projected, self._outdated = (asyncio.Event() for _ in range(3))
        self._is_outdated = False
        self._faults: dict[str, str] = {}

    @property
    def fault(self) -> str | None:
        """The error of a loop whose last try failed. Any thread may ask."""
        return next(iter(self._faults.copy().values()), None)

    async def run(self) -> None:
        """Until cancelled. Raises InputError once a newer episoded has projected the database."""
        loops = [
            keep_listening(self._url, "episoded listener", _PING_SECONDS, self._listen),
            # The timer serves when notifications do not arrive.
            self._repeat("project", self._project, self._appended, _POLL_SECONDS),
            self._repeat("run the trailing projections", self._trail, self._projected, None),
            self._repeat("rebuild", self._rebuild, self._outdated, None),
        ]
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            # They roll back before the pool closes under them.
            await asyncio.wait(tasks, timeout=0.3)

    async def _project(self) -> bool:
        checkpoints = await self._projector.step()
        self._stepped(checkpoints)
        self._is_outdated = self._projector.needs_rebuild(checkpoints)
        if self._is_outdated:
            self._outdated.set()
        if self._projector.is_trailing_behind(checkpoints):
            self._projected.set()
        return checkpoints.position < checkpoints.head and await self._projector.can_project(checkpoints)

    async def _trail(self) -> bool:
        if await self._projector.step_trailing():
            return True
        await asyncio.sleep(_TRAILING_PAUSE_SECONDS)
        return False

    async def _rebuild(self) -> bool:
        if self._is_outdated:
            await self._projector.rebuild(only_if_needed=True)
            self._appended.set()
        return False

    async def _repeat(
        self, name: str, step: Callable[[], Awaitable[bool]], wake: asyncio.Event, poll_seconds: float | None
    ) -> None:
        """`step` returns whether more work is waiting."""
        while True:
            wake.clear()
            try:
                more = await step()
            except InputError:
                raise
            except Exception as error:
                # Whatever it was, capture must go on: the log keeps everything until the fault is fixed.
                fault = f"{type(error).__name__}: {error}"
                if fault != self._faults.get(name):
                    logger.error(
                        f"cannot {name}; retrying", cause=fault, exc_info=not isinstance(error, UNAVAILABLE)
                    )
                self._faults[name] = fault
                await asyncio.sleep(0.5)
                continue
            if self._faults.pop(name, None) and not self._faults:
                logger.info("projecting again")
            if not more:
                await wait_for(wake, poll_seconds)

    async def _listen(self, connection: Connection) -> None:
        await connection.add_listener("episoded_log", lambda *_: self._appended.set())
        await connection.execute(f"select pg_advisory_lock_shared(hashtext('episoded'), {_LOCK_NUMBER})")
        while await connection.fetchval("select true"):
            await asyncio.sleep(_PING_SECONDS)
