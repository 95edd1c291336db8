"""Pages of the log for the projector. While PostgreSQL works on one, the next is read and decoded."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import asyncpg

from episoded.store import log
from episoded.store.database import UNAVAILABLE, Pool
from episoded.store.events import Event
from episoded.store.projector.projection import Prepares, Projection, cut_into_batches


class Pages:
    def __init__(self, pool: Pool, projections: Sequence[Projection], most: int) -> None:
        self._pool, self._most = pool, most
        self._preparing = [projection for projection in projections if isinstance(projection, Prepares)]
        self._ahead: tuple[int, asyncio.Task[list[Event]]] | None = None

    async def read(self, after: int, through: int) -> list[Event]:
        ahead, self._ahead = self._ahead, None
        if ahead and ahead[0] != after:
            ahead[1].cancel()
        page = await ahead[1] if ahead and ahead[0] == after else []
        page = page or await log.read(self._pool, after, through, self._most)
        if page and (last := page[-1].position) < through:
            self._ahead = last, asyncio.create_task(self._read_ahead(last, through))
        return page

    async def _read_ahead(self, after: int, through: int) -> list[Event]:
        page: list[Event] = []
        with suppress(*UNAVAILABLE, asyncpg.PostgresError):
            page = await log.read(self._pool, after, through, self._most)
        for projection in self._preparing:
            await projection.prepare([batch.events for batch in cut_into_batches(page, replaying=False)])
        return page
