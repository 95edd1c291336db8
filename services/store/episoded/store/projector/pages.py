"""Pages of the log for the projector. While PostgreSQL works on one, the next is read and decoded."""

import asyncio
from collections.abc import Sequence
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

    async def read(self, after: int, through: int) -> list[Event]:
        ahead, self._next = self._next, None
        if ahead and ahead.after != after:
            ahead.reading.cancel()
        page = await ahead.reading if ahead and ahead.after == after else []
        page = page or await log.read(self._pool, after, through, self._page_size)
        if page and (last := page[-1].position) < through:
            self._next = _NextPage(last, asyncio.create_task(self._read_ahead(last, through)))
        return page

    def forget(self) -> None:
        """After a lost connection. A server that takes over may hold other events at the same positions."""
        if self._next:
            self._next.reading.cancel()
            self._next = None

    async def _read_ahead(self, after: int, through: int) -> list[Event]:
        page: list[Event] = []
        with suppress(*UNAVAILABLE, asyncpg.PostgresError):
            page = await log.read(self._pool, after, through, self._page_size)
        # An event that fails here fails again when it is applied, and is set aside then.
        with suppress(Exception):
            for projection in self._preparing:
                await projection.prepare(list(cut_into_batches(page)))
        return page
