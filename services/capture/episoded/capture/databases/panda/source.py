"""Polls PanDA for the tasks of live episodes and of campaigns."""

import time
from dataclasses import dataclass, field

from episoded.capture.databases import rows
from episoded.capture.databases.panda import tasks as panda_reader
from episoded.capture.databases.panda.tasks import Run, is_open
from episoded.capture.databases.polling import LINGER_SECONDS, Pace, PollingSource
from episoded.capture.databases.remote import Refused, Seen
from episoded.capture.databases.rows import Row
from episoded.schemas.profile import Campaign, Profile
from episoded.store.database import Pool

_RECENT = "select * from episodes where live and (due_at is not null or last_received_at >= $1)"
_RUNS = f"""
select m.run_id, min(e.first_at), max(e.last_at)
from ({_RECENT}) e join marks m using (execution_id) where m.run_id <> '' and e.first_at is not null
group by 1, e.episode_id order by 1, 2
"""
# A task that was left open by a stopped run may never end, so one that is silent for a week is let go.
_TASKS = f"""
select task_id from ({_RECENT}) e join tasks using (episode_id)
union select task_id from tasks join extents on owner = 'task ' || task_id
where open and heard_at >= $1::timestamptz - interval '7 days'
order by 1
"""


@dataclass
class _Watch:
    task: Row
    seen: Seen = field(default_factory=dict)
    pace: Pace = field(default_factory=Pace)
    trouble: str | None = None


class PandaSource(PollingSource):
    name = rows.PANDA
    tables = panda_reader.TABLES

    def __init__(
        self, url: str, pool: Pool, profile: Profile, poll_seconds: float = 2, timeout_seconds: float = 15
    ) -> None:
        super().__init__(url, pool, poll_seconds, timeout_seconds)
        self._profile = profile
        self._watches: dict[str, _Watch] = {}
        self._found: dict[str, Row] = {}
        self._sought: tuple[list[Run], list[str]] = ([], [])
        self._search = Pace()
        self._searched_through: dict[Campaign, int] = {}
        self._search_troubles: list[str] = []

    async def read(self, everything: bool) -> None:
        sought = (
            [Run(*row) for row in await self.ask(_RUNS, self.since)],
            [row[0] for row in await self.ask(_TASKS, self.since)],
        )
        if everything or sought != self._sought or self._search.due:
            await self._find(*sought)
        # Open tasks go first, so that an episode does not seem over while its first tasks are read.
        for key, watch in sorted(self._watches.items(), key=lambda entry: not is_open(entry[1].task)):
            if everything or watch.pace.due:
                await self._read(watch)
            lingered = watch.pace.quiet_seconds > LINGER_SECONDS and not watch.trouble
            if lingered and not (key in self._found and is_open(watch.task)):
                del self._watches[key]
        self.troubles = self._search_troubles + [w.trouble for w in self._watches.values() if w.trouble]

    async def _find(self, runs: list[Run], ids: list[str]) -> None:
        began, self._search_troubles = time.monotonic(), []
        tasks = await panda_reader.tasks_by_id(self.remote, ids)
        tasks += await panda_reader.tasks_by_run(self.remote, runs, self._profile)
        tasks += await self._find_campaigns() if self._profile.campaign else []
        found = {task.key: task for task in tasks}
        changed = [task for key, task in found.items() if task != self._found.get(key)]
        for task in changed:
            watch = self._watches.setdefault(task.key, _Watch(task))
            watch.task, watch.pace = task, Pace()
        self._search.note(len(changed) or (runs, ids) != self._sought, time.monotonic() - began)
        self._found, self._sought = found, (runs, ids)

    async def _find_campaigns(self) -> list[Row]:
        newest, tasks, searched = await panda_reader.newest_task(self.remote), [], {}
        for campaign in self._profile.campaign:
            searched_through = self._searched_through.get(campaign)
            since = None if searched_through is None else self.since
            try:
                tasks += await panda_reader.tasks_of_campaign(self.remote, campaign, since, searched_through)
                searched[campaign] = newest
            except Refused as error:
                self._search_troubles.append(f"campaign {campaign.name}: {error}")
        self._searched_through |= searched
        return tasks

    async def _read(self, watch: _Watch) -> None:
        began, changed, watch.trouble = time.monotonic(), 0, None
        try:
            changed = await panda_reader.read_task(self.remote, watch.task, watch.seen, self.writer.write)
        except Refused as error:
            watch.trouble = f"the tables of jobs: {error}"
        watch.pace.note(changed, time.monotonic() - began)
