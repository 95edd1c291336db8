"""The latest copy of each part that somebody looks at, read once however many ask for it."""

import asyncio
import gzip
import hashlib
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import nullcontext
from typing import Any, Generic, NamedTuple, TypeVar

from episoded.view.api.change_listener import Pulse
from episoded.view.api.connections import CONNECTIONS, Reader
from episoded.view.api.timeline import Part, read_part

T = TypeVar("T")
_KEEP_SECONDS = 60
_KEEP_BYTES = 64 * 2**20


class Copy(NamedTuple):
    zipped: bytes
    digest: str
    beat: int
    """Of the pulse, when the reading began."""
    cost: float
    read_at: float

    def text(self) -> bytes:
        return gzip.decompress(self.zipped)


class Shared(Generic[T]):
    """Callers that ask for one thing at one time share the work, and any of them may leave."""

    def __init__(self) -> None:
        self._running: dict[Hashable, asyncio.Task[T]] = {}

    async def get(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        if key not in self._running:
            self._running[key] = asyncio.create_task(work())
            self._running[key].add_done_callback(lambda task: self._forget(key, task))
        return await asyncio.shield(self._running[key])

    def _forget(self, key: Hashable, task: asyncio.Task[T]) -> None:
        del self._running[key]
        if not task.cancelled():
            task.exception()  # it is no fault that nobody is left to hear of it


class Shelf:
    def __init__(self, reader: Reader, pulse: Pulse) -> None:
        self._reader, self._pulse = reader, pulse
        self._copies: dict[tuple[str, Part], Copy] = {}
        self._reading = Shared[Copy]()
        # Two connections are left for cards and new messages.
        self._bulk = asyncio.Semaphore(CONNECTIONS - 2)

    def latest(self, episode_id: str, part: Part) -> Copy | None:
        return self._copies.get((episode_id, part))

    async def current(self, episode_id: str, part: Part) -> Copy:
        copy = self.latest(episode_id, part)
        if copy and copy.beat == self._pulse.beat:
            return copy
        return await self._reading.get((episode_id, part), lambda: self._read(episode_id, part))

    async def _read(self, episode_id: str, part: Part) -> Copy:
        async with nullcontext() if part == Part.HEAD else self._bulk, self._reader.connection() as db:
            beat, began = self._pulse.beat, time.monotonic()
            text = await read_part(db, episode_id, part)
        zipped, digest = await asyncio.to_thread(_pack, text)
        now = time.monotonic()
        self._copies.pop((episode_id, part), None)
        self._make_room(now)
        copy = self._copies[episode_id, part] = Copy(zipped, digest, beat, now - began, now)
        return copy

    def _make_room(self, now: float) -> None:
        size = sum(len(copy.zipped) for copy in self._copies.values())
        for key, copy in list(self._copies.items()):
            if size <= _KEEP_BYTES and copy.read_at > now - _KEEP_SECONDS:
                break
            size -= len(self._copies.pop(key).zipped)


def _pack(text: str) -> tuple[bytes, str]:
    raw = text.encode()
    return gzip.compress(raw, 1), hashlib.sha256(raw).hexdigest()[:16]
