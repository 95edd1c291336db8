"""A source's way into PostgreSQL: its events, its gaps and its row of `source_status`."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from datetime import datetime
from enum import StrEnum
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

import asyncpg
import structlog

from episoded.capture.live.tasks import Backoff, at_most, now
from episoded.store import log
from episoded.store.database import UNAVAILABLE, Connection, Pool
from episoded.store.events import Event, Kind, note, storable

T = TypeVar("T")
P = ParamSpec("P")
Memory = Mapping[str, Any]

REFUSALS = (*UNAVAILABLE, asyncpg.PostgresError)
STATUS_SECONDS = 10
# Longer than this, the connection is taken for dead. Appends are idempotent, so another try is safe.
PATIENCE_SECONDS = 30
_GAP_KEY = "gap "

_RECALL = "select memory from episoded_log.source_status where source = $1"
_REMEMBER = """
insert into episoded_log.source_status as known (source, state, memory) values ($1, 'down', $2)
on conflict (source) do update set memory = known.memory - $3::text[] || (
    select coalesce(jsonb_object_agg(key, greatest(value, known.memory -> key)), '{}') from jsonb_each($2))
"""
_REPORT = """
insert into episoded_log.source_status (source, state, detail, lag, seen_at) values ($1, $2, $3, $4, $5)
on conflict (source) do update set state = $2, detail = $3, lag = $4, seen_at = $5
"""


class State(StrEnum):
    CONNECTED = "connected"
    DOWN = "down"
    STANDBY = "standby"  # never written: the row is the active process's
    STOPPED = "stopped"


class OpenGap(NamedTuple):
    started_at: datetime
    noticed_at: datetime
    reason: str


def open_gaps(memory: Memory) -> list[OpenGap]:
    return [
        OpenGap(
            datetime.fromisoformat(key.removeprefix(_GAP_KEY)), datetime.fromisoformat(value[0]), value[1]
        )
        for key, value in memory.items()
        if key.startswith(_GAP_KEY)
    ]


def as_memory(instant: datetime) -> str:
    """Text that sorts as time does."""
    return instant.isoformat(timespec="microseconds")


class Intake:
    """Every method but `attempt` waits for as long as PostgreSQL is away."""

    def __init__(self, source: str, pool: Pool) -> None:
        self.source, self.pool = source, pool
        self.logger = structlog.get_logger().bind(source=source)
        self.state: State | None = None
        self.lag: int | None = None
        self._detail = ""
        self._told: set[str] = set()
        self._changed = asyncio.Event()
        self._waiting = False

    async def attempt(self, work: Callable[[Connection], Awaitable[T]]) -> T:
        async with asyncio.timeout(PATIENCE_SECONDS), self.pool.acquire() as connection:
            try:
                return await work(connection)
            except BaseException:
                # Handing it back would wait for a server that may never answer.
                drop(connection)
                raise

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
        return await self.persist(log.append, events)

    async def recall(self) -> Memory:
        return await self.persist(lambda connection: connection.fetchval(_RECALL, self.source)) or {}

    async def remember(
        self, memory: Memory, events: Sequence[Event] = (), forget: Sequence[str] = ()
    ) -> None:
        """Commits with the events. Values only grow, in jsonb's order: a stale process undoes nothing."""

        async def write(connection: Connection) -> None:
            if events:
                await connection.execute("begin")
                await log.append(connection, events)
            await connection.execute(_REMEMBER, self.source, dict(memory), forget)
            if events:
                await connection.execute("commit")

        await self.persist(write)

    def gap(self, started_at: datetime, ended_at: datetime | None, reason: str) -> Event:
        return note(self.source, Kind.GAP, now(), started_at=started_at, ended_at=ended_at, reason=reason)

    async def open_gap(self, started_at: datetime, reason: str, memory: Memory | None = None) -> None:
        """It is remembered, so that whichever process catches up can close it."""
        reason = storable(reason)
        entry = {_GAP_KEY + as_memory(started_at): [as_memory(now()), reason]}
        await self.remember({**(memory or {}), **entry}, [self.gap(started_at, None, reason)])

    async def close_gap(self, gap: OpenGap, ended_at: datetime, memory: Memory | None = None) -> None:
        closed = self.gap(gap.started_at, max(ended_at, gap.started_at), gap.reason)
        await self.remember(memory or {}, [closed], [_GAP_KEY + as_memory(gap.started_at)])

    def report(self, state: State, detail: str = "") -> None:
        """Logs a change once, however often it is repeated."""
        if (state, storable(detail)) == (self.state, self._detail):
            return
        if state != self.state:
            self._told.clear()
        if detail not in self._told:
            self._told.add(detail)
            tell = self.logger.warning if state == State.DOWN else self.logger.info
            tell(f"source {state}", detail=detail)
        self.state, self._detail = state, storable(detail)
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
            was, self.state, self._detail = self.state, State.STOPPED, ""
            if was not in (None, State.STANDBY):
                async with at_most(1):
                    await self._write_status()

    async def _write_status(self) -> None:
        async def write(connection: Connection) -> None:
            if self.state not in (None, State.STANDBY):
                await connection.execute(_REPORT, self.source, self.state, self._detail, self.lag, now())

        await self.persist(write)


def drop(connection: Connection) -> None:
    """Closes a pool's connection at once; the pool makes another when it needs one."""
    try:
        connection.terminate()
    except asyncpg.InterfaceError:
        return  # it was lost, and the pool has it back already
