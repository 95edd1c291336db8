"""Loads and saves gaps."""

from collections.abc import Collection
from datetime import datetime, timedelta

from episoded.episodes.gaps.coverage import PROJECTOR, Gap
from episoded.episodes.tables import gaps
from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.sql.derived import names, upsert
from episoded.store.sql.statements import Statement

_SAME = Statement(
    "select gaps.* from :batch join gaps using (source, started_at)", [gaps.c.source, gaps.c.started_at]
)
_SAVE = upsert(gaps)
_END_ABANDONED = Statement("""
update bus_gaps set ended_at = greatest(started_at, :at), abandoned = true
where ended_at is null and source <> all(:configured) returning *
""")
_WITH_SET_ASIDE = f"""(
    select {names(list(gaps.c), "gaps")}, null as episode_id from gaps
    union all
    select '{PROJECTOR}', started_at, ended_at, 'an event was set aside', false, live, false, position, episode_id
    from set_aside) gaps
"""
_BETWEEN = Statement(f"""
select * from {_WITH_SET_ASIDE} where coalesce(ended_at, 'infinity') >= :start and started_at <= :end
order by started_at, source, position
""")
# Only a clock that was ahead, and has been set back, leaves a gap that ends in the future.
_END_BY_NOW = Statement("""
update bus_gaps set ended_at = :at
where live and started_at <= :at and ended_at > cast(:at as timestamptz) + interval '1 minute' returning *
""")
# Without the `offset`, the planner walks through all episodes in order of their start until it meets one of these.
_SINCE_EPISODES = Statement(f"""
select * from {_WITH_SET_ASIDE}
where coalesce(ended_at, 'infinity') >= (
    select min(first_at) from (select first_at from episodes where episode_id = any(:episodes) offset 0) own)
order by started_at, source, position
""")
# The index on `last_at` narrows the search. An episode's silence ends well within this time of its last message.
_LONGEST_SILENCE = timedelta(days=2)
_EPISODES_SINCE = Statement(
    "select episode_id from episodes where last_at > :last_at and last_received_at + silence_limit >= :since"
)


async def load_gaps(db: Connection, start: datetime, end: datetime) -> list[Gap]:
    """Those that touch this period, oldest first."""
    return await _BETWEEN.objects(db, Gap, start=start, end=end)


async def load_gaps_of_episodes(db: Connection, episodes: Collection[str]) -> list[Gap]:
    """Those that had not ended when the first of these episodes began, oldest first."""
    return await _SINCE_EPISODES.objects(db, Gap, episodes=episodes) if episodes else []


async def episodes_in_gaps(db: Connection, gaps: Collection[Gap]) -> set[str]:
    """The episodes that went on, or whose silence was still being timed, once the first of these gaps had begun."""
    if not gaps:
        return set()
    since = min(gap.started_at for gap in gaps)
    return set(await _EPISODES_SINCE.column(db, since=since, last_at=since - _LONGEST_SILENCE))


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
    """A source that is no longer configured will never end its gap, which would make every verdict `unknown`.

    So would a gap that ends in the future.
    """
    shortened = await _END_BY_NOW.objects(db, Gap, at=sources.received_at)
    return shortened + await _END_ABANDONED.objects(
        db, Gap, at=sources.received_at, configured=sources.fields()["names"]
    )
