"""Reads from the projections what the database sources and `episoded backfill` need to know."""

from collections.abc import Sequence
from datetime import datetime

from episoded.capture.databases.panda.tasks import Run
from episoded.capture.databases.watch_list import (
    BackfillRun,
    BackfillTask,
    BrokerGap,
    CopyCheck,
    MonitorTargets,
)
from episoded.capture.profiles import ALL_HISTORY, LIVE
from episoded.episodes.decoding.panda_rows import LinkMethod
from episoded.store.database import Connection, Pool

_ROW_DIGESTS = "select key, digest from external_rows where key = any($1::bytea[])"
_UNDER_WAY = "select execution_id from episodes where live and due_at is not null"
_WAITING = """
select episode_id, deadline from obligations where waiting_for = 'monitor'
union all select episode_id, deadline from missing_ranges where waiting_for = 'monitor'
"""
_MONITOR_TARGETS = f"""
select array({_UNDER_WAY}
             union select execution_id from ({_WAITING}) w join episodes using (episode_id)) as executions,
       (select max(deadline) from ({_WAITING}) w where deadline <= $1) as passed_deadline,
       array(select agent from agent_sessions where witness = 'monitor' and exited_at is null
             order by last_seen_at desc limit 500) as running_agents
"""
_EARLIEST_AWAITED_DEADLINE = f"select min(deadline) from ({_WAITING}) w"
_STALE_EXECUTIONS = """
select execution_id from episodes where status = 'stale' and not archived order by last_at desc limit 100
"""
_UNHEALED_GAPS = """
select source, started_at, ended_at, reason from bus_gaps
where not healed and ended_at <= $1 order by ended_at desc limit 100
"""
# The monitor's listener has outages too. A file that was made during the gap, and is in no message, shows one.
# Slices do not count, because their messages are on a topic that the monitor does not subscribe to.
_CHECK_COPY = """
select (select max(position) >= $3 from checkpoints) as projected, not exists (
    select x.episode_id, f.name
    from episodes e join executions x using (episode_id) join file_rows f using (execution_key)
    where e.last_at >= $1 and e.first_at <= $2 and f.created_at between $1 and $2 and f.kind <> 'slice'
    except
    select episode_id, m.file_name from episodes e join messages m using (episode_id)
    where e.last_at >= $1 and e.first_at <= $2) as complete
"""

_RECENT_EPISODES = "select * from episodes where live and (due_at is not null or last_received_at >= $1)"
_RECENT_RUNS = f"""
select m.run_id, min(e.first_at) as first_at, max(e.last_at) as last_at
from ({_RECENT_EPISODES}) e join execution_mentions m using (execution_id)
where m.run_id <> '' and e.first_at is not null
group by m.run_id, e.episode_id order by run_id, first_at
"""
# A task that a stopped run left open may never end, so polling stops after a week with no news of it.
_RECENT_TASKS = f"""
select task_id from ({_RECENT_EPISODES}) e join tasks using (episode_id)
union select task_id from tasks join external_periods on (owner_kind, owner_id) = ('task', task_id)
where open and last_received_at >= $1::timestamptz - interval '7 days'
order by task_id
"""

_SELECTED_EPISODES = """
select * from episodes
where ($1::text[] is null or execution_id = any($1)) and ($2::timestamptz is null or first_at >= $2)
  and first_at is not null
"""
_RUNS_TO_BACKFILL = f"""
select m.run_id, min(e.first_at) as first_at, max(e.last_at) as last_at, e.execution_id
from ({_SELECTED_EPISODES}) e join execution_mentions m using (execution_id)
where m.run_id <> ''
group by m.run_id, e.episode_id, e.execution_id order by first_at
"""
_TASKS_TO_BACKFILL = f"""
select task_id, execution_id from ({_SELECTED_EPISODES}) e join tasks using (episode_id)
where link_method <> {LinkMethod.CAMPAIGN.value}
"""
# The log is asked, because a running daemon's profile may not be projected yet, and must not be replaced.
_HAS_LIVE_PROFILE = f"""
select exists (select from episoded_log.events where kind = 'profile' and source in ('{LIVE}', '{ALL_HISTORY}'))
"""
_EXECUTION_NAMED = """
select execution_id from episodes where $1 in (episode_id, run_id) order by first_at desc limit 1
"""
_UNKNOWN_NAMES = """
select unnest($1::text[]) as name except select execution_id from episodes except select episode_id from episodes
"""


class ProjectedWatchList:
    """Implements `WatchList`, whose docstrings state what each method returns."""

    async def row_digests(self, db: Connection | Pool, identities: Sequence[bytes]) -> dict[bytes, bytes]:
        return {row["key"]: row["digest"] for row in await db.fetch(_ROW_DIGESTS, identities)}

    async def monitor_targets(self, db: Connection | Pool, at: datetime) -> MonitorTargets:
        [row] = await db.fetch(_MONITOR_TARGETS, at)
        return MonitorTargets(**row)

    async def earliest_awaited_deadline(self, db: Connection | Pool) -> datetime | None:
        deadline: datetime | None = await db.fetchval(_EARLIEST_AWAITED_DEADLINE)
        return deadline

    async def stale_executions(self, db: Connection | Pool) -> set[str]:
        return {row["execution_id"] for row in await db.fetch(_STALE_EXECUTIONS)}

    async def unhealed_gaps(self, db: Connection | Pool, ended_by: datetime) -> list[BrokerGap]:
        return [BrokerGap(**row) for row in await db.fetch(_UNHEALED_GAPS, ended_by)]

    async def check_copy(self, db: Connection | Pool, gap: BrokerGap, position: int) -> CopyCheck:
        [row] = await db.fetch(_CHECK_COPY, gap.started_at, gap.ended_at, position)
        return CopyCheck(**row)

    async def recent_runs(self, db: Connection | Pool, since: datetime) -> list[Run]:
        return [Run(**row) for row in await db.fetch(_RECENT_RUNS, since)]

    async def recent_tasks(self, db: Connection | Pool, since: datetime) -> list[str]:
        return [row["task_id"] for row in await db.fetch(_RECENT_TASKS, since)]

    async def executions_under_way(self, db: Connection | Pool) -> set[str]:
        return {row["execution_id"] for row in await db.fetch(_UNDER_WAY)}

    async def runs_to_backfill(
        self, db: Connection | Pool, only: list[str] | None, since: datetime | None
    ) -> list[BackfillRun]:
        return [
            BackfillRun(Run(row["run_id"], row["first_at"], row["last_at"]), row["execution_id"])
            for row in await db.fetch(_RUNS_TO_BACKFILL, only, since)
        ]

    async def tasks_to_backfill(
        self, db: Connection | Pool, only: list[str] | None, since: datetime | None
    ) -> list[BackfillTask]:
        return [BackfillTask(**row) for row in await db.fetch(_TASKS_TO_BACKFILL, only, since)]

    async def has_live_profile(self, db: Connection | Pool) -> bool:
        return bool(await db.fetchval(_HAS_LIVE_PROFILE))


async def execution_named(db: Connection | Pool, name: str) -> str:
    """The execution id for an episode id or a run number. Any other name is returned as it is."""
    return await db.fetchval(_EXECUTION_NAMED, name) or name


async def unknown_names(db: Connection | Pool, names: list[str] | None) -> list[str]:
    """The names that are neither an execution id nor an episode id."""
    return [row["name"] for row in await db.fetch(_UNKNOWN_NAMES, names)]
