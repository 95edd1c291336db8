"""Polls PanDA for the tasks of live episodes and of campaigns."""

import time
from dataclasses import dataclass, field

from episoded.capture.databases import rows
from episoded.capture.databases.panda import tasks as panda_tasks
from episoded.capture.databases.panda.tasks import Run, is_open
from episoded.capture.databases.polling import LINGER_SECONDS, PollingSource, PollSchedule
from episoded.capture.databases.remote import Refused, SeenRows
from episoded.capture.databases.rows import Row
from episoded.capture.databases.watch_list import WatchList
from episoded.schemas.profile import Campaign, Profile
from episoded.store.database import Pool


@dataclass
class _Watch:
    task: Row
    seen: SeenRows = field(default_factory=dict)
    schedule: PollSchedule = field(default_factory=PollSchedule)
    error: str | None = None


class PandaSource(PollingSource):
    name = rows.PANDA
    tables = panda_tasks.TABLES

    def __init__(
        self,
        url: str,
        pool: Pool,
        watch_list: WatchList,
        profile: Profile,
        poll_seconds: float = 2,
        timeout_seconds: float = 15,
    ) -> None:
        super().__init__(url, pool, watch_list, poll_seconds, timeout_seconds)
        self._profile = profile
        self._watches: dict[str, _Watch] = {}
        self._found: dict[str, Row] = {}
        self._wanted: tuple[list[Run], list[str]] = ([], [])
        self._search = PollSchedule()
        self._searched_through: dict[Campaign, int] = {}
        self._search_errors: list[str] = []

    async def read(self, everything: bool) -> None:
        wanted = (
            await self.intake.persist(self.watch_list.recent_runs, self.since),
            await self.intake.persist(self.watch_list.recent_tasks, self.since),
        )
        if everything or wanted != self._wanted or self._search.due:
            await self._find(*wanted)
        # Open tasks go first, so that an episode does not seem over while its first tasks are read.
        for key, watch in sorted(self._watches.items(), key=lambda entry: not is_open(entry[1].task)):
            if everything or watch.schedule.due:
                await self._read(watch)
            expired = watch.schedule.quiet_seconds > LINGER_SECONDS and not watch.error
            if expired and not (key in self._found and is_open(watch.task)):
                del self._watches[key]
        self.errors = self._search_errors + [w.error for w in self._watches.values() if w.error]

    def forget_rows(self) -> None:
        self._watches = {key: _Watch(watch.task) for key, watch in self._watches.items()}
        self._found, self._searched_through, self._search = {}, {}, PollSchedule()

    async def _find(self, runs: list[Run], ids: list[str]) -> None:
        began, self._search_errors = time.monotonic(), []
        tasks = await panda_tasks.tasks_by_id(self.remote, ids)
        tasks += await panda_tasks.tasks_by_run(self.remote, runs, self._profile)
        tasks += await self._find_campaigns() if self._profile.campaign else []
        found = {task.key: task for task in tasks}
        changed = [task for key, task in found.items() if task != self._found.get(key)]
        for task in changed:
            watch = self._watches.setdefault(task.key, _Watch(task))
            watch.task, watch.schedule = task, PollSchedule()
        self._search.record_read(len(changed) or (runs, ids) != self._wanted, time.monotonic() - began)
        self._found, self._wanted = found, (runs, ids)

    async def _find_campaigns(self) -> list[Row]:
        newest, tasks, searched = await panda_tasks.newest_task(self.remote), [], {}
        for campaign in self._profile.campaign:
            searched_through = self._searched_through.get(campaign)
            since = None if searched_through is None else self.since
            try:
                tasks += await panda_tasks.tasks_of_campaign(self.remote, campaign, since, searched_through)
                searched[campaign] = newest
            except Refused as error:
                self._search_errors.append(f"campaign {campaign.name}: {error}")
        self._searched_through |= searched
        return tasks

    async def _read(self, watch: _Watch) -> None:
        began, changed, watch.error = time.monotonic(), 0, None
        try:
            changed = await panda_tasks.read_task(self.remote, watch.task, watch.seen, self.writer.write)
        except Refused as error:
            watch.error = f"the tables of jobs: {error}"
        watch.schedule.record_read(changed, time.monotonic() - began)
