"""Fills the gaps of the bus sources from the monitor's copy, and says so once the copy is seen to cover one."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.capture.databases import rows
from episoded.capture.databases.monitor import tables as monitor_tables
from episoded.capture.databases.remote import Remote, Take
from episoded.capture.databases.writer import Ask
from episoded.capture.live.tasks import now
from episoded.store.events import Event, Kind, note

# The monitor stamps a message when it stores it, and by its own clock.
_MARGIN = timedelta(seconds=5)
_MOST_TRIES = 10
_UNHEALED = """
select source, started_at, ended_at, reason from bus_gaps
where not healed and ended_at <= $1 order by ended_at desc limit 100
"""
_HEAD = "select coalesce(max(position), 0) from episoded_log.events"
# The monitor's listener has outages too. A file that was made meanwhile, and is in no message, betrays one.
# Slices do not count, since their messages are on a topic that the monitor never hears.
_VERDICT = """
select (select position >= $3 from episoded_log.checkpoint), not exists (
    select x.episode_id, f.name
    from episodes e join executions x using (episode_id) join file_rows f using (execution)
    where e.last_at >= $1 and e.first_at <= $2 and f.created_at between $1 and $2 and f.kind <> 'slice'
    except
    select episode_id, m.file_name from episodes e join messages m using (episode_id)
    where e.last_at >= $1 and e.first_at <= $2)
"""


class _Gap(NamedTuple):
    source: str
    started_at: datetime
    ended_at: datetime
    reason: str


@dataclass
class _Attempt:
    tries: int = 0
    due_at: float = 0
    read_through: int | None = None
    """The position of the log that must be projected before the copy can be judged."""


class Healer:
    def __init__(self, remote: Remote, ask: Ask, append: Callable[[list[Event]], Awaitable[object]]) -> None:
        self._remote, self._ask, self._append = remote, ask, append
        self._attempts: dict[_Gap, _Attempt] = {}

    async def due(self) -> list[_Gap]:
        if not self._remote.has(monitor_tables.MESSAGES):
            return []
        gaps = [_Gap(*row) for row in await self._ask(_UNHEALED, now() - _MARGIN)]
        self._attempts = {gap: self._attempts.get(gap) or _Attempt() for gap in gaps}
        return [
            gap
            for gap, attempt in self._attempts.items()
            if attempt.tries < _MOST_TRIES and attempt.due_at <= time.monotonic()
        ]

    async def work(self, gaps: list[_Gap], take: Take) -> None:
        """The rows of the executions under way must have been read just before."""
        for gap in gaps:
            attempt = self._attempts[gap]
            if attempt.read_through is None:
                if await self._copy(gap, take):
                    attempt.read_through = (await self._ask(_HEAD))[0][0]
                    continue
            else:
                projected, whole = (
                    await self._ask(_VERDICT, gap.started_at, gap.ended_at, attempt.read_through)
                )[0]
                if not projected:
                    continue
                if whole:
                    await self._append([note(rows.MONITOR, Kind.GAP, now(), **gap._asdict(), healed=True)])
            self._attempts[gap] = _Attempt(attempt.tries + 1, time.monotonic() + 2**attempt.tries)

    async def _copy(self, gap: _Gap, take: Take) -> bool:
        """Whether the monitor heard anything meanwhile. If not, it may have been as blind as we were."""
        inside = False

        async def look(page: list[rows.Row]) -> int:
            nonlocal inside
            times = filter(None, (row.time("sent_at") for row in page))
            inside = inside or any(gap.started_at < heard_at < gap.ended_at for heard_at in times)
            return await take(page)

        query = monitor_tables.messages(self._remote, monitor_tables.IN_PERIOD)
        period = [gap.started_at - _MARGIN, gap.ended_at + _MARGIN]
        await self._remote.changes(rows.MESSAGES, query, period, {}, look, immutable=True)
        return inside
