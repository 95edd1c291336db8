"""Projects an import while it is being appended, and then lets its deadlines pass."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from episoded.capture.files.importing import Import
from episoded.capture.profiles import PAST, put_in_force
from episoded.capture.registry.supply import SchemaSupply
from episoded.episodes.clock import load_clock
from episoded.schemas.profile import Profile
from episoded.store import log
from episoded.store.database import Pool
from episoded.store.events import Event, Kind, note
from episoded.store.projector.projector import Projector
from episoded.store.projector.rebuild import Progress, no_progress

# Smaller batches are read back from the log, which joins several into one page.
_FEWEST_HANDED_OVER = 1_000


@asynccontextmanager
async def importing(
    pool: Pool,
    projector: Projector,
    profile: Profile,
    source: str = "import",
    progress: Progress = no_progress,
    schemas: SchemaSupply | None = None,
) -> AsyncIterator[Import]:
    """Projects while the caller appends. If the caller fails, the deadlines wait for it to be run again."""
    await put_in_force(pool, profile, PAST, datetime.now(UTC))
    appended, may_read_on, finished = asyncio.Event(), asyncio.Event(), False

    async def project() -> None:
        while not finished:
            await appended.wait()
            appended.clear()
            await projector.catch_up_with_log(progress)
            if not appended.is_set():
                may_read_on.set()

    async def hand_over(events: list[Event]) -> None:
        """So that few batches are in memory, reading waits until the projector takes them, is idle or has failed."""
        appended.set()
        if len(events) >= _FEWEST_HANDED_OVER and not projecting.done():
            may_read_on.clear()
            projector.offer(events, may_read_on.set)
            await may_read_on.wait()

    projecting = asyncio.create_task(project())
    projecting.add_done_callback(lambda _: may_read_on.set())
    running = Import(pool, hand_over, schemas or SchemaSupply())
    try:
        yield running
    except BaseException:
        projecting.cancel()
        await asyncio.wait([projecting])
        raise
    finished = True
    appended.set()
    await projecting
    await projector.catch_up_with_log(progress)
    async with pool.acquire() as db:
        unsettled = (await load_clock(db)).importing
    if unsettled and running.latest:
        fields = {"after": await log.head(pool), "ended_at": datetime.now(UTC)}
        await log.append(pool, [note(source, Kind.SETTLE, running.latest, **fields)])
    await projector.catch_up(progress)
