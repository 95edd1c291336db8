"""Appends the rows that are new or changed, and no others."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

import asyncpg

from episoded.capture.databases.rows import Row, as_event, digest_of
from episoded.capture.files.importing import in_batches
from episoded.capture.live.tasks import now
from episoded.store.events import Event

Ask = Callable[..., Awaitable[list[asyncpg.Record]]]
"""Runs a query, with its arguments, on our own database."""

_PROJECTED = "select key, digest from mirrored where key = any($1::bytea[])"
# Enough to cover what the projector may be behind by.
_MOST_REMEMBERED = 100_000


class Writer:
    def __init__(self, source: str, ask: Ask, append: Callable[[list[Event]], Awaitable[object]]) -> None:
        self._source, self._ask, self._append = source, ask, append
        self._recent: dict[bytes, bytes] = {}
        self._read_at: datetime = now()

    async def write(self, rows: list[Row]) -> int:
        """Returns how many were new or changed."""
        bodies = {row.identity(): (row, row.body()) for row in rows}
        known = {key: self._recent[key] for key in bodies if key in self._recent}
        if unknown := [key for key in bodies if key not in known]:
            known |= {row[0]: row[1] for row in await self._ask(_PROJECTED, unknown)}
        # The version read last stands, so a clock that is set back must not reorder them.
        self._read_at = max(now(), self._read_at + timedelta(microseconds=1))
        digests = {key: digest_of(body) for key, (_, body) in bodies.items()}
        events = [
            as_event(row, body, self._source, self._read_at, first_version=key not in known)
            for key, (row, body) in bodies.items()
            if digests[key] != known.get(key)
        ]
        for batch in in_batches(events):
            await self._append(batch)
        if len(self._recent) > _MOST_REMEMBERED:
            self._recent = dict(list(self._recent.items())[_MOST_REMEMBERED // 2 :])
        self._recent |= digests
        return len(events)
