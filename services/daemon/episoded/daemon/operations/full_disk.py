"""The way out of a full disk, for the embedded database."""

import shutil
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

import asyncpg

from episoded.daemon.settings import Settings
from episoded.daemon.wiring import Store, projections
from episoded.schemas.errors import InputError
from episoded.store.database import UNAVAILABLE, Pool
from episoded.store.embedded.launcher import default_data_dir
from episoded.store.embedded.reserve import is_short_of_room, keep_reserve, release_reserve
from episoded.store.embedded.server import Server
from episoded.store.projector.follower import is_followed
from episoded.store.projector.rebuild import Progress

_REMAINING_BYTES = """
select coalesce(sum(300 + coalesce(pg_column_size(body), 0) + coalesce(pg_column_size(headers), 0)), 0)
from episoded_log.events
"""
# Compacting writes the remaining events to a new table and to the WAL. A full WAL would stop the server.
_ROOM_TO_COMPACT = 3


@contextmanager
def room_on_a_full_disk(settings: Settings) -> Iterator[bool]:
    """Gives up the reserve if the disk is short of room, and yields whether it is. Enter it before connecting."""
    home = None if settings.database_url else Server(settings.data_dir or default_data_dir()).home
    if home is None or not is_short_of_room(home):
        yield False
        return
    with suppress(PermissionError):  # the launcher explains a folder that is another user's
        release_reserve(home)
    try:
        yield True
    finally:
        keep_reserve(home)


@asynccontextmanager
async def small_wal(pool: Pool) -> AsyncIterator[None]:
    """A checkpoint deletes the WAL files beyond the limit, and they may be most of what is on the disk."""
    least = await pool.fetchval("select 2 * pg_size_bytes(current_setting('wal_segment_size'))")
    for statement in (f"alter system set max_wal_size = '{least}B'", "select pg_reload_conf()", "checkpoint"):
        await pool.execute(statement)
    try:
        yield
    finally:
        with suppress(*UNAVAILABLE):
            for statement in ("checkpoint", "alter system reset max_wal_size", "select pg_reload_conf()"):
                await pool.execute(statement)


async def rebuild_in_little_room(store: Store, progress: Progress) -> None:
    """After events were removed. If there is room to, it gives their space back to the file system.

    There is no room for a second copy of the projections, so the views are empty until the rebuild ends. The
    checkpoints stay, marked invalid, so an interrupted rebuild is taken up again and nobody is told twice.
    """
    if not await is_followed(store.pool):
        tables = [table.name for each in projections().all for table in each.tables.tables.values()]
        await store.pool.execute(f"truncate {', '.join(tables)}")
    await store.pool.execute("checkpoint")
    assert store.data_dir
    free = shutil.disk_usage(store.data_dir).free
    async with store.pool.acquire() as db:
        if free > _ROOM_TO_COMPACT * await db.fetchval(_REMAINING_BYTES):
            await db.execute("vacuum full episoded_log.events")
        else:
            # New events can at least use the space. The delay lets checkpoints keep up.
            for statement in (
                "set vacuum_cost_delay = 10",
                "vacuum episoded_log.events",
                "reset vacuum_cost_delay",
            ):
                await db.execute(statement)
    try:
        await store.projector.rebuild(progress, only_if_needed=True)
    except asyncpg.DiskFullError as error:
        raise InputError(
            "the episodes are archived, but there is no room to rebuild the rest; "
            "free some room, or move the data folder to a larger disk"
        ) from error
