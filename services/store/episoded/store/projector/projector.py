"""Applies the log to the projections. There is no leader: whoever locks the checkpoint does the next batch."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from typing import NamedTuple

import asyncpg
import structlog

from episoded.schemas.errors import InputError
from episoded.store import log
from episoded.store.database import Connection, Pool
from episoded.store.events import Event
from episoded.store.projector.pages import Pages
from episoded.store.projector.projection import Projection, cut_into_batches

logger = structlog.get_logger()
Progress = Callable[[int, int], None]

_CHECKPOINT = """
select position, version, due_at, (select coalesce(max(position), 0) from episoded_log.events)
from episoded_log.checkpoint
"""
# Tables grow far faster than their statistics, so a kept plan or a sequential scan soon costs more than
# the batch. A commit that a crash loses is simply projected again, so it need not wait for the disk.
_LOCK_CHECKPOINT = """
set local plan_cache_mode = force_custom_plan; set local enable_seqscan = off;
set local random_page_cost = 1.1; set local max_parallel_workers_per_gather = 0;
set local synchronous_commit = off; set local lock_timeout = '1s';
select from episoded_log.checkpoint for update;
set local lock_timeout = 0
"""
# The idle-in-transaction timeout misses a process that froze halfway through sending or reading a statement.
_END_FROZEN_HOLDER = """
select pg_terminate_backend(pid) from pg_stat_activity a
where usename = current_user and datname = current_database() and application_name = 'episoded'
  and wait_event_type = 'Client' and state_change < now() - interval '7 s'
  and exists (select from pg_locks l where l.pid = a.pid and l.mode = 'RowShareLock'
                                       and l.relation = 'episoded_log.checkpoint'::regclass)
"""
_STATE_TABLES = (
    "select format('%I.%I', schemaname, tablename) from pg_tables where schemaname = 'episoded_state'"
)


class Checkpoint(NamedTuple):
    position: int
    version: int | None
    due_at: datetime | None
    head: int


async def read_checkpoint(db: Connection | Pool) -> Checkpoint:
    return Checkpoint(*(await db.fetch(_CHECKPOINT))[0])


class Projector:
    def __init__(self, pool: Pool, projections: Sequence[Projection], most: int = log.BATCH_EVENTS) -> None:
        self._pool, self._projections, self._most = pool, projections, most
        self._pages = Pages(pool, projections, most)
        self.version = sum(projection.version for projection in projections)

    async def check_version(self) -> None:
        """To be called before anything is appended. A role that may only read the views is let through."""
        with suppress(asyncpg.InsufficientPrivilegeError):
            self._refuse_newer(await read_checkpoint(self._pool))

    def _refuse_newer(self, checkpoint: Checkpoint) -> None:
        if (checkpoint.version or 0) > self.version:
            raise InputError("a newer episoded has projected this database; upgrade episoded")

    async def step(self) -> Checkpoint:
        """Projects one page of the log, if there is any."""
        seen = await read_checkpoint(self._pool)
        if seen.version != self.version:
            await self.rebuild(only_if_outdated=True)
            return await read_checkpoint(self._pool)
        if seen.position >= seen.head:
            return seen
        events = await self._pages.read(seen.position, seen.head)
        async with self._locked() as (db, locked):
            # A crash of the server may have taken the checkpoint back to before the page that we hold.
            if locked.version != self.version or locked.position < seen.position:
                return locked
            events = [event for event in events if event.position > locked.position]
            if not events:
                return locked
            due_at = await self._apply(db, events, replaying=False)
            return await self._save(db, locked._replace(position=events[-1].position, due_at=due_at))

    async def catch_up(self, progress: Progress = lambda _done, _total: None) -> None:
        """Returns once all that is in the log now is projected, by this process or another."""
        target = await log.head(self._pool)
        while (position := (await self.step()).position) < target:
            progress(position, target)

    async def rebuild(
        self, progress: Progress = lambda _done, _total: None, only_if_outdated: bool = False
    ) -> None:
        """One transaction: readers see the old rows until it commits, and capture goes on."""
        async with self._locked() as (db, locked):
            self._refuse_newer(locked)
            if only_if_outdated and locked.version == self.version:
                return
            if only_if_outdated and locked.version is not None:
                logger.info("rebuilding, because this version projects the log differently")
            tables = [row[0] for row in await db.fetch(_STATE_TABLES)]
            # TRUNCATE would block readers, and show older snapshots an empty table.
            await db.execute(";".join(f"delete from {table}" for table in tables))
            for projection in self._projections:
                await projection.start_over(db)
            position, due_at = 0, None
            pages = Pages(self._pool, self._projections, self._most)
            while events := await pages.read(position, locked.position):
                due_at = await self._apply(db, events, replaying=True)
                position = events[-1].position
                progress(position, locked.position)
            await self._save(db, locked._replace(version=self.version, due_at=due_at))

    async def _apply(self, db: Connection, events: list[Event], replaying: bool) -> datetime | None:
        due: list[datetime | None] = []
        for batch in cut_into_batches(events, replaying):
            due = [await projection.apply(db, batch) for projection in self._projections]
        return min(filter(None, due), default=None)

    @asynccontextmanager
    async def _locked(self) -> AsyncIterator[tuple[Connection, Checkpoint]]:
        async with self._pool.acquire() as db:
            while True:
                try:
                    async with db.transaction():
                        await db.execute(_LOCK_CHECKPOINT)
                        yield db, await read_checkpoint(db)
                        return
                except asyncpg.LockNotAvailableError:
                    await db.execute(_END_FROZEN_HOLDER)

    @staticmethod
    async def _save(db: Connection, checkpoint: Checkpoint) -> Checkpoint:
        await db.execute(
            "with saved as (update episoded_log.checkpoint set position = $1, version = $2, due_at = $3) "
            "select pg_notify('episoded_projected', $1::bigint::text)",
            *checkpoint[:3],
        )
        return checkpoint
