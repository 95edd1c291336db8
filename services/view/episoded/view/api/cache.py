"""Caches the timeline parts that browsers ask for, so that each is read once however many tabs are open."""

import asyncio
import gzip
import hashlib
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import nullcontext
from typing import Any, Generic, NamedTuple, TypeVar

from episoded.view.api.change_listener import ChangeListener
from episoded.view.api.connections import CONNECTIONS, ViewConnections
from episoded.view.api.timeline import Part, read_part

T = TypeVar("T")
_KEEP_SECONDS = 60
_KEEP_BYTES = 64 * 2**20


class CachedPart(NamedTuple):
    gzipped: bytes
    digest: str
    change_count: int
    """The change listener's count when the read began. The part is current while that count stays the same."""
    read_seconds: float
    read_at: float

    def text(self) -> bytes:
        return gzip.decompress(self.gzipped)


class SingleFlight(Generic[T]):
    """Concurrent callers with the same key share one task. Cancelling a caller does not cancel the task."""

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
            task.exception()  # all callers may have gone, and asyncio would log an exception that nobody read


class PartCache:
    def __init__(self, connections: ViewConnections, changes: ChangeListener) -> None:
        self._connections, self._changes = connections, changes
        self._parts: dict[tuple[str, Part], CachedPart] = {}
        self._reads = SingleFlight[CachedPart]()
        # Large parts leave two connections free, so that cards and new messages do not wait for them.
        self._large_reads = asyncio.Semaphore(CONNECTIONS - 2)

    def latest(self, episode_id: str, part: Part) -> CachedPart | None:
        """The cached part, even if it is out of date."""
        return self._parts.get((episode_id, part))

    async def current(self, episode_id: str, part: Part) -> CachedPart:
        """The cached part if nothing has changed since it was read, or else a newly read one."""
        cached = self.latest(episode_id, part)
        if cached and cached.change_count == self._changes.change_count:
            return cached
        return await self._reads.get((episode_id, part), lambda: self._read(episode_id, part))

    async def _read(self, episode_id: str, part: Part) -> CachedPart:
        async with (
            nullcontext() if part == Part.HEAD else self._large_reads,
            self._connections.connection() as db,
        ):
            change_count, began = self._changes.change_count, time.monotonic()
            text = await read_part(db, episode_id, part)
        gzipped, digest = await asyncio.to_thread(_compress, text)
        now = time.monotonic()
        self._parts.pop((episode_id, part), None)
        self._evict(now)
        cached = self._parts[episode_id, part] = CachedPart(
            gzipped=gzipped, digest=digest, change_count=change_count, read_seconds=now - began, read_at=now
        )
        return cached

    def _evict(self, now: float) -> None:
        size = sum(len(cached.gzipped) for cached in self._parts.values())
        for key, cached in list(self._parts.items()):
            if size <= _KEEP_BYTES and cached.read_at > now - _KEEP_SECONDS:
                break
            size -= len(self._parts.pop(key).gzipped)


def _compress(text: str) -> tuple[bytes, str]:
    raw = text.encode()
    return gzip.compress(raw, 1), hashlib.sha256(raw).hexdigest()[:16]
