"""Sums up each episode's executions and tasks, on which its times and status depend."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from episoded.episodes import tables
from episoded.episodes.decoding.monitor_rows import Execution
from episoded.episodes.decoding.panda_rows import LinkMethod
from episoded.episodes.decoding.row_versions import RowVersion
from episoded.episodes.lifecycle.status import ExternalSummary
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete_by, upsert
from episoded.store.sql.statements import Statement

_STORED_PERIODS = Statement(
    "select p.* from :batch join external_periods p using (owner_kind, owner_id)",
    list(tables.external_periods.primary_key),
)
_SAVE_PERIODS = upsert(tables.external_periods)
_DELETE_SUMMARIES = delete_by(tables.external_summaries.c.episode_id)
_SUM_UP = Statement(f"""
select episode_id, min(least(started_at, first_at)) as first_at,
       max(greatest(started_at, ended_at, last_at)) as last_at, max(last_received_at) as last_received_at,
       (array_agg(live order by last_received_at desc, live desc))[1] as live,
       (array_agg(outcome order by started_at desc nulls last))[1] as outcome, max(ended_at) as end_at,
       count(*) filter (where open) as open_tasks, bool_or(campaign) as campaign
from (
    select episode_id, 'execution' as owner_kind, execution_key as owner_id, started_at, ended_at, outcome,
           false as open, false as campaign
    from executions where episode_id = any(:episodes)
    union all
    select episode_id, 'task', task_id, null, null, null, open, link_method = {LinkMethod.CAMPAIGN:d}
    from tasks where episode_id = any(:episodes) and status is not null
) owners join external_periods using (owner_kind, owner_id)
group by episode_id
""")


class _Period(NamedTuple):
    """A row of `external_periods`."""

    owner_kind: str
    owner_id: str
    first_at: datetime | None
    last_at: datetime | None
    last_received_at: datetime
    live: bool

    def merged(self, other: "_Period") -> "_Period":
        last_received_at, live = max((each.last_received_at, each.live) for each in (self, other))
        return self._replace(
            first_at=min(filter(None, (self.first_at, other.first_at)), default=None),
            last_at=max(filter(None, (self.last_at, other.last_at)), default=None),
            last_received_at=last_received_at,
            live=live,
        )


async def extend_periods(db: Connection, versions: Iterable[RowVersion]) -> None:
    added = list(filter(None, map(_period_of, versions)))
    owners = {(each.owner_kind, each.owner_id): each for each in added}
    stored = await _STORED_PERIODS.objects(db, _Period, batch=owners.values())
    periods = {(each.owner_kind, each.owner_id): each for each in stored}
    for each in added:
        owner = (each.owner_kind, each.owner_id)
        periods[owner] = periods.get(owner, each).merged(each)
    await _SAVE_PERIODS.run(db, batch=periods.values())


def _period_of(version: RowVersion) -> _Period | None:
    times = list(filter(None, version.times))
    if not times or not version.owner:
        return None
    # A backfill reads a row long after the fact, so such a row counts as received at its own time.
    live = version.event.live
    received_at = version.event.received_at if live else max(times)
    # A later version may correct an execution's own times, so the summary takes them from `executions`.
    if isinstance(version.content, Execution):
        return _Period(*version.owner, None, None, received_at, live)
    return _Period(*version.owner, min(times), max(times), received_at, live)


async def update_summaries(db: Connection, episodes: Collection[str]) -> set[str]:
    """Returns the episodes whose summary shrank. Their totals must be counted again."""
    if not episodes:
        return set()
    before = await _DELETE_SUMMARIES.objects(db, ExternalSummary, values=episodes)
    after = {each.episode_id: each for each in await _SUM_UP.objects(db, ExternalSummary, episodes=episodes)}
    await copy(db, tables.external_summaries, after.values())
    return {old.episode_id for old in before if not old.is_extended_by(after.get(old.episode_id))}
