"""Reads, locks and saves the projections' checkpoints."""

from collections.abc import AsyncIterator, Collection, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

import asyncpg
from sqlalchemy import func

from episoded.schemas.errors import InputError
from episoded.store.database import Connection, Pool
from episoded.store.projector.pace import FROZEN_SECONDS
from episoded.store.projector.projection import Projection, Projections
from episoded.store.sql.derived import take_new, upsert
from episoded.store.sql.statements import Statement
from episoded.store.tables import LIVE, checkpoints

_WITH_HEAD = "select *, (select coalesce(max(position), 0) from episoded_log.events) as head"
_READ = Statement(f"{_WITH_HEAD} from checkpoints")
_READ_LIVE = Statement(f"{_WITH_HEAD} from {LIVE}.checkpoints")
# Only a rebuild makes a checkpoint valid again, and it starts with a new table.
_SAVE = upsert(
    checkpoints,
    merge=dict.fromkeys(("version", "position", "due_at", "unfinished"), take_new)
    | {"invalid": func.greatest},
)
_INVALIDATE = Statement("update checkpoints set invalid = true where projection = :projection")
MAY_IDLE = "set local idle_in_transaction_session_timeout = '5min'"
"""For a transaction that holds checkpoints. Its work may be slow, so only a process that waits for it ends it."""
# Tables grow far faster than their statistics, so a cached plan or a sequential scan soon costs more than the
# batch. A commit that a crash loses is simply projected again, so it need not wait for the disk.
_LOCK = f"""
{MAY_IDLE};
set local plan_cache_mode = force_custom_plan; set local enable_seqscan = off;
set local random_page_cost = 1.1; set local max_parallel_workers_per_gather = 0;
set local synchronous_commit = off; set local lock_timeout = '1s';
select from checkpoints where projection in ({{names}}) order by projection for update;
set local lock_timeout = 0
"""
_END_FROZEN_HOLDER = """
select pg_terminate_backend(pid) from pg_stat_activity a
where usename = current_user and datname = current_database() and application_name = 'episoded'
  and wait_event_type = 'Client' and state_change < now() - make_interval(secs => $1)
  and exists (select from pg_locks l where l.pid = a.pid and l.mode in ('RowShareLock', 'ExclusiveLock')
                                       and l.relation = 'checkpoints'::regclass)
"""


class Checkpoint(NamedTuple):
    """A row of `checkpoints`."""

    projection: str
    version: int
    position: int = 0
    due_at: datetime | None = None
    unfinished: bool = False
    invalid: bool = False


@dataclass
class Checkpoints:
    """Those of one schema."""

    by_name: dict[str, Checkpoint]
    head: int
    """The position of the newest event in the log."""

    @property
    def position(self) -> int:
        """How far the log projections have got. They move together, and no other projection is ahead of them."""
        return max(each.position for each in self.by_name.values())

    @property
    def due_at(self) -> datetime | None:
        return min(filter(None, (each.due_at for each in self.by_name.values())), default=None)

    def is_behind(self, trailing: Projection) -> bool:
        own = self.by_name.get(trailing.name)
        return own is not None and (own.unfinished or own.position < self.position)

    def are_current(self, projections: Projections) -> bool:
        """False where a rebuild is needed. A projection that this program does not have is ignored."""
        for projection in projections.all:
            own = self.by_name.get(projection.name)
            if own is None or own.invalid or own.version != projection.version:
                return False
        return True

    def refuse_newer(self, projections: Projections) -> None:
        for projection in projections.all:
            if (own := self.by_name.get(projection.name)) and own.version > projection.version:
                raise InputError("a newer episoded has projected this database; upgrade episoded")


async def read_checkpoints(db: Connection) -> Checkpoints:
    """Of the schema that the session works in."""
    return _from_rows(await _READ.rows(db))


async def read_live_checkpoints(db: Connection | Pool) -> Checkpoints:
    return _from_rows(await _READ_LIVE.rows(db))


def _from_rows(records: list[asyncpg.Record]) -> Checkpoints:
    rows = list(map(dict, records))
    head = max(row.pop("head") for row in rows)
    return Checkpoints({row["projection"]: Checkpoint(**row) for row in rows}, head)


async def save_checkpoints(db: Connection, changed: Collection[Checkpoint]) -> None:
    await _SAVE.run(db, batch=changed)


async def call_for_rebuild(db: Connection, projection: str) -> None:
    """For a projection that meets an event which bears on all that came before."""
    await _INVALIDATE.run(db, projection=projection)


@asynccontextmanager
async def locked(
    db: Connection,
    projections: Iterable[Projection],
    one_snapshot: bool = False,
    patience_seconds: float = FROZEN_SECONDS,
) -> AsyncIterator[Checkpoints]:
    """A transaction that holds these projections' checkpoints. It gives all checkpoints, as they are by then."""
    lock = _LOCK.format(names=", ".join(f"'{projection.name}'" for projection in projections))
    while True:
        async with db.transaction(isolation="repeatable_read" if one_snapshot else None):
            try:
                await db.execute(lock)
            except (asyncpg.LockNotAvailableError, asyncpg.SerializationError):
                pass  # The failed transaction ends here, and the next one tries again.
            else:
                yield await read_checkpoints(db)
                return
        await end_frozen_holder(db, patience_seconds)


async def end_frozen_holder(db: Connection, silent_seconds: float = FROZEN_SECONDS) -> None:
    await db.execute(_END_FROZEN_HOLDER, silent_seconds)
