"""Reads past executions and campaigns. A row that the log holds is not appended again, so a rerun resumes."""

from dataclasses import dataclass, field
from datetime import datetime
from functools import partial

from episoded.capture.databases import rows
from episoded.capture.databases.monitor import tables as monitor_tables
from episoded.capture.databases.monitor.executions import Reading, read_execution, read_outline
from episoded.capture.databases.panda import tasks as panda_reader
from episoded.capture.databases.panda.states import run_in_name
from episoded.capture.databases.panda.tasks import Run
from episoded.capture.databases.remote import Refused, Remote, Take
from episoded.capture.databases.writer import Writer
from episoded.capture.files.importing import Import
from episoded.capture.live.tasks import now
from episoded.capture.profiles import LIVE, put_in_force
from episoded.schemas.profile import Profile
from episoded.store import log
from episoded.store.database import Pool
from episoded.store.projector.follower import is_followed
from episoded.store.projector.projector import Progress

_RUNS_AT_ONCE = 50
_MOST_REFUSALS = 3
_EXECUTIONS = f"""
select execution_id from {rows.EXECUTIONS}
where ($1::text[] is null or execution_id = any($1)) and ($2::timestamptz is null or start_time >= $2)
order by start_time
"""
_OF_RUN = "select metadata ->> 'execution_id' from swf_run_state where run_number = $1::bigint"
_UNDER_WAY = "select execution_id from episodes where live and due_at is not null"
_CHOSEN = """
select * from episodes
where ($1::text[] is null or execution_id = any($1)) and ($2::timestamptz is null or first_at >= $2)
  and first_at is not null
"""
_RUNS = f"""
select m.run_id, min(e.first_at), max(e.last_at), e.execution_id
from ({_CHOSEN}) e join marks m using (execution_id) where m.run_id <> '' group by 1, e.episode_id, 4 order by 2
"""
_TASKS = f"select task_id, execution_id from ({_CHOSEN}) e join tasks using (episode_id) where way <> 4"


@dataclass
class Backfill:
    pool: Pool
    told: Import
    profile: Profile
    since: datetime | None = None
    only: list[str] | None = None
    """Execution ids."""
    executions: int = 0
    tasks: int = 0
    added: int = 0
    under_way: set[str] = field(default_factory=set)
    """Executions that have not ended. Their rows are appended as live, so that their deadlines do not pass."""
    troubles: list[str] = field(default_factory=list)
    _writers: dict[str, Writer] = field(default_factory=dict)

    async def from_monitor(self, remote: Remote, progress: Progress) -> None:
        chosen = [row[0] for row in await remote.fetch(_EXECUTIONS, self.only, self.since)]
        followed = await self._followed()
        refused_in_a_row = 0
        for done, execution_id in enumerate(chosen):
            progress(done, len(chosen))
            try:
                await self._read_execution(remote, execution_id, execution_id in followed)
                refused_in_a_row = 0
            except Refused as error:
                # A rerun would stop at the same execution, and never reach the later ones.
                refused_in_a_row += 1
                if refused_in_a_row == _MOST_REFUSALS:
                    raise
                self.troubles.append(f"reading {execution_id}: {error}")

    async def _read_execution(self, remote: Remote, execution_id: str, followed: bool) -> None:
        reading = Reading(execution_id)
        if outline := await read_outline(remote, reading):
            recent = abs(now() - outline.last_at) < self.profile.episodes.stale_after
            if live := followed or (outline.open and recent):
                self.under_way.add(execution_id)
                await self._ensure_live_profile()
            await read_execution(remote, reading, outline, self._take(rows.MONITOR, live), polling=False)
            self.executions += 1
            self.troubles += reading.troubles

    async def from_panda(self, remote: Remote, progress: Progress) -> None:
        """For the episodes that are projected by now, whichever source they came from."""
        followed = await self._followed() | self.under_way
        runs = await self.pool.fetch(_RUNS, self.only, self.since)
        named = await self.pool.fetch(_TASKS, self.only, self.since)
        live_runs = {row[0] for row in runs if row["execution_id"] in followed}
        live_tasks = {row[0] for row in named if row["execution_id"] in followed}
        tasks = await panda_reader.tasks_by_id(remote, [row[0] for row in named])
        for start in range(0, len(runs), _RUNS_AT_ONCE):
            some = [Run(*row[:3]) for row in runs[start : start + _RUNS_AT_ONCE]]
            tasks += await panda_reader.tasks_by_run(remote, some, self.profile)
        of_executions = {task.key for task in tasks}
        for campaign in self.profile.campaign:
            if self.only is None or any(self.profile.campaign_of(name) == campaign for name in self.only):
                tasks += await panda_reader.tasks_of_campaign(remote, campaign, self.since)
        found = {task.key: task for task in tasks}
        for done, task in enumerate(found.values()):
            progress(done, len(found))
            live = task.key in live_tasks or run_in_name(task, self.profile) in live_runs
            if live := live or (task.key in of_executions and self._is_busy(task)):
                await self._ensure_live_profile()
            await panda_reader.read_task(remote, task, {}, self._take(rows.PANDA, live))
            self.tasks += 1

    def _is_busy(self, task: rows.Row) -> bool:
        times = filter(None, map(task.time, ("creationdate", "starttime", "statechangetime")))
        lately = any(abs(now() - time) < self.profile.episodes.task_drain for time in times)
        return lately and panda_reader.is_open(task)

    async def _ensure_live_profile(self) -> None:
        """Where no daemon has ever run, there is none by which to read live rows."""
        if not await self.pool.fetchval("select exists (select from profiles where live)"):
            await put_in_force(self.pool, self.profile, LIVE, now())

    async def _followed(self) -> set[str]:
        """The executions that a running daemon is still timing."""
        return (
            {row[0] for row in await self.pool.fetch(_UNDER_WAY)} if await is_followed(self.pool) else set()
        )

    def _take(self, live_source: str, live: bool) -> Take:
        source = live_source if live else rows.BACKFILL
        append = partial(log.append, self.pool) if live else self.told.append
        writer = self._writers.setdefault(source, Writer(source, self.pool.fetch, append))

        async def take(page: list[rows.Row]) -> int:
            added = await writer.write(page)
            self.added += added
            return added

        return take


async def execution_of_run(remote: Remote, name: str) -> str:
    """A run number serves as an id."""
    is_run = name.isascii() and name.isdigit() and len(name) < 16 and remote.has(monitor_tables.RUN_STATE)
    found = await remote.fetch(_OF_RUN, int(name)) if is_run else []
    return (found and found[0][0]) or name
