"""Repeats the daemon's own appends, which no source would bring again, if a failover has lost them."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

from episoded.capture.live.intake import REFUSALS
from episoded.capture.live.rewinds import CommitMarks
from episoded.capture.live.tasks import race
from episoded.store.database import Pool

_CHECK_SECONDS = 0.5


async def through_failovers(
    pool: Pool, announce: Callable[[], Awaitable[None]], tick: Callable[[], Coroutine[Any, Any, None]]
) -> None:
    """Until cancelled. Call it after `announce`, which appends the profile and the list of sources.

    `tick` appends watermarks. It starts afresh on each new server, because it remembers which it has appended.
    """
    marks = CommitMarks()
    while True:
        try:
            async with pool.acquire() as connection:
                if rewind := await marks.find_rewind(connection):
                    await announce()
                if rewind or marks.is_empty:
                    marks = CommitMarks()
                    await marks.add(connection)
                marks.accept_server(connection, None)
        except REFUSALS:
            await asyncio.sleep(_CHECK_SECONDS)
        else:
            await race(tick(), _until_new_server(pool, marks))


async def _until_new_server(pool: Pool, marks: CommitMarks) -> None:
    while True:
        await asyncio.sleep(_CHECK_SECONDS)
        with suppress(*REFUSALS):
            async with pool.acquire() as connection:
                if marks.is_new_server(connection):
                    return
