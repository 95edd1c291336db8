"""Records the passing of time: when a deadline is due, each source that has caught up appends a watermark."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime

from episoded.capture.live.intake import REFUSALS
from episoded.capture.live.source import Source
from episoded.store import log
from episoded.store.database import Pool
from episoded.store.events import Kind, note
from episoded.store.projector.checkpoints import read_live_checkpoints
from episoded.store.projector.follower import wait_for

_PACE_SECONDS = 0.25
# The next deadline is also polled, because another process may project the event that sets it.
_POLL_SECONDS = 1.0


async def announce_sources(pool: Pool, names: Sequence[str], now: datetime) -> None:
    """Records which sources are configured. From now on, a deadline waits for the watermarks of these alone."""
    await log.append(pool, [note("daemon", Kind.SOURCES, now, names=sorted(names))])


class Ticker:
    def __init__(self, pool: Pool, sources: Sequence[Source]) -> None:
        self._pool, self._sources = pool, sources
        self._due_at: datetime | None = None
        self._alarms = [asyncio.Event() for _ in sources]

    def note_due(self, due_at: datetime | None) -> None:
        if due_at != self._due_at:
            self._due_at = due_at
            for alarm in self._alarms:
                alarm.set()

    async def run(self) -> None:
        """Runs until it is cancelled."""
        await asyncio.gather(self._poll(), *map(self._tick, self._sources, self._alarms))

    async def _poll(self) -> None:
        while True:
            with suppress(*REFUSALS):
                self.note_due((await read_live_checkpoints(self._pool)).due_at)
            await asyncio.sleep(_POLL_SECONDS)

    async def _tick(self, source: Source, alarm: asyncio.Event) -> None:
        last_watermark: datetime | None = None
        while True:
            alarm.clear()
            due_at = self._due_at
            if due_at is None or (last_watermark and last_watermark >= due_at):
                await alarm.wait()
            elif (early := (due_at - datetime.now(UTC)).total_seconds()) > 0:
                await wait_for(alarm, min(early, 60))
            else:
                with suppress(*REFUSALS):
                    if (caught_up := await source.caught_up()) and caught_up >= due_at:
                        await log.append(self._pool, [note(source.name, Kind.WATERMARK, caught_up)])
                        last_watermark = caught_up
                await asyncio.sleep(_PACE_SECONDS)
