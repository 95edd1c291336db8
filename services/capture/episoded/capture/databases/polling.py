"""The base of the live sources that poll a database. They keep trying through any outage."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from episoded.capture.databases.redaction import redact
from episoded.capture.databases.remote import Remote, Table, Unreachable
from episoded.capture.databases.watch_list import WatchList
from episoded.capture.databases.writer import RowWriter
from episoded.capture.live.intake import Intake, State, sortable_time
from episoded.capture.live.lease import while_leased
from episoded.capture.live.tasks import now, race
from episoded.store.database import Pool

LOOK_BACK = timedelta(hours=1)
LINGER_SECONDS = 1800
_SLOWEST_SECONDS = 30
_MANY_ROWS = 100
_INSPECT_SECONDS = 10
_POLLED_AT = "polled at"


@dataclass
class PollSchedule:
    """The longer something has been quiet, the less often it is read."""

    changed_at: float = field(default_factory=time.monotonic)
    _due_at: float = 0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due_at

    @property
    def quiet_seconds(self) -> float:
        return time.monotonic() - self.changed_at

    def record_read(self, changed: int, cost: float) -> None:
        """`cost` is the seconds that the read took. If it found few changes, wait at least three times that long."""
        if changed:
            self.changed_at = time.monotonic()
        rest = 3 * cost if changed < _MANY_ROWS else 0
        self._due_at = time.monotonic() + max(min(self.quiet_seconds / 10, _SLOWEST_SECONDS), rest)


class PollingSource(ABC):
    name: str
    tables: Sequence[Table]

    def __init__(
        self,
        url: str,
        pool: Pool,
        watch_list: WatchList,
        poll_seconds: float = 2,
        timeout_seconds: float = 15,
    ) -> None:
        self.remote = Remote(self.name, url, self.tables, timeout_seconds)
        self.intake = Intake(self.name, pool, rereads=True)
        self.watch_list = watch_list
        self.writer = self._new_writer()
        self.errors: list[str] = []
        self.since = now() - LOOK_BACK
        """What happened after this may not have been read yet."""
        self._poll_seconds = poll_seconds
        self._polled_at: datetime | None = None
        self._inspected_at: float | None = None
        self.rewinds = 0
        """How many of the database's rewinds this source has read again after."""

    @property
    def ready(self) -> bool:
        return self.intake.state in (State.CONNECTED, State.STANDBY)

    async def caught_up(self) -> datetime | None:
        return self._polled_at

    async def check(self) -> list[tuple[bool, str]]:
        try:
            await self.remote.inspect_schema()
        except Unreachable as error:
            return [(False, str(error))]
        finally:
            self.remote.close()
        failures = [
            (False, f"{self.remote.address} has {problem}; the rest is read")
            for problem in self.remote.missing
        ]
        return failures or [(True, f"can read the tables of {self.remote.address}")]

    async def run(self, stop: asyncio.Event) -> None:
        try:
            await race(stop.wait(), while_leased(self.intake, self._keep_polling), self.intake.keep_status())
        finally:
            self.remote.close()

    async def poll(self, everything: bool = False) -> None:
        """Polls once. With `everything`, also reads what is not due yet. An outage is reported, not raised."""
        began = now()
        try:
            if self.rewinds != self.intake.rewinds:
                self.rewinds, self._polled_at = self.intake.rewinds, None
                self.forget_rows()
                await self._resume()
            stale = self._inspected_at is None or time.monotonic() - self._inspected_at > _INSPECT_SECONDS
            if stale or self.errors or everything:
                await self._inspect_schema()
            await self.read(everything)
        except Exception as error:
            # A column of a type that we never expected must not stop the other sources.
            unexpected = f"unexpected error while reading {self.remote.address}: {redact(repr(error))[:300]}"
            reason, self._inspected_at = str(error) if isinstance(error, Unreachable) else unexpected, None
            if self.intake.state != State.DOWN:
                await self.on_outage(self._polled_at or began, reason)
            self.intake.report(State.DOWN, reason)
            return
        if self.intake.state != State.CONNECTED:
            await self.on_recovery()
        self._polled_at, self.since = began, began - LOOK_BACK
        unreadable = dict.fromkeys(self.remote.missing + self.errors)
        self.intake.report(State.CONNECTED, "; ".join(unreadable), incomplete=bool(unreadable))

    async def last_polled_at(self) -> datetime | None:
        """When any process that shares this store last polled successfully."""
        saved = (await self.intake.load_state()).get(_POLLED_AT)
        return datetime.fromisoformat(saved) if saved else None

    def _new_writer(self) -> RowWriter:
        async def projected(identities: list[bytes]) -> dict[bytes, bytes]:
            return await self.intake.persist(self.watch_list.row_digests, identities)

        return RowWriter(self.name, projected, self.intake.append)

    @abstractmethod
    async def read(self, everything: bool) -> None:
        """Appends what has changed. Raises Unreachable, and lists errors that affect only a part in `errors`."""

    @abstractmethod
    def forget_rows(self) -> None:
        """Drops what is remembered of earlier reads, because the log may have lost those rows."""

    async def on_outage(self, since: datetime, reason: str) -> None:  # noqa: B027
        """Called when polls start to fail. A source on which verdicts depend opens a gap here."""

    async def on_recovery(self) -> None:  # noqa: B027
        """Called after the first successful poll since the start or an outage."""

    async def _inspect_schema(self) -> None:
        await self.remote.inspect_schema()
        self._inspected_at = time.monotonic()
        if self._polled_at:
            await self.intake.save_state({_POLLED_AT: sortable_time(self._polled_at)}, rewinds=self.rewinds)

    async def _resume(self) -> None:
        """Goes on from what is stored, and not from what this process remembers."""
        self.writer = self._new_writer()
        if polled_at := await self.last_polled_at():
            self.since = polled_at - LOOK_BACK

    async def _keep_polling(self) -> None:
        await self._resume()  # another process may have written since this one last had the lease
        while True:
            await self.poll()
            await asyncio.sleep(self._poll_seconds)
