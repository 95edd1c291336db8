"""How far time has passed, according to the log."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from sqlalchemy import select

from episoded.capture.parsing.times import BEGINNING
from episoded.episodes.tables import source_clocks
from episoded.store.database import Connection
from episoded.store.events import Event, Kind
from episoded.store.sql.derived import upsert
from episoded.store.sql.statements import Statement

FOREVER = datetime(9000, 1, 1, tzinfo=UTC)
_PAST = "past"
_CLOCK_SKEW = timedelta(seconds=2)
_LOAD = Statement(select(source_clocks))
_SAVE = upsert(source_clocks)


class _SourceClock(NamedTuple):
    source: str
    awaited: bool
    watermark: datetime | None


@dataclass
class Clock:
    awaited: set[str]
    """The live sources that are configured, and `past` while an import is under way."""
    watermarks: dict[str, datetime]

    def horizon(self, live: bool) -> datetime:
        """Every event up to this instant is in the log, so the deadlines up to it have passed."""
        if not live:
            return BEGINNING if self.importing else FOREVER
        return min(
            (self.watermarks.get(source, BEGINNING) for source in self.awaited - {_PAST}), default=BEGINNING
        )

    @property
    def importing(self) -> bool:
        return _PAST in self.awaited

    @property
    def imported_through(self) -> datetime:
        """The time of the last event of the last finished import."""
        return BEGINNING if self.importing else self.watermarks.get(_PAST, BEGINNING)

    @property
    def latest_watermark(self) -> datetime:
        return max((at for source, at in self.watermarks.items() if source != _PAST), default=BEGINNING)

    def after(self, events: list[Event]) -> "Clock":
        awaited, watermarks = set(self.awaited), dict(self.watermarks)
        for event in events:
            if event.kind == Kind.WATERMARK:
                watermarks[event.source] = max(event.received_at, watermarks.get(event.source, BEGINNING))
            elif event.kind == Kind.SOURCES:
                awaited = (awaited & {_PAST}) | set(event.fields()["names"])
                # A daemon announces its sources when it starts, and when its clock is set back.
                for source, at in watermarks.items():
                    if source != _PAST and at - event.received_at > _CLOCK_SKEW:
                        watermarks[source] = event.received_at
            elif event.kind == Kind.SETTLE:
                awaited.discard(_PAST)
                watermarks[_PAST] = event.received_at
            elif _PAST not in awaited and not event.live and event.kind not in (Kind.PROFILE, Kind.SCHEMA):
                awaited.add(_PAST)
        return Clock(awaited, watermarks)


async def load_clock(db: Connection) -> Clock:
    rows = await _LOAD.objects(db, _SourceClock)
    return Clock(
        {row.source for row in rows if row.awaited},
        {row.source: row.watermark for row in rows if row.watermark},
    )


async def save_clock(db: Connection, before: Clock, after: Clock) -> None:
    if after != before:
        sources = before.awaited | after.awaited | after.watermarks.keys()
        rows = [_SourceClock(name, name in after.awaited, after.watermarks.get(name)) for name in sources]
        await _SAVE.run(db, batch=rows)
