"""How far time has passed, as the log tells it."""

from dataclasses import dataclass
from datetime import UTC, datetime

from episoded.capture.parsing.times import BEGINNING
from episoded.store.database import Connection, columns
from episoded.store.events import Event, Kind

FOREVER = datetime(9000, 1, 1, tzinfo=UTC)
_PAST = "past"
_SAVE = """
insert into clocks select * from unnest($1::text[], $2::boolean[], $3::timestamptz[])
on conflict (source) do update set awaited = excluded.awaited, watermark = excluded.watermark
"""


@dataclass
class Clock:
    awaited: set[str]
    """The live sources that are configured, and the past while an import is under way."""
    watermarks: dict[str, datetime]

    def horizon(self, live: bool) -> datetime:
        """All that was to come by this instant has come."""
        if not live:
            return BEGINNING if self.importing else FOREVER
        return min(
            (self.watermarks.get(source, BEGINNING) for source in self.awaited - {_PAST}), default=BEGINNING
        )

    @property
    def importing(self) -> bool:
        return _PAST in self.awaited

    @property
    def told_through(self) -> datetime:
        """The latest time that a finished import has told of."""
        return BEGINNING if self.importing else self.watermarks.get(_PAST, BEGINNING)

    @property
    def latest_watermark(self) -> datetime:
        return max((at for source, at in self.watermarks.items() if source != _PAST), default=BEGINNING)


async def read_clock(db: Connection) -> Clock:
    rows = await db.fetch("select source, awaited, watermark from clocks")
    return Clock({row[0] for row in rows if row[1]}, {row[0]: row[2] for row in rows if row[2]})


async def advance(db: Connection, events: list[Event]) -> Clock:
    clock = await read_clock(db)
    before = Clock(set(clock.awaited), dict(clock.watermarks))
    last = events[-1]
    if any(not event.live and event.kind != Kind.PROFILE for event in events):
        clock.awaited.add(_PAST)
    if last.kind == Kind.SOURCES:
        clock.awaited = (clock.awaited & {_PAST}) | set(last.fields()["names"])
    elif last.kind == Kind.WATERMARK:
        clock.watermarks[last.source] = max(last.received_at, clock.watermarks.get(last.source, BEGINNING))
    elif last.kind == Kind.SETTLE:
        clock.awaited.discard(_PAST)
        clock.watermarks[_PAST] = last.received_at
    if clock != before:
        sources = before.awaited | clock.awaited | clock.watermarks.keys()
        await db.execute(_SAVE, *columns((s, s in clock.awaited, clock.watermarks.get(s)) for s in sources))
    return clock
