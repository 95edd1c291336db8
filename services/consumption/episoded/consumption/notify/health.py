"""Tells the routes that ask for it when episoded itself is unhealthy.

These notices bypass the outbox, because the projector or the database may be what has failed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

import structlog

from episoded.capture.live.intake import REFUSALS, Intake
from episoded.capture.live.lease import Lease
from episoded.capture.live.tasks import race
from episoded.consumption.notify.destinations import Destination, destinations
from episoded.consumption.notify.routes import Route
from episoded.store.database import Pool

logger = structlog.get_logger()
Problems = Mapping[str, str]
"""Each unhealthy item with its state, such as "projector: stalled", and the detail."""
_POLL_SECONDS = 5.0
_TIMEOUT_SECONDS = 10
# A restart or a reconnection is over sooner, and is not worth a notice.
_READINGS_TO_AGREE = 3
_LONGEST_DETAIL = 200


class HealthNotifier:
    """One daemon at a time sends. While the database is away they cannot agree on one, so each does."""

    def __init__(
        self,
        pool: Pool,
        routes: Sequence[Route],
        read_problems: Callable[[], Awaitable[Problems]],
        poll_seconds: float = _POLL_SECONDS,
    ) -> None:
        self._destinations = [
            each for each in destinations(routes) if any(route.health for route in each.routes)
        ]
        self._read_problems, self._poll_seconds = read_problems, poll_seconds
        self._lease = Lease(Intake("health notices", pool))
        self._lasting: Problems = {}

    async def run(self) -> None:
        """Until cancelled."""
        while True:
            try:
                if await self._lease.acquire() is not False:
                    self._lasting = {}
                    await race(self._lease.keep(), self._watch(), *map(self._tell, self._destinations))
            finally:
                self._lease.release()
            await asyncio.sleep(self._poll_seconds)

    async def _watch(self) -> None:
        """An item counts as a problem, or as none, once several readings in a row agree."""
        readings: list[Problems] = []
        while True:
            readings = [*readings, await self._read()][-_READINGS_TO_AGREE:]
            if len(readings) == _READINGS_TO_AGREE:
                still = {
                    item: text
                    for item, text in self._lasting.items()
                    if any(item in each for each in readings)
                }
                new = {
                    item: text
                    for item, text in readings[-1].items()
                    if all(item in each for each in readings)
                }
                # Problems that only change their name are no recovery.
                self._lasting = still | new or (self._lasting if any(readings) else {})
            await asyncio.sleep(self._poll_seconds)

    async def _read(self) -> Problems:
        # A task of its own, because cancelling a query here would wait for a frozen server to confirm it.
        reading = asyncio.ensure_future(self._read_problems())
        await asyncio.wait([reading], timeout=_TIMEOUT_SECONDS)
        if reading.cancel() or isinstance(reading.exception(), REFUSALS):
            return {"database: no answer": "it is away, or a lock holds up our queries"}
        return reading.result()

    async def _tell(self, destination: Destination) -> None:
        """Sends each new problem, and the end of the last. A send that fails is made again with what holds then."""
        told: set[str] = set()
        has_failed = False
        while True:
            problems = self._lasting
            if problems.keys() - told or (told and not problems):
                failure = await destination.send(*_compose(problems, destination))
                if not failure:
                    told = set(problems)
                elif not has_failed:
                    logger.warning(
                        "cannot send a health notice; retrying", route=destination.name, cause=failure
                    )
                has_failed = bool(failure)
            else:
                told &= problems.keys()
            await asyncio.sleep(self._poll_seconds)


def _compose(problems: Problems, destination: Destination) -> tuple[str, str, str]:
    if not problems:
        return "episoded is healthy again", "`episoded status` finds nothing wrong.", "success"
    lines = [destination.quote(f"{item}; {detail[:_LONGEST_DETAIL]}") for item, detail in problems.items()]
    return "episoded is unhealthy", "\n".join([*lines, "Alerts may be late or missing."]), "failure"
