"""Everything that a live source writes to PostgreSQL: its events, its gaps and its row of `source_status`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import asyncpg
import structlog

from episoded.capture.live.rewinds import CommitMarks
from episoded.capture.live.tasks import Backoff, at_most, now
from episoded.capture.registry.supply import SchemaSupply
from episoded.capture.tables import source_status
from episoded.store import log
from episoded.store.database import UNAVAILABLE, Connection, Pool
from episoded.store.events import Event, Kind, note, storable
from episoded.store.sql.derived import upsert

T = TypeVar("T")
P = ParamSpec("P")
SourceState = Mapping[str, Any]
"""What a source keeps between runs and shares with other processes: offsets, open gaps and times."""

# The errors with which PostgreSQL is unavailable or refuses a statement.
REFUSALS = (*UNAVAILABLE, asyncpg.PostgresError)
STATUS_SECONDS = 10
# After this long with no answer, a connection counts as dead. Appends are idempotent, so a retry is safe.
ATTEMPT_SECONDS = 30
_GAP_KEY = "gap "
_REWOUND = "the database lost its latest commits, in a failover or a restore"

_LOAD_STATE = "select source_state from episoded_log.source_status where source = $1"
_SAVE_STATE = """
insert into episoded_log.source_status as known (source, state, source_state) values ($1, 'down', $2)
on conflict (source) do update set source_state = known.source_state - $3::text[] || (
    select coalesce(jsonb_object_agg(key, greatest(value, known.source_state -> key)), '{}') from jsonb_each($2))
