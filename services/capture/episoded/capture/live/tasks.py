"""Helpers for time and asyncio tasks that every source uses."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from episoded.capture.live.steady_clock import CLOCK


def now() -> datetime:
    return CLOCK.now()


def from_milliseconds(stamp: int | str | None) -> datetime | None:
    """A broker's time. Senders can set it, so it may be anything; zero and less mean that there is none."""
    try:
        milliseconds = int(stamp or 0)
        return datetime.fromtimestamp(milliseconds / 1000, UTC) if milliseconds > 0 else None
    except (ValueError, OverflowError, OSError):
        return None


async def race(*work: Coroutine[Any, Any, object]) -> None:
    """Runs the coroutines until one returns or raises.

    The others are then cancelled one at a time, in order, so each can use the later ones while it cleans up.
    """
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await _cancel(tasks)
    for task in tasks:
        if task in done:
            task.result()


async def _cancel(tasks: list[asyncio.Task[object]]) -> None:
    try:
        for task in tasks:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
    finally:
        for task in tasks:
            task.cancel()


def raise_if_cancelled() -> None:
    """For use after a library call that may swallow a cancellation, which would leave a loop running for ever."""
    if (task := asyncio.current_task()) and task.cancelling():
        raise asyncio.CancelledError


@asynccontextmanager
async def at_most(seconds: float) -> AsyncIterator[None]:
    """Cancels the block when time runs out, and raises nothing."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            yield


class Backoff:
    """Pauses between attempts, doubling up to two seconds."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._seconds = 0.1

    async def pause(self) -> None:
        await asyncio.sleep(self._seconds)
        self._seconds = min(2 * self._seconds, 2)
