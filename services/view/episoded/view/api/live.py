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
from episoded.view.api.cache import Copy, Shared, Shelf
from episoded.view.api.change_listener import Pulse
from episoded.view.api.connections import Reader
from episoded.view.api.timeline import Part, read_marks

logger = structlog.get_logger()
FOLLOWED = (Part.HEAD, Part.LANES, Part.SPANS, Part.VERDICTS, Part.LINKS)
_PACE_SECONDS = 0.2
_CLOCK_SECONDS = 3
# A part rests this many times as long as it took to read, so that watching takes a bounded share of a core.
_REST, _REST_WHEN_QUIET = 10, 100
_SETTLING_SECONDS = 60
_MOST_INLINE = 32 * 1024
"""Zipped. A larger part is only announced, and fetched zipped."""


def _event(name: str, data: bytes) -> bytes:
    # In JSON a line break is only ever white space.
    return b"event: %s\ndata: %s\n\n" % (name.encode(), data.replace(b"\n", b""))


class Feed:
    """Keeps one episode's parts current for as long as it has an audience."""

    def __init__(self, episode_id: str, shelf: Shelf, pulse: Pulse) -> None:
        self._episode_id, self._shelf, self._pulse = episode_id, shelf, pulse
        self._ended, self._stirred_at = False, -math.inf
        self.audience = 0
        self.changed = asyncio.Event()
        self.events: dict[Part, tuple[str, bytes]] = {}
        self.failing: set[Part] = set()
        self.total: int | None = None
        self._tasks = [asyncio.create_task(self._follow(part)) for part in FOLLOWED]

    def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        self._wake()

    def _wake(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    async def _follow(self, part: Part) -> None:
        copy = self._shelf.latest(self._episode_id, part)
        while True:
            while copy and copy.beat != self._pulse.beat and (left := self._rest_left(part, copy)) > 0:
                await asyncio.sleep(min(left, 1))
            try:
                copy = await self._shelf.current(self._episode_id, part)
            except Exception as error:
                if not isinstance(error, HTTPException) and part not in self.failing:
                    logger.exception("cannot follow an episode; retrying", part=part.value)
                self.failing.add(part)
                self._wake()
                await asyncio.sleep(1)
                continue
            self._publish(part, copy)
            await self._pulse.past(copy.beat)

    def _rest_left(self, part: Part, copy: Copy) -> float:
        # Verdicts go on falling for a while after the end.
        quiet = self._ended and time.monotonic() > self._stirred_at + _SETTLING_SECONDS
        rest = copy.cost * (_REST_WHEN_QUIET if quiet else _REST)
        if part == Part.HEAD:
            # Its count of messages is what sets off new marks.
            rest = min(rest, (4 if quiet else 1) * _PACE_SECONDS)
        return copy.read_at + max(rest, _PACE_SECONDS) - time.monotonic()

    def _publish(self, part: Part, copy: Copy) -> None:
        self.failing.discard(part)
        if self.events.get(part, ("",))[0] == copy.digest:
            return
        first = part not in self.events
        content = orjson.Fragment(copy.text()) if len(copy.zipped) <= _MOST_INLINE else None
        data = orjson.dumps({"part": part, "digest": copy.digest, "content": content})
        self.events[part] = copy.digest, _event("part", data)
        if part == Part.HEAD and (head := orjson.loads(copy.text())):
            self.total = head["episode"]["message_count"]
            self._ended = head["episode"]["ended_at"] is not None
            if not first:
                self._stirred_at = time.monotonic()
        self._wake()


class Broadcast:
    def __init__(self, reader: Reader, shelf: Shelf, pulse: Pulse, stop: asyncio.Event) -> None:
        self._reader, self._shelf, self._pulse, self._stop = reader, shelf, pulse, stop
        self._feeds: dict[str, Feed] = {}
        self._marks = Shared[tuple[int, int, bytes]]()

    def close(self) -> None:
        for feed in self._feeds.values():
            feed.close()

    async def stream(self, episode_id: str, after: int, digests: set[str]) -> AsyncIterator[bytes]:
        """From the marks past `after`, and the parts whose digests are not among `digests`."""
        if episode_id not in self._feeds:
            self._feeds[episode_id] = Feed(episode_id, self._shelf, self._pulse)
        feed = self._feeds[episode_id]
        feed.audience += 1
        try:
            # Without the database the stream ends, and the tab tries again from its position.
            with suppress(HTTPException):
                async for chunk in self._follow(feed, episode_id, after, digests):
                    yield chunk
        finally:
            feed.audience -= 1
            if not feed.audience:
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
                known = total
                after, total, event = await self._marks_past(episode_id, after, known)
                chunks += [event] if total != known else []
            if chunks:
                yield b"".join(chunks)
            # A reading that was shared may have begun just before the news.
            await wait_for(changed, _PACE_SECONDS if total < (feed.total or 0) else _CLOCK_SECONDS)

    async def _marks_past(self, episode_id: str, after: int, known: int | None) -> tuple[int, int, bytes]:
        async def read() -> tuple[int, int, bytes]:
            async with self._reader.connection() as db:
                through, total, text = await read_marks(db, episode_id, after, known)
            return through, total, b"id: %d\n" % through + _event("marks", text.encode())

        return await self._marks.get((episode_id, after, known), read)
