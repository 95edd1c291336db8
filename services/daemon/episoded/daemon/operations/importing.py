"""Projects an import while it is being appended, and then lets its deadlines pass."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from episoded.capture.files.importing import Import
from episoded.capture.profiles import PAST, put_in_force
from episoded.episodes.clock import read_clock
from episoded.schemas.profile import Profile
from episoded.store import log
from episoded.store.database import Pool
from episoded.store.events import Kind, note
from episoded.store.projector.projector import Progress, Projector


@asynccontextmanager
async def importing(
    pool: Pool,
    projector: Projector,
    profile: Profile,
    source: str = "import",
    progress: Progress = lambda *_: None,
) -> AsyncIterator[Import]:
    """Projects while the caller appends. If the caller fails, the deadlines wait for it to be run again."""
    await put_in_force(pool, profile, PAST, datetime.now(UTC))
    appended, finished = asyncio.Event(), False
    told = Import(pool, appended)

    async def project() -> None:
        while not finished:
            await appended.wait()
            appended.clear()
            await projector.catch_up(progress)

    projecting = asyncio.create_task(project())
    try:
        yield told
    except BaseException:
        projecting.cancel()
        await asyncio.wait([projecting])
        raise
    finished = True
    appended.set()
    await projecting
    await projector.catch_up(progress)
    async with pool.acquire() as db:
        unsettled = (await read_clock(db)).importing
    if unsettled and told.latest:
        await log.append(pool, [note(source, Kind.SETTLE, told.latest, after=await log.head(pool))])
        await projector.catch_up(progress)
