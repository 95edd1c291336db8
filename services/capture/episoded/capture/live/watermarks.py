"""Records the passing of time: when a deadline is due, each source that has caught up appends a watermark."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from episoded.capture.live.intake import REFUSALS, sortable_time
from episoded.capture.live.source import Source
from episoded.capture.live.tasks import now
from episoded.store import log
from episoded.store.database import Connection, Pool
from episoded.store.events import Kind, note
from episoded.store.projector.checkpoints import read_live_checkpoints
from episoded.store.projector.follower import wait_for

_PACE_SECONDS = 0.25
# The next deadline is also polled, because another process may project the event that sets it.
_POLL_SECONDS = 1.0
# The projector may have set a watermark aside, so one that has had no effect is repeated.
_REPEAT_SECONDS = 30
# Of two times in a source's state the later is kept, so one from a clock that was ahead would stay.
_FORGET_FUTURE_TIMES = r"""
update episoded_log.source_status set source_state = source_state || future.times
from (select source, jsonb_object_agg(key, $1::text) as times
      from episoded_log.source_status, jsonb_each_text(source_state)
      where value ~ '^\d{4}-\d\d-\d\dT[\d:.]+\+00:00$' and value > $2 collate "C" group by source) future
where source_status.source = future.source
"""


async def announce_sources(db: Connection | Pool, names: Sequence[str], at: datetime) -> None:
    """Records which sources are configured, and what the time is.

    From now on, a deadline waits for the watermarks of these alone. Watermarks from after this time no longer count.
    """
    await log.append(db, [note("daemon", Kind.SOURCES, at, names=sorted(names))])
    await db.execute(_FORGET_FUTURE_TIMES, sortable_time(at), sortable_time(at + timedelta(minutes=1)))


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
            if due_at is None:
                await alarm.wait()
            elif last_watermark and due_at <= last_watermark <= now():
                if not await wait_for(alarm, _REPEAT_SECONDS):
                    last_watermark = None
            elif (early := (due_at - now()).total_seconds()) > 0:
                await wait_for(alarm, min(early, 60))
            else:
                with suppress(*REFUSALS):
                    if (caught_up := await source.caught_up()) and caught_up >= due_at:
                        await log.append(self._pool, [note(source.name, Kind.WATERMARK, caught_up)])
                        last_watermark = caught_up
                await asyncio.sleep(_PACE_SECONDS)
