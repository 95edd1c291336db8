"""What the projector asks of the parts that interpret the log."""

from collections.abc import Sequence
from datetime import datetime
from importlib.resources.abc import Traversable
from typing import NamedTuple, Protocol, runtime_checkable

from sqlalchemy import MetaData

from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.projector.batches import Batch


class Projection(Protocol):
    """Tables that are a function of the log. A projection reads no clock, and names its tables with no schema."""

    name: str
    version: int
    """Raise it when its tables or views change, or the same log would give other rows. Stores then rebuild."""
    tables: MetaData
    views: Traversable
    """A folder with `private.sql`, which runs once the tables exist, and public views in `public/*.sql`."""


class LogProjection(Projection, Protocol):
    """Reads the log. All projections of this kind take each batch in turn, in one transaction."""

    async def start_over(self, db: Connection) -> None:
        """Called on empty tables, before the first batch."""

    async def apply(self, db: Connection, batch: Batch) -> datetime | None:
        """Returns the next instant for which it needs a watermark.

        The batch may be rolled back and given again in pieces, so all state must be in the tables.
        """


@runtime_checkable
class Prepares(Protocol):
    async def prepare(self, batches: list[list[Event]]) -> None:
        """May do pure work on the batches that are likely to come next. It must yield every few milliseconds."""


class Step(NamedTuple):
    due_at: datetime | None
    """The next instant for which the projection needs a watermark."""
    unfinished: bool


class TrailingProjection(Projection, Protocol):
    """Reads what the log projections wrote, in transactions of its own, so that it cannot delay an alert."""

    async def advance(self, db: Connection, after: int) -> Step:
        """Takes in what the events past that position changed, and does a bounded share of its work.

        It sees one snapshot of the database, and is called again while it is `unfinished`.
        """


class Projections(NamedTuple):
    of_the_log: Sequence[LogProjection]
    trailing: Sequence[TrailingProjection]
    status_views: Traversable
    """A script for the views that read the projections' tables, but belong to none of them."""

    @property
    def all(self) -> list[Projection]:
        return [*self.of_the_log, *self.trailing]
