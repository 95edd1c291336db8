"""The way out of a full disk, for the embedded database."""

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
    for statement in ("alter system set max_wal_size = '32MB'", "select pg_reload_conf()", "checkpoint"):
        await pool.execute(statement)
    try:
        yield
    finally:
        with suppress(*UNAVAILABLE):
            for statement in ("checkpoint", "alter system reset max_wal_size", "select pg_reload_conf()"):
                await pool.execute(statement)


async def rebuild_in_little_room(store: Store, progress: Progress) -> None:
    """After events were removed. It gives their space back to the file system, which a usual archive does not.

    There is no room for a second copy of the projections, so the views are empty until the rebuild ends. The
    checkpoints stay, marked invalid, so an interrupted rebuild is taken up again and nobody is told twice.
    """
    if not await is_followed(store.pool):
        tables = [table.name for each in projections().all for table in each.tables.tables.values()]
        await store.pool.execute(f"truncate {', '.join(tables)}")
    try:
        await store.pool.execute("vacuum full episoded_log.events")
    except asyncpg.DiskFullError:
        await store.pool.execute("vacuum episoded_log.events")  # new events can at least use the space
    try:
        await store.projector.rebuild(progress, only_if_needed=True)
    except asyncpg.DiskFullError as error:
        raise InputError(
            "the episodes are archived, but there is no room to rebuild the rest; "
            "free some room, or move the data folder to a larger disk"
        ) from error
