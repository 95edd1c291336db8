"""When the STOMP source was blind: from the last instant known to be recorded until it has caught up."""

import asyncio
from datetime import datetime

from episoded.capture.live.intake import Intake, as_memory, open_gaps
from episoded.capture.live.tasks import now


class Coverage:
    """It is all in PostgreSQL, because the process that closes a gap is often not the one that opened it."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._first_try = now()
        self._turn = asyncio.Lock()

    async def take_over(self) -> None:
        if "through" in await self._intake.recall():
            await self.go_blind("episoded ended without warning")

    async def begin(self) -> None:
        """From the first subscription on, a crash leaves a gap."""
        if "through" not in await self._intake.recall():
            await self.reached(now())

    async def go_blind(self, reason: str, restate: bool = False) -> None:
        """A gap that is open already goes on, with its first reason unless this one is to replace it."""
        async with self._turn:
            memory = await self._intake.recall()
            through = memory.get("through", as_memory(self._first_try))
            if not (gaps := open_gaps(memory)):
                await self._intake.open_gap(datetime.fromisoformat(through), reason, {"through": through})
            elif restate and gaps[0].reason != reason:
                await self._intake.open_gap(gaps[0].started_at, reason)

    async def reached(self, through: datetime, blind_until: datetime | None = None) -> None:
        """All that the broker held at `through` is in the log. With `blind_until`, the open gap is over."""
        async with self._turn:
            if blind_until:
                for gap in open_gaps(await self._intake.recall()):
                    await self._intake.close_gap(gap, blind_until)
            await self._intake.remember({"through": as_memory(through)})
