"""One reading that all tabs share, repeated the more rarely the more it costs."""

import time
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

from episoded.view.api.cache import SingleFlight

T = TypeVar("T")


class PacedReading(Generic[T]):
    """A reading is kept for `least_seconds`, or for `factor` times as long as it took, whichever is longer."""

    def __init__(self, read: Callable[[], Awaitable[T]], least_seconds: float, factor: float) -> None:
        self._read, self._least_seconds, self._factor = read, least_seconds, factor
        self._reads = SingleFlight[T]()
        self._kept: tuple[float, T] | None = None

    async def get(self) -> T:
        if self._kept and time.monotonic() < self._kept[0]:
            return self._kept[1]
        return await self._reads.get(None, self._renew)

    async def _renew(self) -> T:
        began = time.monotonic()
        reading = await self._read()
        now = time.monotonic()
        self._kept = now + max(self._least_seconds, self._factor * (now - began)), reading
        return reading
