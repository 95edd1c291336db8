"""Appends the rows that are new or changed, and no others."""

from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from episoded.capture.databases.rows import Row, as_event, digest_of
from episoded.capture.files.batches import in_batches
from episoded.capture.live.tasks import now
from episoded.store.events import Event

ProjectedDigests = Callable[[list[bytes]], Awaitable[dict[bytes, bytes]]]
"""`WatchList.row_digests`, with its connection already chosen."""

# Digests of recent rows are cached, because the projection may be this many rows behind the log.
_MOST_CACHED = 100_000


class RowWriter:
    def __init__(
        self, source: str, projected: ProjectedDigests, append: Callable[[list[Event]], Awaitable[object]]
    ) -> None:
        self._source, self._projected, self._append = source, projected, append
        self._recent: dict[bytes, bytes] = {}
        self._read_at: datetime = now()

    async def write(self, rows: list[Row]) -> int:
        """Returns how many were new or changed."""
        bodies = {row.identity(): (row, row.body()) for row in rows}
        known = {key: self._recent[key] for key in bodies if key in self._recent}
        if unknown := [key for key in bodies if key not in known]:
            known |= await self._projected(unknown)
        # The version of a row with the latest time wins, so times must rise even if the clock is set back.
        self._read_at = max(now(), self._read_at + timedelta(microseconds=1))
        digests = {key: digest_of(body) for key, (_, body) in bodies.items()}
        events = [
            as_event(row, body, self._source, self._read_at, first_version=key not in known)
            for key, (row, body) in bodies.items()
            if digests[key] != known.get(key)
        ]
        for batch in in_batches(events):
            await self._append(batch)
        if len(self._recent) > _MOST_CACHED:
            self._recent = dict(list(self._recent.items())[_MOST_CACHED // 2 :])
        self._recent |= digests
        return len(events)
