"""What the projector asks of the parts that interpret the log."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Protocol, TypeVar, cast, runtime_checkable

from episoded.store.database import Connection
from episoded.store.events import Event, Kind

T = TypeVar("T")
# Time passes and profiles change only at the end of a batch, so a rebuild meets them in the same state.
_LAST_IN_BATCH = frozenset({Kind.WATERMARK, Kind.SETTLE, Kind.SOURCES, Kind.PROFILE})


@dataclass
class Batch:
    events: list[Event]
    replaying: bool = False
    """True during a rebuild, which must tell nobody anything."""
    _results: dict[type, Any] = field(default_factory=dict)

    def leave(self, result: object) -> None:
        """For the projections that run after this one."""
        self._results[type(result)] = result

    def take(self, kind: type[T]) -> T:
        return cast(T, self._results[kind])


class Projection(Protocol):
    """A function of the log. It reads no clock, and keeps its state in the tables of `episoded_state`."""

    version: int
    """Raise it when the same log would give other rows: stores then rebuild themselves."""

    async def start_over(self, db: Connection) -> None:
        """Called on empty tables, before a replay."""

    async def apply(self, db: Connection, batch: Batch) -> datetime | None:
        """Returns the next instant for which it needs a watermark."""


@runtime_checkable
class Prepares(Protocol):
    async def prepare(self, batches: list[list[Event]]) -> None:
        """May do pure work on the batches that are likely to come next. It must yield every few milliseconds."""


def cut_into_batches(events: list[Event], replaying: bool) -> Iterator[Batch]:
    start = 0
    for end, event in enumerate(events, start=1):
        if event.kind in _LAST_IN_BATCH or end == len(events):
            yield Batch(events[start:end], replaying)
            start = end
