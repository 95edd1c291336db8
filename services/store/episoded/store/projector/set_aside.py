"""An event that cannot be projected is *set aside*: the projections are given a stand-in for it.

The log is not changed, so a rebuild tries the event again.
"""

from typing import NamedTuple

import asyncpg
import orjson

from episoded.schemas.errors import InputError
from episoded.store.database import UNAVAILABLE
from episoded.store.events import Event, Kind, storable

_LONGEST_REASON = 1000
_OF_THE_SERVER = (
    *UNAVAILABLE,
    InputError,
    asyncpg.InsufficientPrivilegeError,
    asyncpg.LockNotAvailableError,
    asyncpg.TransactionRollbackError,
    asyncpg.PostgresSystemError,
    asyncpg.InternalServerError,
)


class SetAside(NamedTuple):
    event: Event
    reason: str

    @classmethod
    def after(cls, event: Event, error: Exception) -> "SetAside":
        return cls(event, storable(f"{type(error).__name__}: {error}"[:_LONGEST_REASON]))

    @classmethod
    def from_stand_in(cls, stand_in: Event) -> "SetAside":
        kind, origin, reason = orjson.loads(stand_in.origin or "")
        return cls(stand_in._replace(kind=kind, origin=origin), reason)

    def stand_in(self) -> Event:
        kept = orjson.dumps([self.event.kind, self.event.origin, self.reason]).decode()
        return self.event._replace(kind=Kind.SET_ASIDE, origin=kept)


def may_be_caused_by_an_event(error: Exception) -> bool:
    """The driver's error for a value that it cannot encode is both an InterfaceError and a ValueError."""
    is_bad_value = isinstance(error, asyncpg.InterfaceError) and isinstance(error, ValueError)
    return is_bad_value or not isinstance(error, _OF_THE_SERVER)
