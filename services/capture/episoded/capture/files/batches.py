"""Cuts a stream of events into batches of the size that the log takes in one append."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager
from itertools import islice

from episoded.store import log
from episoded.store.events import Event

# Few, so that reading fills even the projector's shortest waits for PostgreSQL, and does not prolong them.
_EVENTS_BETWEEN_PAUSES = 6


def in_batches(events: Iterable[Event]) -> Iterator[list[Event]]:
    rest = iter(events)
    while batch := list(_one_batch(rest)):
        yield batch


@asynccontextmanager
async def reading_ahead(events: Iterable[Event]) -> AsyncIterator[AsyncIterator[list[Event]]]:
    """The same batches, for events that take time to read. While the caller appends one, the next is read.

    An error in reading is raised only when the caller asks for the batch that it lies in.
    """
    rest = iter(events)
    reading = asyncio.create_task(_read_with_pauses(rest))

    async def batches() -> AsyncIterator[list[Event]]:
        nonlocal reading
        while batch := await reading:
            reading = asyncio.create_task(_read_with_pauses(rest))
            yield batch

    try:
        yield batches()
    finally:
        reading.cancel()
        await asyncio.gather(reading, return_exceptions=True)


async def _read_with_pauses(events: Iterator[Event]) -> list[Event]:
    batch: list[Event] = []
    rest = _one_batch(events)
    while few := list(islice(rest, _EVENTS_BETWEEN_PAUSES)):
        batch += few
        await asyncio.sleep(0)
    return batch


def _one_batch(events: Iterator[Event]) -> Iterator[Event]:
    size = 0
    for event in islice(events, log.BATCH_EVENTS):
        yield event
        size += len(event.body or b"")
        if size >= log.BATCH_BYTES:
            return
