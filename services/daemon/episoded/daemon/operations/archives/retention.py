"""The setting `retain`: the daemon archives all that is older, so that the database stays level."""

import asyncio
from contextlib import suppress
from datetime import timedelta
from typing import NamedTuple

import structlog

from episoded.capture.live.intake import REFUSALS
from episoded.consumption.archive.leftovers import forget_notices
from episoded.daemon.operations.archives.episodes import Archiver, ArchiveUnderWay, sole_archiver
from episoded.daemon.operations.archives.leftovers import archive_leftovers
from episoded.daemon.operations.archives.selection import older_than
from episoded.daemon.wiring import Store
from episoded.schemas.errors import InputError
from episoded.store.events import storable
from episoded.store.projector.checkpoints import read_live_checkpoints

logger = structlog.get_logger()
_SHORTEST_PAUSE, _RETRY, _LONGEST_PAUSE = timedelta(seconds=1), timedelta(minutes=1), timedelta(hours=1)
# Heartbeats, watermarks and loose messages stay for this long before and after each remaining episode.
_LONGEST_SPARE = timedelta(hours=1)
# `status` reads this row. The state `stopped` keeps it out of the list of sources.
_REPORT = """
insert into episoded_log.source_status (source, state, detail, incomplete, seen_at)
values ('retain', 'stopped', $1, $2, now())
on conflict (source) do update set detail = $1, incomplete = $2, seen_at = now()
"""


class Round(NamedTuple):
    executions: int
    events: int


async def archive_older(archiver: Archiver, retain: timedelta) -> Round:
    """Raises InputError if the folder cannot be written, even while there is nothing to archive."""
    horizon = archiver.now() - retain
    async with sole_archiver(archiver.pool):
        outcome = await archiver.archive(await older_than(archiver.pool, horizon, retaining=True))
        leftovers = await archive_leftovers(archiver, horizon, min(retain, _LONGEST_SPARE))
        await forget_notices(archiver.pool, horizon)
    return Round(len(outcome.files), outcome.events + leftovers)


async def keep_level(store: Store, retain: timedelta) -> None:
    """Until cancelled. No failure stops the daemon. Of several daemons, whichever comes first does the round."""
    folder = store.settings.archive_dir.expanduser().absolute()
    archiver = Archiver(store.pool, store.projector, folder, pack=True)
    pause = min(max(retain / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
    while True:
        try:
            if store.projector.needs_rebuild(await read_live_checkpoints(store.pool)):
                raise ArchiveUnderWay
            done = await archive_older(archiver, retain)
            if done.events:
                logger.info("archived", **done._asdict(), folder=str(folder))
            await _report(store, f"what is older than {in_words(retain)} goes to {folder}", failed=False)
        except ArchiveUnderWay:
            await asyncio.sleep(min(pause, _RETRY).total_seconds())
        except Exception as error:
            cause = str(error) or type(error).__name__
            logger.error(
                "cannot archive", cause=cause, exc_info=not isinstance(error, (InputError, *REFUSALS))
            )
            await _report(store, cause, failed=True)
            await asyncio.sleep(min(pause, _RETRY).total_seconds())
        else:
            await asyncio.sleep(pause.total_seconds())


def in_words(retain: timedelta) -> str:
    """As the setting is written."""
    seconds = retain.total_seconds()
    unit, length = next(
        (each for each in (("d", 86400), ("h", 3600), ("m", 60)) if not seconds % each[1]), ("s", 1)
    )
    return f"{seconds / length:g}{unit}"


async def _report(store: Store, detail: str, failed: bool) -> None:
    with suppress(*REFUSALS):
        await store.pool.execute(_REPORT, storable(detail), failed)
