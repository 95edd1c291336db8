"""`episoded backfill`: opens the databases, and tells what became of their rows."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from episoded.capture.databases.backfill import Backfill, execution_of_run
from episoded.capture.databases.monitor import tables as monitor_tables
from episoded.capture.databases.panda import tasks as panda_reader
from episoded.capture.databases.remote import Remote, Unreachable
from episoded.capture.databases.rows import BACKFILL, MONITOR, PANDA
from episoded.daemon.operations.importing import importing
from episoded.daemon.terminal.progress import progress_bars, say
from episoded.daemon.wiring import Store
from episoded.schemas.errors import InputError
from episoded.schemas.profile import load_profile
from episoded.store import log
from episoded.store.events import storable
from episoded.view.lookup import shortened

_UNKNOWN = "select unnest($1::text[]) except select execution_id from episodes except select episode_id from episodes"
_OF_RUN = "select execution_id from episodes where $1 in (episode_id, run_id) order by first_at desc limit 1"


async def backfill(store: Store, since: datetime | None, names: list[str] | None) -> None:
    settings, profile = store.settings, load_profile(store.settings.profile)
    monitor, panda = (
        Remote(name, url.get_secret_value(), tables, settings.query_seconds) if url else None
        for name, url, tables in (
            (MONITOR, settings.monitor_url, monitor_tables.TABLES),
            (PANDA, settings.panda_url, panda_reader.TABLES),
        )
    )
    if not monitor and not panda:
        raise InputError(
            "there is nothing to read from; set EPISODED_MONITOR_URL, EPISODED_PANDA_URL or both"
        )
    await store.projector.catch_up()
    before, faults = await log.head(store.pool), list[str]()
    with progress_bars() as add_bar:
        projecting = add_bar("projecting")
        async with importing(
            store.pool,
            store.projector,
            profile,
            BACKFILL,
            lambda at, end: projecting(at - before, end - before),
        ) as told:
            # An interrupted backfill may have left nothing to append, and yet must be brought to its end.
            told.latest = datetime.now(UTC)
            job = Backfill(store.pool, told, profile, since)
            job.only = names and [
                await store.pool.fetchval(_OF_RUN, storable(n)) or storable(n) for n in names
            ]
            if monitor:
                with _reading(monitor, faults):
                    await monitor.survey()
                    job.only = job.only and [await execution_of_run(monitor, name) for name in job.only]
                    await job.from_monitor(monitor, add_bar("executions"))
            if panda:
                await store.projector.catch_up()
                with _reading(panda, faults):
                    await panda.survey()
                    await job.from_panda(panda, add_bar("tasks"))
    faults += [f"{MONITOR}: {trouble}" for trouble in dict.fromkeys(job.troubles)]
    if job.added or not faults:
        say(
            f"executions read: {job.executions:,}; tasks read: {job.tasks:,}; new or changed rows: {job.added:,}"
        )
    if job.under_way:
        say(
            f"still under way, so its deadlines wait for `episoded serve`: {', '.join(sorted(job.under_way))}"
        )
    if faults:
        raise InputError(f"{'; '.join(faults)}; a backfill that is run again goes on from here")
    unknown = [row[0] for row in await store.pool.fetch(_UNKNOWN, job.only)]
    if unknown := [name for name in unknown if not (profile.campaign_of(name) and job.tasks)]:
        name = shortened(unknown[0])
        raise InputError(f'found no execution, run or campaign "{name}"; check the name, and --since')


@contextmanager
def _reading(remote: Remote, faults: list[str]) -> Iterator[None]:
    """A fault in one database leaves the other to be read."""
    try:
        yield
    except Unreachable as error:
        faults.append(f"{remote.name}: {error}")
    else:
        for lack in remote.lacks:
            say(f"{remote.name}: {remote.address} has {lack}; the rest was read")
    finally:
        remote.close()
