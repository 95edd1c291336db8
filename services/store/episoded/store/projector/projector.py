"""Applies the log to the live projections. There is no leader: whoever locks the checkpoints does the next page."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import structlog

from episoded.store import log
from episoded.store.database import UNAVAILABLE, Pool
from episoded.store.events import Event
from episoded.store.projector.checkpoints import Checkpoints, read_live_checkpoints
from episoded.store.projector.pages import Pages
from episoded.store.projector.projection import Projections
from episoded.store.projector.rebuild import Progress, Rebuild, is_rebuilding, no_progress, sole_rebuild
from episoded.store.projector.schemas import has_declared_tables
from episoded.store.projector.steps import advance_trailing, project_page
from episoded.store.tables import LIVE

logger = structlog.get_logger()


class Projector:
    def __init__(
        self, pool: Pool, make_projections: Callable[[], Projections], page_size: int = log.BATCH_EVENTS
    ) -> None:
        """A rebuild runs beside live projection, and so makes projections of its own."""
        self._pool, self._make_projections, self._page_size = pool, make_projections, page_size
        self._projections = make_projections()
        self._pages = Pages(pool, self._projections.of_the_log, page_size)

    async def open(self) -> None:
        """Refuses a newer database, and creates the tables of an empty one. Call it before appending anything."""
        if await self.is_permitted():
            checkpoints = await self._read()
            if checkpoints.position == 0 and self.needs_rebuild(checkpoints):
                await self.rebuild(only_if_needed=True)

    async def is_permitted(self) -> bool:
        """False for a role that may only read the views."""
        return bool(await self._pool.fetchval("select has_schema_privilege($1, 'usage')", LIVE))

    def needs_rebuild(self, checkpoints: Checkpoints) -> bool:
        return not checkpoints.are_current(self._projections)

    def is_trailing_behind(self, checkpoints: Checkpoints) -> bool:
        return any(map(checkpoints.is_behind, self._projections.trailing))

    async def can_project(self, checkpoints: Checkpoints | None = None) -> bool:
        """False after an upgrade that changed the tables, until the rebuild has replaced them."""
        current = not self.needs_rebuild(checkpoints or await self._read())
        return current or await has_declared_tables(self._pool, self._projections)

    def offer(self, appended: list[Event], taken: Callable[[], None]) -> None:
        """See `Pages.offer`."""
        self._pages.offer(appended, taken)

    async def step(self) -> Checkpoints:
        """Gives the log projections one page, if there is one and they can take it."""
        pace = self._pages.pace
        cut_off = pace.cut_off
        try:
            seen = await self._read()
            if seen.position >= seen.head or not await self.can_project(seen):
                return seen
            page = await self._pages.read(seen.position, seen.head)
            async with self._pool.acquire() as db:
                return await project_page(db, self._projections, seen.position, page, False, pace)
        except UNAVAILABLE:
            self._pages.forget()
            if pace.cut_off == cut_off:
                raise
        # This raises if the database is really away.
        seen = await self._read()
        logger.warning("a slow batch lost its session; retrying a smaller one", events=pace.size)
        return seen

    async def step_trailing(self) -> bool:
        """Gives each trailing projection one step, if it is behind. Returns whether any has work left."""
        seen, unfinished = await self._read(), False
        if await self.can_project(seen):
            for projection in filter(seen.is_behind, self._projections.trailing):
                async with self._pool.acquire() as db:
                    unfinished |= (await advance_trailing(db, projection, replaying=False)).is_behind(
                        projection
                    )
        return unfinished

    async def catch_up(self, progress: Progress = no_progress) -> None:
        """Returns once all that is in the log now is projected, by this process or another."""
        await self.catch_up_with_log(progress)
        while await self.step_trailing():
            pass

    async def catch_up_with_log(self, progress: Progress = no_progress) -> None:
        """The same, but without the trailing projections."""
        seen = await self._read()
        if self.needs_rebuild(seen) and not (
            await is_rebuilding(self._pool) and await self.can_project(seen)
        ):
            await self.rebuild(only_if_needed=True)
        while (now := await self.step()).position < min(seen.head, now.head):
            progress(now.position, seen.head)

    async def rebuild(self, progress: Progress = no_progress, only_if_needed: bool = False) -> None:
        async with self.sole_rebuild() as rebuild:
            seen = await self._read()
            if only_if_needed and not self.needs_rebuild(seen):
                return
            if only_if_needed and seen.position:
                logger.info("rebuilding, because the projections are out of date")
            await rebuild.run(progress)

    def sole_rebuild(self) -> AbstractAsyncContextManager[Rebuild]:
        return sole_rebuild(self._pool, self._make_projections(), self._page_size)

    async def _read(self) -> Checkpoints:
        checkpoints = await read_live_checkpoints(self._pool)
        checkpoints.refuse_newer(self._projections)
        return checkpoints
