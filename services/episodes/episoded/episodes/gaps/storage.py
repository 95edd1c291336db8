"""Loads and saves gaps."""

from datetime import datetime

from episoded.episodes.gaps.coverage import Gap
from episoded.episodes.tables import gaps
from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.sql.derived import upsert
from episoded.store.sql.statements import Statement

_SAME = Statement(
    "select gaps.* from :batch join gaps using (source, started_at)", [gaps.c.source, gaps.c.started_at]
)
_SAVE = upsert(gaps)
_END_ABANDONED = Statement("""
update bus_gaps set ended_at = greatest(started_at, :at), abandoned = true
where ended_at is null and source <> all(:configured) returning *
""")
_BETWEEN = Statement("""
select * from gaps where coalesce(ended_at, 'infinity') >= :start and started_at <= :end order by started_at, source
""")


async def load_gaps(db: Connection, start: datetime, end: datetime) -> list[Gap]:
    """Those that touch this period, oldest first."""
    return await _BETWEEN.objects(db, Gap, start=start, end=end)


async def save_gaps(db: Connection, reported: list[Gap]) -> None:
    distinct = {(gap.source, gap.started_at): gap for gap in reported}
    merged = {
        (gap.source, gap.started_at): gap for gap in await _SAME.objects(db, Gap, batch=distinct.values())
    }
    for gap in reported:
        earlier = merged.get((gap.source, gap.started_at))
        merged[gap.source, gap.started_at] = earlier.merged(gap) if earlier else gap
    await _SAVE.run(db, batch=merged.values())


async def end_abandoned_gaps(db: Connection, sources: Event) -> list[Gap]:
    """A source that is no longer configured will never end its gap, which would make every verdict `unknown`."""
    return await _END_ABANDONED.objects(db, Gap, at=sources.received_at, configured=sources.fields()["names"])
