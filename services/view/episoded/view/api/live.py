"""Server-sent events for one episode. The database does the same work for fifty tabs as for one."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import orjson
import structlog
from fastapi import HTTPException

from episoded.store.projector.follower import wait_for
from episoded.view.api.cache import CachedPart, PartCache, SingleFlight
from episoded.view.api.change_listener import ChangeListener
from episoded.view.api.connections import ViewConnections
from episoded.view.api.timeline import Marks, Part, read_marks

logger = structlog.get_logger()
STREAMED_PARTS = (Part.HEAD, Part.ACCOUNT, Part.LANES, Part.SPANS, Part.VERDICTS, Part.LINKS)
_MIN_PAUSE_SECONDS = 0.2
_CLOCK_SECONDS = 3
# The pause before a part is read again, as a multiple of the time that the last read took. This limits the share
# of a core that watching an episode can use.
_PAUSE_FACTOR, _PAUSE_FACTOR_WHEN_QUIET = 10, 100
_SETTLING_SECONDS = 60
_MAX_INLINE_BYTES = 32 * 1024
"""Of the gzipped part. For a larger one the event has only the digest, and the browser fetches the part."""


def _event(name: str, data: bytes) -> bytes:
    # A line break would end the event's data. In JSON it is only white space, so it can be removed.
    return b"event: %s\ndata: %s\n\n" % (name.encode(), data.replace(b"\n", b""))


class Feed:
    """Keeps one episode's parts current for as long as a stream subscribes to them."""

    def __init__(self, episode_id: str, cache: PartCache, changes: ChangeListener) -> None:
        self._episode_id, self._cache, self._changes = episode_id, cache, changes
        self._ended, self._changed_at = False, -math.inf
        self.subscribers = 0
        self.changed = asyncio.Event()
        self.events: dict[Part, tuple[str, bytes]] = {}
        self.failing: set[Part] = set()
        self.total: int | None = None
        self._tasks = [asyncio.create_task(self._follow(part)) for part in STREAMED_PARTS]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._wake()

    def _wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    async def _follow(self, part: Part) -> None:
        cached = self._cache.latest(self._episode_id, part)
        while True:
            while (
                cached
                and cached.change_count != self._changes.change_count
                and (left := self._pause_left(part, cached)) > 0
            ):
                await asyncio.sleep(min(left, 1))
            try:
                cached = await self._cache.current(self._episode_id, part)
            except Exception as error:
                if not isinstance(error, HTTPException) and part not in self.failing:
                    logger.exception("cannot follow an episode; retrying", part=part.value)
                self.failing.add(part)
                self._wake()
                await asyncio.sleep(1)
                continue
            self._publish(part, cached)
            await self._changes.wait_for_change(cached.change_count)

    def _pause_left(self, part: Part, cached: CachedPart) -> float:
        # Verdicts still change for a while after the episode ends.
        quiet = self._ended and time.monotonic() > self._changed_at + _SETTLING_SECONDS
        pause = cached.read_seconds * (_PAUSE_FACTOR_WHEN_QUIET if quiet else _PAUSE_FACTOR)
        if part == Part.HEAD:
            # The head's message count triggers the reading of new marks, so its pause is kept short.
            pause = min(pause, (4 if quiet else 1) * _MIN_PAUSE_SECONDS)
        return cached.read_at + max(pause, _MIN_PAUSE_SECONDS) - time.monotonic()

    def _publish(self, part: Part, cached: CachedPart) -> None:
        self.failing.discard(part)
        if self.events.get(part, ("",))[0] == cached.digest:
            return
        first = part not in self.events
        content = orjson.Fragment(cached.text()) if len(cached.gzipped) <= _MAX_INLINE_BYTES else None
        data = orjson.dumps({"part": part, "digest": cached.digest, "content": content})
        self.events[part] = cached.digest, _event("part", data)
        if part == Part.HEAD and (head := orjson.loads(cached.text())):
            self.total = head["episode"]["message_count"]
            self._ended = head["episode"]["ended_at"] is not None
            if not first:
                self._changed_at = time.monotonic()
        self._wake()


class Broadcast:
    """The event streams of all tabs. Streams of one episode share a `Feed`."""

    def __init__(
        self, connections: ViewConnections, cache: PartCache, changes: ChangeListener, stop: asyncio.Event
    ) -> None:
        self._connections, self._cache, self._changes, self._stop = connections, cache, changes, stop
        self._feeds: dict[str, Feed] = {}
        self._marks = SingleFlight[Marks]()

    def close(self) -> None:
        for feed in self._feeds.values():
            feed.close()

    async def stream(self, episode_id: str, after: int, digests: set[str]) -> AsyncIterator[bytes]:
        """Starts with the marks after position `after`, and the parts whose digests are not in `digests`."""
        if episode_id not in self._feeds:
            self._feeds[episode_id] = Feed(episode_id, self._cache, self._changes)
        feed = self._feeds[episode_id]
        feed.subscribers += 1
        try:
            # Without the database the stream ends, and the tab tries again from its position.
            with suppress(HTTPException):
                async for chunk in self._follow(feed, episode_id, after, digests):
                    yield chunk
        finally:
            feed.subscribers -= 1
            if not feed.subscribers:
                self._feeds.pop(episode_id).close()

    async def _follow(
        self, feed: Feed, episode_id: str, after: int, digests: set[str]
    ) -> AsyncIterator[bytes]:
        sent: dict[Part, str] = {}
        total, clock_at = None, 0.0
        while not self._stop.is_set() and not feed.failing:
            changed, chunks = feed.changed, []
            if time.monotonic() >= clock_at:
                chunks.append(_event("clock", b"%d" % (time.time() * 1e6)))
                clock_at = time.monotonic() + _CLOCK_SECONDS
            for part, (digest, event) in list(feed.events.items()):
                if sent.get(part) != digest and (part in sent or digest not in digests):
                    chunks.append(event)
                sent[part] = digest
            if total is None or total != feed.total:
                marks = await self._marks_after(episode_id, after, total)
                if marks.total != total:
                    chunks.append(b"id: %d\n" % marks.through + _event("marks", marks.json.encode()))
                after, total = marks.through, marks.total
            if chunks:
                yield b"".join(chunks)
            # A shared read may have begun just before the newest message came. If so, read again soon.
            await wait_for(changed, _MIN_PAUSE_SECONDS if total < (feed.total or 0) else _CLOCK_SECONDS)

    async def _marks_after(self, episode_id: str, after: int, known: int | None) -> Marks:
        async def read() -> Marks:
            async with self._connections.connection() as db:
                return await read_marks(db, episode_id, after, known)

        return await self._marks.get((episode_id, after, known), read)
