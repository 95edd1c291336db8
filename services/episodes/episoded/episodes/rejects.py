"""Lists the events that could not be read."""

from collections.abc import Mapping
from typing import NamedTuple

from episoded.episodes.tables import rejects
from episoded.store.database import Connection
from episoded.store.sql.derived import insert_new

_SAVE = insert_new(rejects)


class _Reject(NamedTuple):
    position: int
    reason: str


async def save_rejects(db: Connection, reasons: Mapping[int, str]) -> None:
    """The reasons are by position."""
    await _SAVE.run(db, batch=[_Reject(*item) for item in reasons.items()])