"""


class _Status(NamedTuple):
    source: str
    state: str
    detail: str
    incomplete: bool
    lag: int | None
    seen_at: datetime


_SAVE_STATUS = upsert(source_status, _Status._fields)


class State(StrEnum):
    CONNECTED = "connected"
    DOWN = "down"
    STANDBY = "standby"  # never stored, because the row belongs to the active process
    STOPPED = "stopped"


class OpenGap(NamedTuple):
    started_at: datetime
    noticed_at: datetime
    reason: str


def open_gaps(source_state: SourceState) -> list[OpenGap]:
    gaps = []
    for key, value in source_state.items():
        if key.startswith(_GAP_KEY):
            started_at, (noticed_at, reason) = key.removeprefix(_GAP_KEY), value
            gaps.append(
                OpenGap(datetime.fromisoformat(started_at), datetime.fromisoformat(noticed_at), reason)
            )
    return gaps


def sortable_time(instant: datetime) -> str:
    """A time as text for the source state, where a later time must compare greater."""
    return instant.isoformat(timespec="microseconds")


class Intake:
    """One source's access to PostgreSQL. Every query but that of `attempt` is retried until it succeeds.

    No query reaches a database that has lost this source's commits before that is dealt with. A source that
    `rereads` must watch `rewinds`, and read again from its stored state. For any other, a gap is appended.
    """

    def __init__(
        self, source: str, pool: Pool, rereads: bool = False, schemas: SchemaSupply | None = None
    ) -> None:
        self._schemas = schemas
        self.source, self.pool = source, pool
        self.logger = structlog.get_logger().bind(source=source)
        self.state: State | None = None
        self.lag: int | None = None
        self._detail, self._incomplete = "", False
        self._logged_details: set[str] = set()
        self._changed = asyncio.Event()
        self._waiting = False
        self.rewinds = 0
        self._rereads, self._marks, self._rewind_lock = rereads, CommitMarks(), asyncio.Lock()

    async def attempt(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        async with asyncio.timeout(ATTEMPT_SECONDS), self.pool.acquire() as connection:
            try:
                if self._marks.is_new_server(connection):
                    await self._check_for_rewind(connection)
                return await work(connection)
            except BaseException:
                # Releasing the connection to the pool would wait for a server that may never answer.
                discard_connection(connection)
                raise

    async def _check_for_rewind(self, connection: Connection) -> None:
        async with self._rewind_lock:
            rewind = await self._marks.find_rewind(connection)
            since = rewind.lost_since if rewind and not self._rereads else None
            if since:
                stored = await connection.fetchval(_LOAD_STATE, self.source) or {}
                if through := stored.get("through"):
                    since = min(since, datetime.fromisoformat(through))
                await log.append(connection, [self.gap(since, max(since, now()), _REWOUND)])
            self._marks.accept_server(connection, rewind)
            if rewind:
                self.rewinds += 1
            if since or (rewind and self._rereads):
                self.logger.warning(_REWOUND, outcome="a gap" if since else "reading again")
            if since:
                await self._marks.add(connection, since)

    async def persist(
        self, work: Callable[Concatenate[Connection, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Calls `work` with a connection and the arguments, again and again until PostgreSQL accepts it."""
        backoff = Backoff()
        while True:
            try:
                result = await self.attempt(lambda connection: work(connection, *args, **kwargs))
            except REFUSALS as error:
                if not self._waiting:
                    self.logger.warning("waiting for PostgreSQL", cause=str(error) or "no answer")
                self._waiting = True
                await backoff.pause()
            else:
                if self._waiting:
                    self.logger.info("PostgreSQL is back")
                self._waiting = False
                return result

    async def append(self, events: Sequence[Event]) -> int:
        return await self.persist(self.append_on, events)

    async def append_on(self, connection: Connection, events: Sequence[Event]) -> int:
        """The work of `append`, for `attempt`."""
        if self._schemas:
            await self._schemas.supply_for(connection, events)
        new = await log.append(connection, events)
        await self._marks.add(connection, events[0].received_at if events else None)
        return new

    async def load_state(self) -> SourceState:
        return await self.persist(lambda connection: connection.fetchval(_LOAD_STATE, self.source)) or {}

    async def save_state(
        self,
        source_state: SourceState,
        events: Sequence[Event] = (),
        remove: Sequence[str] = (),
        rewinds: int | None = None,
    ) -> None:
        """Merges keys into the source state and removes others, in one transaction with the events.

        Of two values for a key, the greater in jsonb's order is kept, so a stale process undoes nothing.
        With `rewinds`, nothing is written if there has been another since: the state would claim lost events.
        """

        async def write(connection: Connection) -> None:
            if rewinds not in (None, self.rewinds):
                return
            if events:
                await connection.execute("begin")
                await log.append(connection, events)
            await connection.execute(_SAVE_STATE, self.source, dict(source_state), remove)
            if events:
                await connection.execute("commit")
            await self._marks.add(connection, events[0].received_at if events else None)

        await self.persist(write)

    def gap(self, started_at: datetime, ended_at: datetime | None, reason: str) -> Event:
        return note(self.source, Kind.GAP, now(), started_at=started_at, ended_at=ended_at, reason=reason)

    async def open_gap(
        self,
        started_at: datetime,
        reason: str,
        source_state: SourceState | None = None,
        rewinds: int | None = None,
    ) -> None:
        """The gap is also saved in the source state, so that whichever process catches up can close it."""
        reason = storable(reason)
        entry = {_GAP_KEY + sortable_time(started_at): [sortable_time(now()), reason]}
        await self.save_state(
            {**(source_state or {}), **entry}, [self.gap(started_at, None, reason)], rewinds=rewinds
        )

    async def close_gap(
        self, gap: OpenGap, ended_at: datetime, source_state: SourceState | None = None
    ) -> None:
        closed = self.gap(gap.started_at, max(ended_at, gap.started_at), gap.reason)
        await self.save_state(source_state or {}, [closed], [_GAP_KEY + sortable_time(gap.started_at)])

    def report(self, state: State, detail: str = "", incomplete: bool = False) -> None:
        """Sets the status that `keep_status` stores. Each detail is logged once until the state changes."""
        if (state, storable(detail), incomplete) == (self.state, self._detail, self._incomplete):
            return
        if state != self.state:
            self._logged_details.clear()
        if detail not in self._logged_details:
            self._logged_details.add(detail)
            write_log = self.logger.warning if state == State.DOWN else self.logger.info
            write_log(f"source {state}", detail=detail)
        self.state, self._detail, self._incomplete = state, storable(detail), incomplete
        self._changed.set()

    async def keep_status(self) -> None:
        """Writes the row on a change and every few seconds, and `stopped` when it is cancelled."""
        try:
            while True:
                async with at_most(STATUS_SECONDS):
                    await self._changed.wait()
                self._changed.clear()
                await self._write_status()
        finally:
            was, self.state, self._detail, self._incomplete = self.state, State.STOPPED, "", False
            if was not in (None, State.STANDBY):
                async with at_most(1):
                    await self._write_status()

    async def _write_status(self) -> None:
        async def write(connection: Connection) -> None:
            if self.state not in (None, State.STANDBY):
                status = _Status(self.source, self.state, self._detail, self._incomplete, self.lag, now())
                await _SAVE_STATUS.run(connection, batch=[status])

        await self.persist(write)


def discard_connection(connection: Connection) -> None:
    """Closes a pool's connection at once; the pool makes another when it needs one."""
    try:
        connection.terminate()
    except asyncpg.InterfaceError:
        return  # the connection was lost, and the pool has already taken it back
