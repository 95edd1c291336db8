"""A leased source's gaps. Each lasts from the last time known to be recorded until it has caught up."""

import asyncio
from datetime import datetime

from episoded.capture.live.intake import Intake, open_gaps, sortable_time
from episoded.capture.live.tasks import now


class GapTracker:
    """Keeps its state in PostgreSQL, because one process may open a gap and another close it."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._first_try = now()
        self._lock = asyncio.Lock()

    async def take_over(self) -> None:
        """Opens a gap if an earlier process recorded and left none open, which means that it crashed."""
        if "through" in await self._intake.load_state():
            await self.open_gap("episoded ended without warning")

    async def begin(self) -> None:
        """Saves the time of the first subscription, so that any later crash leaves a gap."""
        if "through" not in await self._intake.load_state():
            await self.reached(now())

    async def open_gap(self, reason: str, replace_reason: bool = False) -> None:
        """If a gap is already open, it continues, and keeps its reason unless `replace_reason` is set."""
        async with self._lock:
            source_state = await self._intake.load_state()
            through = source_state.get("through", sortable_time(self._first_try))
            if not (gaps := open_gaps(source_state)):
                await self._intake.open_gap(datetime.fromisoformat(through), reason, {"through": through})
            elif replace_reason and gaps[0].reason != reason:
                await self._intake.open_gap(gaps[0].started_at, reason)

    async def reached(self, through: datetime, gap_ended_at: datetime | None = None) -> None:
        """Saves that the log has all that the broker held at `through`. `gap_ended_at` also closes the open gap."""
        async with self._lock:
            if gap_ended_at:
                for gap in open_gaps(await self._intake.load_state()):
                    await self._intake.close_gap(gap, gap_ended_at)
            await self._intake.save_state({"through": sortable_time(through)})
