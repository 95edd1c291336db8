"""Has rejects read again once their schemas can be had: in the daemon, and after an import or a rebuild."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress

import structlog

from episoded.capture.live.intake import REFUSALS
from episoded.capture.registry.copies import append_copies
from episoded.capture.registry.stored import SchemaUnavailable
from episoded.capture.registry.supply import FIRST_PAUSE_SECONDS, SchemaSupply
from episoded.daemon.settings import Settings
from episoded.episodes.clock import load_clock
from episoded.schemas.errors import InputError
from episoded.store import log
from episoded.store.database import Pool
from episoded.store.events import Kind, note
from episoded.store.projector.follower import wait_for
from episoded.store.projector.projector import Projector

logger = structlog.get_logger()
# It steps through the index, since there may be millions of rejects but only a few names.
_AWAITED = """
with recursive awaited as (
    (select name, live from awaited_schemas order by name, live limit 1)
    union all
    select next.* from awaited, lateral (
        select name, live from awaited_schemas a where (a.name, a.live) > (awaited.name, awaited.live)
        order by name, live limit 1) next
) select name, live from awaited
"""
# Rejects are copied only when all that came before the newest schema is projected, so that they go together.
_READABLE = """
select distinct a.position, a.live, a.attempts
from episoded_log.events s join awaited_schemas a on a.name = s.destination and a.position < s.position
where s.kind = 'schema' and a.live = (s.source = 'registry')
  and (select position from checkpoints where projection = 'episodes')
      >= (select max(position) from episoded_log.events where kind = 'schema')
"""


def log_trouble(cause: str) -> None:
    logger.warning("a schema cannot be had; its messages are kept, and read once it can", cause=cause)


async def open_supply(settings: Settings, report: Callable[[str], object] = log_trouble) -> SchemaSupply:
    return await SchemaSupply.open(settings.registry, settings.schemas, report)


async def read_waiting(pool: Pool, projector: Projector, supply: SchemaSupply) -> None:
    """For a command, which does its own projecting."""
    if await _fetch_awaited(pool, supply):
        await projector.catch_up()
        await _copy_readable(pool)
        await projector.catch_up()


async def keep_reading_waiting(pool: Pool, supply: SchemaSupply, stop: asyncio.Event) -> None:
    while not stop.is_set():
        with suppress(*REFUSALS):
            if await _fetch_awaited(pool, supply) and (count := await _copy_readable(pool)):
                logger.info("reading messages whose schema has come", messages=count)
        await wait_for(stop, FIRST_PAUSE_SECONDS)


async def _fetch_awaited(pool: Pool, supply: SchemaSupply) -> bool:
    """Returns whether any reject is waiting."""
    names = [(row["name"], row["live"]) for row in await pool.fetch(_AWAITED)]
    await supply.try_again(pool, names)
    return bool(names)


async def _copy_readable(pool: Pool) -> int:
    async with pool.acquire() as db:
        if rows := await db.fetch(_READABLE):
            clock = await load_clock(db)
            async with db.transaction():
                await append_copies(db, [json.loads(row["attempts"]) for row in rows])
                # Copies of imported events are an import of their own, which must be ended for its deadlines to pass.
                if not clock.importing and not all(row["live"] for row in rows):
                    end = note("import", Kind.SETTLE, clock.imported_through, after=await log.head(db))
                    await log.append(db, [end])
    return len(rows)


async def check_schemas(settings: Settings) -> list[tuple[bool, str]]:
    """For `doctor`."""
    try:
        registry = (await open_supply(settings)).registry
        if registry:
            await registry.check()
    except (InputError, SchemaUnavailable) as error:
        return [(False, str(error))]
    found = [f"read {each.schema_file}" for each in settings.schemas]
    return [(True, each) for each in found + ([f"connected to {registry.address}"] if registry else [])]
