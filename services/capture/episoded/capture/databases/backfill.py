"""Reads past executions and campaigns. Rows already in the log are skipped, so running it again resumes it."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from episoded.capture.databases import rows
from episoded.capture.databases.monitor import tables as monitor_tables
from episoded.capture.databases.monitor.executions import ExecutionState, read_execution, read_outline
from episoded.capture.databases.panda import tasks as panda_tasks
from episoded.capture.databases.panda.states import run_in_name
from episoded.capture.databases.remote import Refused, Remote, RowSink
from episoded.capture.databases.watch_list import WatchList
from episoded.capture.databases.writer import RowWriter
from episoded.capture.files.importing import Import
from episoded.capture.live.tasks import now
from episoded.capture.profiles import LIVE, put_in_force
from episoded.schemas.profile import Profile
from episoded.store import log
from episoded.store.database import Pool
from episoded.store.projector.follower import is_followed
from episoded.store.projector.rebuild import Progress

_RUNS_AT_ONCE = 50
_MOST_REFUSALS = 3
_EXECUTIONS = f"""
select execution_id from {rows.EXECUTIONS}
where ($1::text[] is null or execution_id = any($1)) and ($2::timestamptz is null or start_time >= $2)
order by start_time
"""
_OF_RUN = (
    "select metadata ->> 'execution_id' as execution_id from swf_run_state where run_number = $1::bigint"
)


@dataclass
class Backfill:
    pool: Pool
    watch_list: WatchList
    importer: Import
    profile: Profile
    since: datetime | None = None
    only: list[str] | None = None
    """The ids of the executions to read; None for all."""
    executions: int = 0
    tasks: int = 0
    added: int = 0
    under_way: set[str] = field(default_factory=set)
    """Executions that have not ended. Their rows are appended as live, so that their deadlines do not pass."""
    errors: list[str] = field(default_factory=list)
    _writers: dict[str, RowWriter] = field(default_factory=dict)

    async def from_monitor(self, remote: Remote, progress: Progress) -> None:
        chosen = [row["execution_id"] for row in await remote.fetch(_EXECUTIONS, self.only, self.since)]
        followed = await self._followed()
        refused_in_a_row = 0
        for done, execution_id in enumerate(chosen):
            progress(done, len(chosen))
            try:
                await self._read_execution(remote, execution_id, execution_id in followed)
                refused_in_a_row = 0
            except Refused as error:
                # Skip this execution. Otherwise every later backfill would stop at it too.
                refused_in_a_row += 1
                if refused_in_a_row == _MOST_REFUSALS:
                    raise
                self.errors.append(f"reading {execution_id}: {error}")

    async def _read_execution(self, remote: Remote, execution_id: str, followed: bool) -> None:
        state = ExecutionState(execution_id)
        if outline := await read_outline(remote, state):
            recent = abs(now() - outline.last_at) < self.profile.episodes.stale_after
            if live := followed or (outline.open and recent):
                self.under_way.add(execution_id)
                await self._ensure_live_profile()
            await read_execution(remote, state, outline, self._sink(rows.MONITOR, live), polling=False)
            self.executions += 1
            self.errors += state.errors

    async def from_panda(self, remote: Remote, progress: Progress) -> None:
        """Reads the tasks of the episodes that are projected by now, whichever source they came from."""
        followed = await self._followed() | self.under_way
        runs = await self.watch_list.runs_to_backfill(self.pool, self.only, self.since)
        linked = await self.watch_list.tasks_to_backfill(self.pool, self.only, self.since)
        live_runs = {each.run.run_id for each in runs if each.execution_id in followed}
        live_tasks = {each.task_id for each in linked if each.execution_id in followed}
        tasks = await panda_tasks.tasks_by_id(remote, [each.task_id for each in linked])
        for start in range(0, len(runs), _RUNS_AT_ONCE):
            some = [each.run for each in runs[start : start + _RUNS_AT_ONCE]]
            tasks += await panda_tasks.tasks_by_run(remote, some, self.profile)
        of_executions = {task.key for task in tasks}
        for campaign in self.profile.campaign:
            if self.only is None or any(self.profile.campaign_of(name) == campaign for name in self.only):
                tasks += await panda_tasks.tasks_of_campaign(remote, campaign, self.since)
        found = {task.key: task for task in tasks}
        for done, task in enumerate(found.values()):
            progress(done, len(found))
            live = task.key in live_tasks or run_in_name(task, self.profile) in live_runs
            if live := live or (task.key in of_executions and self._is_busy(task)):
                await self._ensure_live_profile()
            await panda_tasks.read_task(remote, task, {}, self._sink(rows.PANDA, live))
            self.tasks += 1

    def _is_busy(self, task: rows.Row) -> bool:
        times = filter(None, map(task.time, ("creationdate", "starttime", "statechangetime")))
        recent = any(abs(now() - time) < self.profile.episodes.task_drain for time in times)
        return recent and panda_tasks.is_open(task)

    async def _ensure_live_profile(self) -> None:
        """Live rows need a live profile, and a store in which no daemon has run has none."""
        if not await self.watch_list.has_live_profile(self.pool):
            await put_in_force(self.pool, self.profile, LIVE, now())

    async def _followed(self) -> set[str]:
        """The executions whose deadlines a running daemon is still tracking."""
        return (
            await self.watch_list.executions_under_way(self.pool) if await is_followed(self.pool) else set()
        )

    def _sink(self, live_source: str, live: bool) -> RowSink:
        source = live_source if live else rows.BACKFILL
        append = partial(log.append, self.pool) if live else self.importer.append
        projected = partial(self.watch_list.row_digests, self.pool)
        writer = self._writers.setdefault(source, RowWriter(source, projected, append))

        async def take(page: list[rows.Row]) -> int:
            added = await writer.write(page)
            self.added += added
            return added

        return take


async def execution_of_run(remote: Remote, name: str) -> str:
    """The execution id that the monitor holds for a run number. Any other name is returned as it is."""
    is_run = name.isascii() and name.isdigit() and len(name) < 16 and remote.has(monitor_tables.RUN_STATE)
    found = await remote.fetch(_OF_RUN, int(name)) if is_run else []
    return (found and found[0]["execution_id"]) or name
