"""Notices that the projector makes no progress, and writes that where `status` and the metrics can read it."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

import structlog

from episoded.capture.live.intake import REFUSALS
from episoded.daemon.wiring import Store
from episoded.store.events import storable
from episoded.store.projector.checkpoints import read_live_checkpoints
from episoded.store.projector.rebuild import is_rebuilding

logger = structlog.get_logger()
STALL_SECONDS = 30.0
_LOOKS_IN_A_STALL = 6
_SAVE = """
with gone as (delete from episoded_log.stalls where seen_at < now() - interval '1 day' and process <> $1)
insert into episoded_log.stalls values ($1, now() - make_interval(secs => $2), now(), $3)
on conflict (process) do update set seen_at = excluded.seen_at, cause = excluded.cause
"""
_CLEAR = "delete from episoded_log.stalls where process = $1 or seen_at < now() - interval '10 seconds'"


class StallWatch:
    """It runs apart from the projector, and needs none of the projector's locks."""

    def __init__(self, store: Store, fault: Callable[[], str | None], seconds: float = STALL_SECONDS) -> None:
        self._store, self._fault, self._seconds = store, fault, seconds
        self._process, self._position, self._is_saved = uuid.uuid4().hex, -1, False
        self._moved_at = self._faultless_at = time.monotonic()
        self.cause: str | None = None
        """Why the projector counts as stalled, if it does."""

    async def run(self) -> None:
        """Until cancelled."""
        while True:
            await asyncio.sleep(self._seconds / _LOOKS_IN_A_STALL)
            with suppress(*REFUSALS):
                await self._look()

    async def _look(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._seconds / 3):
                if await self._has_moved():
                    self._moved_at = time.monotonic()
        fault, now = self._fault(), time.monotonic()
        if not fault:
            self._faultless_at = now
        seconds = now - min(self._moved_at, self._faultless_at)
        if seconds < self._seconds:
            self.cause = None
            if self._is_saved:
                await self._store.pool.execute(_CLEAR, self._process)
                self._is_saved = False
            return
        cause = storable(
            fault or "events wait, and a batch does not end; look for a lock in pg_stat_activity"
        )
        if not self.cause:
            logger.error("the projector makes no progress", cause=cause)
        self.cause, self._is_saved = cause, True
        await self._store.pool.execute(_SAVE, self._process, seconds, cause)

    async def _has_moved(self) -> bool:
        """Or has no need to: nothing waits, or an upgrade's rebuild must end first."""
        checkpoints = await read_live_checkpoints(self._store.pool)
        before, self._position = self._position, checkpoints.position
        if checkpoints.position != before or checkpoints.position >= checkpoints.head:
            return True
        return not await self._store.projector.can_project(checkpoints) and await is_rebuilding(
            self._store.pool
        )
