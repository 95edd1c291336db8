"""Gathers the next batch of events while the last one commits."""

import asyncio
from collections.abc import Callable, Sequence

from episoded.capture.live.intake import Intake
from episoded.store.events import Event
from episoded.store.log import BATCH_BYTES, BATCH_EVENTS

# The pause after a small batch. Without it, light traffic would cost one commit for each message.
LINGER_SECONDS = 0.01
_SMALL_BATCH = 200


class Batches:
    """Holds the batch that is committing and the next one. When the next one is full, readers wait."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._events: list[Event] = []
        self._callbacks: list[Callable[[], object]] = []
        self._bytes = 0
        self._filled, self._room = asyncio.Event(), asyncio.Event()
        self._room.set()

    def add(self, events: Sequence[Event], committed: Callable[[], object]) -> None:
        """`committed` is called once these events, and all that were added before them, are durable."""
        self._events += events
        self._callbacks.append(committed)
        self._bytes += sum(len(event.body or b"") + len(event.headers or "") for event in events)
        self._filled.set()
        if len(self._events) >= BATCH_EVENTS or self._bytes >= BATCH_BYTES:
            self._room.clear()

    async def wait_for_room(self) -> None:
        await self._room.wait()

    async def flush(self) -> None:
        flushed = asyncio.Event()
        self.add((), flushed.set)
        await flushed.wait()

    async def run(self) -> None:
        while True:
            await self._filled.wait()
            events, callbacks = self._events, self._callbacks
            self._events, self._callbacks, self._bytes = [], [], 0
            self._filled.clear()
            self._room.set()
            if events:
                await self._intake.append(events)
            for committed in callbacks:
                committed()
            if events and max(len(events), len(self._events)) < _SMALL_BATCH and self._room.is_set():
                await asyncio.sleep(LINGER_SECONDS)
