"""A live source that polls a database, through any outage."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import asyncpg

from episoded.capture.databases.redaction import redact
from episoded.capture.databases.remote import Remote, Table, Unreachable
from episoded.capture.databases.writer import Writer
from episoded.capture.live.intake import Intake, State, as_memory
from episoded.capture.live.lease import Turn
from episoded.capture.live.tasks import now, race
from episoded.store.database import Pool

LOOK_BACK = timedelta(hours=1)
LINGER_SECONDS = 1800
_SLOWEST_SECONDS = 30
_MANY_ROWS = 100
_SURVEY_SECONDS = 10
_POLLED_AT = "polled at"


@dataclass
class Pace:
    """The longer something has been quiet, the less often it is read."""

    changed_at: float = field(default_factory=time.monotonic)
    _due_at: float = 0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due_at

    @property
    def quiet_seconds(self) -> float:
        return time.monotonic() - self.changed_at

    def note(self, changed: int, cost: float) -> None:
        """`cost` is how long the read took. Unless it went on new rows, the database gets thrice that to rest."""
        if changed:
            self.changed_at = time.monotonic()
        rest = 3 * cost if changed < _MANY_ROWS else 0
        self._due_at = time.monotonic() + max(min(self.quiet_seconds / 10, _SLOWEST_SECONDS), rest)


class PollingSource(ABC):
    name: str
    tables: Sequence[Table]

    def __init__(self, url: str, pool: Pool, poll_seconds: float = 2, timeout_seconds: float = 15) -> None:
        self.remote = Remote(self.name, url, self.tables, timeout_seconds)
        self.intake = Intake(self.name, pool)
        self.writer = Writer(self.name, self.ask, self.intake.append)
        self.troubles: list[str] = []
        self.since = now() - LOOK_BACK
        """What happened after this may not have been read yet."""
        self._poll_seconds = poll_seconds
        self._polled_at: datetime | None = None
        self._surveyed_at: float | None = None

    @property
    def ready(self) -> bool:
        return self.intake.state in (State.CONNECTED, State.STANDBY)

    async def caught_up(self) -> datetime | None:
        return self._polled_at

    async def check(self) -> list[tuple[bool, str]]:
        try:
            await self.remote.survey()
        except Unreachable as error:
            return [(False, str(error))]
        finally:
            self.remote.close()
        lacking = [
            (False, f"{self.remote.address} has {lack}; the rest is read") for lack in self.remote.lacks
        ]
        return lacking or [(True, f"can read the tables of {self.remote.address}")]

    async def run(self, stop: asyncio.Event) -> None:
        turn = Turn(self.intake)
        try:
            await race(stop.wait(), self._take_turns(turn), self.intake.keep_status())
        finally:
            turn.give_up()
            self.remote.close()

    async def poll(self, everything: bool = False) -> None:
        """One round. With `everything`, also of what is not due. An outage is reported, not raised."""
        began = now()
        try:
            stale = self._surveyed_at is None or time.monotonic() - self._surveyed_at > _SURVEY_SECONDS
            if stale or self.troubles or everything:
                await self._survey()
            await self.read(everything)
        except Exception as error:
            # A column of a type that we never expected must not stop the other sources.
            unforeseen = f"cannot make sense of {self.remote.address}: {redact(repr(error))[:300]}"
            reason, self._surveyed_at = str(error) if isinstance(error, Unreachable) else unforeseen, None
            if self.intake.state != State.DOWN:
                await self.went_blind(self._polled_at or began, reason)
            self.intake.report(State.DOWN, reason)
            return
        if self.intake.state != State.CONNECTED:
            await self.can_see_again()
        self._polled_at, self.since = began, began - LOOK_BACK
        self.intake.report(State.CONNECTED, "; ".join(dict.fromkeys(self.remote.lacks + self.troubles)))

    async def last_polled_at(self) -> datetime | None:
        """By any process of this store."""
        remembered = (await self.intake.recall()).get(_POLLED_AT)
        return datetime.fromisoformat(remembered) if remembered else None

    async def ask(self, query: str, *arguments: object) -> list[asyncpg.Record]:
        return await self.intake.persist(lambda db: db.fetch(query, *arguments))

    @abstractmethod
    async def read(self, everything: bool) -> None:
        """Raises Unreachable, and leaves lesser faults in `troubles`."""

    async def went_blind(self, since: datetime, reason: str) -> None:  # noqa: B027
        """For a source on which verdicts depend."""

    async def can_see_again(self) -> None:  # noqa: B027
        """Called once all that was missed has been read."""

    async def _survey(self) -> None:
        await self.remote.survey()
        self._surveyed_at = time.monotonic()
        if self._polled_at:
            await self.intake.remember({_POLLED_AT: as_memory(self._polled_at)})

    async def _take_turns(self, turn: Turn) -> None:
        while True:
            if held := await turn.take():
                await race(turn.keep(), self._keep_polling())
            elif held is False:
                self.intake.report(State.STANDBY)
            await asyncio.sleep(1)

    async def _keep_polling(self) -> None:
        # Another process may have written since this one last had the turn.
        self.writer = Writer(self.name, self.ask, self.intake.append)
        if polled_at := await self.last_polled_at():
            self.since = polled_at - LOOK_BACK
        while True:
            await self.poll()
            await asyncio.sleep(self._poll_seconds)
