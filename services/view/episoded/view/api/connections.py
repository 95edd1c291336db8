"""The view has a small connection pool of its own, so that browsers cannot take capture's connections."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg
from fastapi import HTTPException

from episoded.schemas.errors import InputError
from episoded.store.database import UNAVAILABLE, Connection, Pool, open_pool

CONNECTIONS = 5
_TIMEOUT_SECONDS = 30
# Episodes differ in size by five orders of magnitude, so a cached query plan would not suit the next call.
# At the default cost of a page, which suits spinning disks, whole tables would be read to open one episode.
_SETTINGS = """
set local plan_cache_mode = force_custom_plan; set local work_mem = '64MB'; set local random_page_cost = 1.1
"""


@asynccontextmanager
async def snapshot(pool: Pool) -> AsyncIterator[Connection]:
    """A read-only transaction in which all queries see the same data."""
    async with pool.acquire() as db, db.transaction(isolation="repeatable_read", readonly=True):
        await db.execute(_SETTINGS)
        yield db


class ViewConnections:
    """The view's pool. It opens at the first request, because most daemons never get one."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._pool: Pool | None = None
        self._opening = asyncio.Lock()
        self._exit_stack = AsyncExitStack()

    @asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS), snapshot(await self._get_pool()) as db:
                yield db
        except (*UNAVAILABLE, asyncpg.SerializationError):
            raise _unavailable() from None

    async def close(self) -> None:
        await self._exit_stack.aclose()

    async def _get_pool(self) -> Pool:
        async with self._opening:
            if self._pool is None:
                try:
                    self._pool = await self._exit_stack.enter_async_context(open_pool(self._url, CONNECTIONS))
                except InputError:
                    raise _unavailable() from None
            return self._pool


def _unavailable() -> HTTPException:
    return HTTPException(503, "the database does not answer; try again", headers={"Retry-After": "2"})
