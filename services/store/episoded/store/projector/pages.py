"""Pages of the log for the projector. While PostgreSQL works on one, the next is read and decoded."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import asyncpg

from episoded.store import log
from episoded.store.database import UNAVAILABLE, Pool
from episoded.store.events import Event
from episoded.store.projector.batches import cut_into_batches
from episoded.store.projector.pace import Pace
from episoded.store.projector.projection import LogProjection, Prepares


class _NextPage(NamedTuple):
    after: int
    reading: asyncio.Task[list[Event]]


class Pages:
    def __init__(self, pool: Pool, projections: Sequence[LogProjection], page_size: int) -> None:
        self._pool, self._page_size = pool, page_size
        self._preparing = [projection for projection in projections if isinstance(projection, Prepares)]
        self.pace = Pace(page_size)
        self._next: _NextPage | None = None
        self._read_through = 0
        self._offered: list[Event] = []
        self._taken: Callable[[], None] = lambda: None

    def offer(self, page: list[Event], taken: Callable[[], None]) -> None:
        """For consecutive events that this process has just appended, which then need not be read back.

        They replace any earlier offer. `taken` is never called if another process projects them first.
        """
        self._offered, self._taken = page, taken
        if not self._next and page[0].position == self._read_through + 1:
            self._begin_next(page[-1].position)

    async def read(self, after: int, through: int) -> list[Event]:
        ahead, self._next = self._next, None
        if ahead and ahead.after != after:
            ahead.reading.cancel()
        page = await ahead.reading if ahead and ahead.after == after else []
        page = page or await self._page(after, through)
        self._read_through = page[-1].position if page else after
        through = max(through, self._offered[-1].position) if self._offered else through
        if page and self._read_through < through:
            self._begin_next(through)
        return page

    def forget(self) -> None:
        """After a lost connection. A server that takes over may hold other events at the same positions."""
        self._offered = []
        if self._next:
            self._next.reading.cancel()
            self._next = None

    def _begin_next(self, through: int) -> None:
        after = self._read_through
        self._next = _NextPage(after, asyncio.create_task(self._read_ahead(after, through)))

    async def _page(self, after: int, through: int) -> list[Event]:
        offered = self._offered
        if not offered or offered[0].position <= after or offered[-1].position > through:
            return await log.read(self._pool, after, through, self._page_size)
        if before := await log.read(self._pool, after, offered[0].position - 1, self._page_size):
            return before
        if self._offered is offered:
            self._offered = []
            self._taken()
        return offered

    async def _read_ahead(self, after: int, through: int) -> list[Event]:
        page: list[Event] = []
        with suppress(*UNAVAILABLE, asyncpg.PostgresError):
            page = await self._page(after, through)
        # An event that fails here fails again when it is applied, and is set aside then.
        with suppress(Exception):
            size = self.pace.size
            pieces = (page[start : start + size] for start in range(0, len(page), size))
            batches = [batch for piece in pieces for batch in cut_into_batches(piece)]
            for projection in self._preparing:
                await projection.prepare(batches)
        return page
