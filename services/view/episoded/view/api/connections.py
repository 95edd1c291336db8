"""The view's own few connections, so that no number of readers can starve capture."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg
from fastapi import HTTPException

from episoded.schemas.errors import InputError
from episoded.store.database import UNAVAILABLE, Connection, Pool, open_pool

CONNECTIONS = 5
_SECONDS = 30
# Episodes differ in size by five orders of magnitude, so no plan suits the next call.
_SETTINGS = "set local plan_cache_mode = force_custom_plan; set local work_mem = '64MB'"


@asynccontextmanager
async def snapshot(pool: Pool) -> AsyncIterator[Connection]:
    """Read-only, and of one instant."""
    async with pool.acquire() as db, db.transaction(isolation="repeatable_read", readonly=True):
        await db.execute(_SETTINGS)
        yield db


class Reader:
    """Connects at the first request: most daemons have nobody watching."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._pool: Pool | None = None
        self._opening = asyncio.Lock()
        self._held = AsyncExitStack()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        try:
            async with asyncio.timeout(_SECONDS), snapshot(await self._opened()) as db:
                yield db
        except (*UNAVAILABLE, asyncpg.SerializationError):
            raise _away() from None

    async def close(self) -> None:
        await self._held.aclose()

    async def _opened(self) -> Pool:
        async with self._opening:
            if self._pool is None:
                try:
                    self._pool = await self._held.enter_async_context(open_pool(self._url, CONNECTIONS))
                except InputError:
                    raise _away() from None
            return self._pool


def _away() -> HTTPException:
    return HTTPException(503, "the database does not answer; try again", headers={"Retry-After": "2"})
