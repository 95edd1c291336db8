"""The one loop that keeps a source connected."""

import itertools
from collections.abc import Awaitable, Callable, Sequence
from typing import NoReturn

from episoded.capture.live.intake import Intake, State
from episoded.capture.live.tasks import Backoff
from episoded.schemas.errors import InputError

Attempt = Callable[[], Awaitable[object]]
"""Connects to one address, and records until that fails.

It raises ConnectionError for an outage and InputError for a setting that cannot work, both worded for `status`.
"""


class Reconnector:
    def __init__(self, intake: Intake, on_outage: Callable[[str], Awaitable[None]] | None = None) -> None:
        self._intake, self._on_outage = intake, on_outage
        self._backoff = Backoff()
        self._is_connected = False
        self.has_worked = False

    def connected(self, detail: str, incomplete: bool = False) -> None:
        """An attempt calls this once it is recording."""
        self.has_worked = self._is_connected = True
        self._intake.report(State.CONNECTED, detail, incomplete)

    def is_stable(self) -> None:
        """An attempt calls this once its connection has done some work. The next pause is then short again."""
        self._backoff.reset()

    async def run(self, attempts: Sequence[Attempt]) -> NoReturn:
        """Makes the attempts in turn, until cancelled."""
        failures: dict[int, str] = {}
        for number, attempt in itertools.cycle(enumerate(attempts)):
            self._is_connected = False
            reason = await self._until_failure(attempt)
            failures = ({} if self._is_connected else failures) | {number: reason}
            # At the start, it is no outage that the first hosts of a failover group are backups.
            if self._is_connected or len(failures) == len(attempts):
                reasons = "; ".join(dict.fromkeys(failures.values()))
                self._intake.report(State.DOWN, reasons)
                if self._on_outage:
                    await self._on_outage(reasons)
                await self._backoff.pause()
        raise ValueError("there is nothing to connect to")

    async def _until_failure(self, attempt: Attempt) -> str:
        try:
            await attempt()
        except (ConnectionError, InputError) as error:
            # Only settings that have never worked stop the daemon. Otherwise the other sources must keep running.
            if isinstance(error, InputError) and not self.has_worked:
                raise
            return str(error)
        return "the connection was closed"
