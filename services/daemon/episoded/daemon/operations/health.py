"""One reading of episoded's own health, for `status` and `/metrics`. It scans neither events nor messages."""

import asyncio
import shutil
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from asyncpg import Record

from episoded.capture.live.intake import REFUSALS
from episoded.daemon.wiring import Store
from episoded.store.database import Connection, Pool
from episoded.store.projector.follower import is_followed
from episoded.store.projector.rebuild import is_rebuilding
from episoded.store.projector.schemas import rebuild_schema_exists

FURTHEST_AHEAD_SECONDS = 60
"""A watermark further in the future than this shows a wrong clock."""
_OPEN_GAPS = """
select source, reason from episoded.gaps where coalesce(ended_at, 'infinity') = 'infinity'
and source in (select source from episoded_status.sources)
"""
_GAPS = """
select source, count(*) as gaps, count(*) filter (where ended_at is null) as open,
       count(*) filter (where ended_at > now() - interval '1 day') as recent,
       max(started_at) as last_started_at, (array_agg(reason order by started_at desc))[1] as last_reason,
       sum(extract(epoch from coalesce(ended_at, now()) - started_at))::float8 as seconds
from episoded.gaps group by source order by source
"""
_LAST_REJECT = """
select r.reason, (select received_at from episoded.events e where e.position = r.position)
from (select * from episoded.rejects order by position desc limit 1) r
"""
_SET_ASIDE = """
select count(*) over () as events, received_at, reason from episoded.set_aside order by position desc limit 1
"""
# After an upgrade, the view comes with the rebuild.
_HAS_SET_ASIDE = "select to_regclass('episoded.set_aside') is not null"
_ALERTS = """
select coalesce(namespace, '') as namespace, kind, live,
       case when acknowledged_at is not null then 'acknowledged' when muted then 'muted' else 'open' end as state,
       count(*) as alerts
from episoded.alerts where resolved_at is null group by 1, 2, 3, 4
"""
# A daemon with `retain` writes this row after each round: hourly at least, and every minute while it fails.
_RETENTION = """
select detail, incomplete as failed, seen_at from episoded_log.source_status
where source = 'retain' and seen_at > now() - case when incomplete then interval '5 minutes' else '3 hours' end
"""
# pg_settings shows this only to a role that may know it. A path in /proc means nothing to another process.
_LOCAL_DATA_FOLDER = """
select setting from pg_settings where name = 'data_directory' and setting not like '/proc/%'
and coalesce(inet_client_addr() << '127.0.0.0/8' or inet_client_addr() = '::1', true)
"""
_SAMPLE = """
with old as (delete from episoded_log.sizes where at < now() - interval '30 days')
insert into episoded_log.sizes (bytes) select pg_database_size(current_database())
where not exists (select from episoded_log.sizes where at > now() - interval '1 hour') on conflict do nothing
"""


@dataclass
class Health:
    now: datetime
    followed: bool
    sources: list[Record]
    projector: Record
    gaps: list[Record]
    last_reject: Record | None
    last_set_aside: Record | None
    alerts: list[Record]
    notices: list[Record]
    storage: Record
    free_bytes: int | None
    rebuild: str | None
    """`running` or `interrupted`, if there is one."""
    retention: Record | None = None
    is_retain_set: bool = False

    @property
    def days_left(self) -> float | None:
        growth = self.storage["bytes_a_day"]
        return self.free_bytes / growth if growth and self.free_bytes is not None else None


async def read_health(store: Store) -> Health:
    followed = await is_followed(store.pool)
    rebuild = None
    if await rebuild_schema_exists(store.pool):
        rebuild = "running" if await is_rebuilding(store.pool) else "interrupted"
    async with store.pool.acquire() as db:
        storage = (await db.fetch("table episoded_status.storage"))[0]
        return Health(
            now=await db.fetchval("select now()"),
            followed=followed,
            sources=await db.fetch("table episoded_status.sources order by source"),
            projector=(await db.fetch("table episoded_status.projector"))[0],
            gaps=await db.fetch(_GAPS),
            last_reject=await db.fetchrow(_LAST_REJECT),
            last_set_aside=await db.fetchrow(_SET_ASIDE) if await db.fetchval(_HAS_SET_ASIDE) else None,
            alerts=await db.fetch(_ALERTS),
            notices=await db.fetch("table episoded_status.notices order by route"),
            storage=storage,
            rebuild=rebuild,
            retention=await db.fetchrow(_RETENTION) if await store.projector.is_permitted() else None,
            is_retain_set=bool(store.settings.retain),
            free_bytes=await _free_bytes(db, store, storage["bytes"]),
        )


async def find_blind_spots(pool: Pool) -> dict[str, str]:
    """The part of a reading that `/readyz` needs: why deadlines cannot be judged, by source or `clock`."""
    found = {row["source"]: f"blind: {row['reason']}" for row in await pool.fetch(_OPEN_GAPS)}
    for row in await pool.fetch("table episoded_status.sources"):
        if row.get("incomplete"):
            found[row["source"]] = f"incomplete: {row['detail']}"
    ahead = (await pool.fetch("table episoded_status.projector"))[0].get("ahead_seconds") or 0
    if ahead > FURTHEST_AHEAD_SECONDS:
        found["clock"] = f"a watermark or a source's clock is {ahead:,.0f} s in the future"
    return found


async def _free_bytes(db: Connection, store: Store, used: int) -> int | None:
    """SQL cannot tell how full a disk is, so a server on another machine needs `database_capacity`."""
    limits = []
    if capacity := store.settings.database_capacity:
        limits.append(max(0, capacity - used))
    if folder := store.data_dir or await db.fetchval(_LOCAL_DATA_FOLDER):
        with suppress(OSError):
            limits.append(shutil.disk_usage(Path(folder)).free)
    return min(limits, default=None)


async def keep_measuring_size(pool: Pool) -> None:
    """Until cancelled."""
    while True:
        with suppress(*REFUSALS):
            await pool.execute(_SAMPLE)
        await asyncio.sleep(600)
