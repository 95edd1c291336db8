"""`episoded backfill`: opens the databases, reads their rows into the log, and prints a summary."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from episoded.capture.databases.backfill import Backfill, execution_of_run
from episoded.capture.databases.monitor import tables as monitor_tables
from episoded.capture.databases.panda import tasks as panda_tasks
from episoded.capture.databases.remote import Remote, Unreachable
from episoded.capture.databases.rows import BACKFILL, MONITOR, PANDA
from episoded.daemon.operations.importing import importing
from episoded.daemon.operations.watch_list import ProjectedWatchList, execution_named, unknown_names
from episoded.daemon.terminal.progress import progress_bars, say
from episoded.daemon.wiring import Store
from episoded.schemas.errors import InputError
from episoded.schemas.profile import load_profile
from episoded.store import log
from episoded.store.events import storable
from episoded.view.lookup import shortened


async def backfill(store: Store, since: datetime | None, names: list[str] | None) -> None:
    settings, profile = store.settings, load_profile(store.settings.profile)
    monitor, panda = (
        Remote(name, url.get_secret_value(), tables, settings.query_seconds) if url else None
        for name, url, tables in (
            (MONITOR, settings.monitor_url, monitor_tables.TABLES),
            (PANDA, settings.panda_url, panda_tasks.TABLES),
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
        ) as importer:
            # Set even if nothing is appended, so that the deadlines of an interrupted backfill still pass.
            importer.latest = datetime.now(UTC)
            job = Backfill(store.pool, ProjectedWatchList(), importer, profile, since)
            job.only = names and [await execution_named(store.pool, storable(name)) for name in names]
            if monitor:
                with _reading(monitor, faults):
                    await monitor.inspect_schema()
                    job.only = job.only and [await execution_of_run(monitor, name) for name in job.only]
                    await job.from_monitor(monitor, add_bar("executions"))
            if panda:
                await store.projector.catch_up()
                with _reading(panda, faults):
                    await panda.inspect_schema()
                    await job.from_panda(panda, add_bar("tasks"))
    faults += [f"{MONITOR}: {error}" for error in dict.fromkeys(job.errors)]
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
    unknown = await unknown_names(store.pool, job.only)
    if unknown := [name for name in unknown if not (profile.campaign_of(name) and job.tasks)]:
        name = shortened(unknown[0])
        raise InputError(f'found no execution, run or campaign "{name}"; check the name, and --since')


@contextmanager
def _reading(remote: Remote, faults: list[str]) -> Iterator[None]:
    """Collects an error instead of raising it, so that the other database is still read."""
    try:
        yield
    except Unreachable as error:
        faults.append(f"{remote.name}: {error}")
    else:
        for problem in remote.missing:
            say(f"{remote.name}: {remote.address} has {problem}; the rest was read")
    finally:
        remote.close()
