"""Fills the broker sources' gaps from the monitor's copy of the messages, and marks the filled ones as healed."""

import time
from dataclasses import dataclass
from datetime import timedelta

from episoded.capture.databases import rows
from episoded.capture.databases.monitor import tables as monitor_tables
from episoded.capture.databases.remote import Remote, RowSink
from episoded.capture.databases.watch_list import BrokerGap, WatchList
from episoded.capture.live.intake import Intake
from episoded.capture.live.tasks import now
from episoded.store import log
from episoded.store.events import Kind, note

# The monitor's times are a little off from ours: it stamps a message when it stores it, by its own clock.
_MARGIN = timedelta(seconds=5)
_MOST_TRIES = 10


@dataclass
class _Attempt:
    tries: int = 0
    due_at: float = 0
    read_through: int | None = None
    """The position of the log that must be projected before the copy can be judged."""


class GapHealer:
    def __init__(self, remote: Remote, intake: Intake, watch_list: WatchList) -> None:
        self._remote, self._intake, self._watch_list = remote, intake, watch_list
        self._attempts: dict[BrokerGap, _Attempt] = {}

    async def due(self) -> list[BrokerGap]:
        if not self._remote.has(monitor_tables.MESSAGES):
            return []
        gaps = await self._intake.persist(self._watch_list.unhealed_gaps, now() - _MARGIN)
        self._attempts = {gap: self._attempts.get(gap) or _Attempt() for gap in gaps}
        return [
            gap
            for gap, attempt in self._attempts.items()
            if attempt.tries < _MOST_TRIES and attempt.due_at <= time.monotonic()
        ]

    async def heal(self, gaps: list[BrokerGap], take: RowSink) -> None:
        """Call this right after reading the running executions, because the check needs their file rows."""
        for gap in gaps:
            attempt = self._attempts[gap]
            if attempt.read_through is None:
                if await self._copy(gap, take):
                    attempt.read_through = await self._intake.persist(log.head)
                    continue
            else:
                check = await self._intake.persist(self._watch_list.check_copy, gap, attempt.read_through)
                if not check.projected:
                    continue
                if check.complete:
                    await self._intake.append(
                        [note(rows.MONITOR, Kind.GAP, now(), **gap._asdict(), healed=True)]
                    )
            self._attempts[gap] = _Attempt(attempt.tries + 1, time.monotonic() + 2**attempt.tries)

    async def _copy(self, gap: BrokerGap, take: RowSink) -> bool:
        """Returns whether the monitor stored any message during the gap. If not, it may have been down too."""
        inside = False

        async def take_and_check(page: list[rows.Row]) -> int:
            nonlocal inside
            times = filter(None, (row.time("sent_at") for row in page))
            inside = inside or any(gap.started_at < stored_at < gap.ended_at for stored_at in times)
            return await take(page)

        query = monitor_tables.messages(self._remote, monitor_tables.IN_PERIOD)
        period = [gap.started_at - _MARGIN, gap.ended_at + _MARGIN]
        await self._remote.changes(rows.MESSAGES, query, period, {}, take_and_check, immutable=True)
        return inside
