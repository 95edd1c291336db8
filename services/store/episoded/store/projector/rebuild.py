"""Rebuilds the projections in a second schema while the live one goes on, and then switches to it."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

import asyncpg
import structlog

from episoded.store.database import UNAVAILABLE, Connection, Pool, is_lock_held
from episoded.store.projector import schemas
from episoded.store.projector.checkpoints import (
    MAY_IDLE,
    Checkpoints,
    end_frozen_holder,
    locked,
    read_checkpoints,
    read_live_checkpoints,
)
from episoded.store.projector.pages import Pages
from episoded.store.projector.projection import Projections
from episoded.store.projector.steps import advance_trailing, project_page
from episoded.store.tables import LIVE, REBUILD

logger = structlog.get_logger()
Progress = Callable[[int, int], None]
"""Is told the position reached, and the one to reach."""

_LOCK_NUMBER = 4
_TRY_LOCK = f"select pg_try_advisory_lock(hashtext('episoded'), {_LOCK_NUMBER})"
# A frozen process loses its session, and with it the lock.
_SESSION = f"set search_path = {REBUILD}; set idle_session_timeout = '60s'"
_FOR_REMOVAL = """
set local episoded.archiving = on; set local synchronous_commit to default;
select from checkpoints order by projection for update
"""
_GIVE_WORK = "update checkpoints set unfinished = true where projection = any($1::text[])"
# Live projection, and then readers, wait this long at most for each try at the switch.
_LOCK_SECONDS = 0.3
_RETRY_SECONDS = 0.7
_REPORT_WAIT_SECONDS = 10
# The switch is tried once a round of catching up has found at most this many new events.
_LAST_EVENTS = 2_000


def no_progress(_position: int, _target: int) -> None:
    """The `Progress` that shows nothing."""


async def is_rebuilding(pool: Pool) -> bool:
    return await is_lock_held(pool, _LOCK_NUMBER)


@asynccontextmanager
async def sole_rebuild(pool: Pool, projections: Projections, page_size: int) -> AsyncIterator["Rebuild"]:
    """Waits until no other process is rebuilding. The projections must be instances that nothing else uses."""
    db = await pool.acquire()
    try:
        while not await db.fetchval(_TRY_LOCK):
            await asyncio.sleep(0.2)
        await db.execute(_SESSION)
        yield Rebuild(pool, db, projections, page_size)
        await db.execute("select pg_advisory_unlock_all()")
    finally:
        # The pool must not lend out a session with another search path.
        with suppress(asyncpg.InterfaceError):
            db.terminate()


class Rebuild:
    """Each page commits by itself, so a rebuild that was stopped goes on from its last one.

    It never passes the live checkpoint. Every event is therefore projected live exactly once, before or after
    the switch, and only that projection sends notices.
    """

    def __init__(self, pool: Pool, db: Connection, projections: Projections, page_size: int) -> None:
        self._pool, self._db, self._projections = pool, db, projections
        self._pages = Pages(pool, projections.of_the_log, page_size)
        self._position = 0

    async def discard_unfinished(self) -> None:
        """Call this before a change that bears on the whole log. What was rebuilt without it must not be resumed."""
        await schemas.drop_rebuild_schema(self._db)

    @asynccontextmanager
    async def removing_events(self) -> AsyncIterator[tuple[Connection, Checkpoints]]:
        """A transaction that holds all live checkpoints, and may delete from the log.

        It must delete the events' rows from the projections too, or call for a rebuild.
        """
        await self.discard_unfinished()
        db = self._db
        await db.execute(f"set search_path = {LIVE}")
        try:
            # A trailing projection's step may be long, and must be waited for without holding up the others.
            async with locked(db, self._projections.trailing):
                await db.execute(_FOR_REMOVAL)
                yield db, await read_checkpoints(db)
                # A step that took its snapshot while it waited for us now fails, and takes another.
                await db.execute(_GIVE_WORK, [each.name for each in self._projections.trailing])
        finally:
            with suppress(*UNAVAILABLE):
                await db.execute(_SESSION)

    async def run(self, progress: Progress = no_progress) -> None:
        await self._begin_or_resume()
        await self._replay_until_near(progress)
        await schemas.analyze_rebuild_schema(self._db)
        report_at = time.monotonic() + _REPORT_WAIT_SECONDS
        while True:
            await self._advance_trailing()
            await self._replay_until_near(progress)
            if await self._try_to_switch():
                return
            if time.monotonic() > report_at:
                report_at += 6 * _REPORT_WAIT_SECONDS
                pids = await schemas.sessions_reading_live_schema(self._pool)
                logger.warning("the rebuild is ready, and waits for open transactions to end", pids=pids)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _begin_or_resume(self) -> None:
        if await schemas.rebuild_schema_exists(self._db):
            found = await read_checkpoints(self._db)
            if found.are_current(self._projections):
                self._position = found.position
                logger.info("resuming an unfinished rebuild", position=found.position)
                return
        await schemas.create_rebuild_schema(self._db, self._projections)

    async def _replay_until_near(self, progress: Progress) -> None:
        while True:
            began_at = self._position
            await self._replay((await read_live_checkpoints(self._pool)).position, progress)
            if self._position - began_at <= _LAST_EVENTS:
                return

    async def _replay(self, through: int, progress: Progress = no_progress) -> None:
        while page := await self._pages.read(self._position, through):
            done = await project_page(
                self._db, self._projections, self._position, page, True, self._pages.pace
            )
            self._position = done.position
            progress(self._position, through)

    async def _advance_trailing(self) -> None:
        for projection in self._projections.trailing:
            while (await advance_trailing(self._db, projection, replaying=True)).is_behind(projection):
                pass

    async def _try_to_switch(self) -> bool:
        async with self._pool.acquire() as live:
            try:
                async with live.transaction():
                    await live.execute(
                        f"set local lock_timeout = {_LOCK_SECONDS * 1000:.0f}; lock checkpoints in exclusive mode; "
                        + MAY_IDLE
                    )
                    checkpoints = await read_live_checkpoints(live)
                    checkpoints.refuse_newer(self._projections)
                    # This commits first, so a reader that waits for the switch sees no older rows after it.
                    await self._replay(checkpoints.position)
                    await schemas.lock_live_schema(live, _LOCK_SECONDS)
                    await schemas.make_rebuild_schema_live(live, self._projections)
                    await live.execute("select pg_notify('episoded_projected', $1)", str(self._position))
            except (asyncpg.LockNotAvailableError, asyncpg.QueryCanceledError, asyncpg.DeadlockDetectedError):
                await end_frozen_holder(live)
                return False
        return True
