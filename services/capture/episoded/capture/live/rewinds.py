"""Notices a rewind: the database has lost commits, as when a standby that was behind is promoted."""

from datetime import datetime
from typing import NamedTuple

from episoded.store.database import Connection, backend_of

_MOST_MARKS = 1_000
_LAST_EVENT = "select position, received_at from episoded_log.events order by position desc limit 1"
# After a rewind, positions are used again, so the time must match too.
_LATEST_SURVIVOR = """
select coalesce(max(place), 0) from unnest($1::bigint[], $2::timestamptz[]) with ordinality m (position, at, place)
join episoded_log.events e on e.position = m.position and e.received_at = m.at
"""


class _Mark(NamedTuple):
    """The end of the log just after a commit. Positions commit in order, so a log that has it has all before it."""

    position: int
    received_at: datetime
    own_since: datetime | None
    """When the writer received the first event that it appended after the previous mark."""


class Rewind(NamedTuple):
    lost_since: datetime | None
    """When the writer received the first of its events that are gone. None if only others' are."""


class CommitMarks:
    """What one writer has seen committed."""

    def __init__(self) -> None:
        self._marks: list[_Mark] = []
        self._server: datetime | None = None

    @property
    def is_empty(self) -> bool:
        return not self._marks

    def is_new_server(self, connection: Connection) -> bool:
        """A server loses no commit while it runs, so `find_rewind` is needed only if this is true."""
        return backend_of(connection).server_started_at != self._server

    async def find_rewind(self, connection: Connection) -> Rewind | None:
        if not self._marks:
            return None
        positions, times, _ = zip(*self._marks, strict=True)
        lost = self._marks[await connection.fetchval(_LATEST_SURVIVOR, positions, times) :]
        return Rewind(_earliest(lost)) if lost else None

    def accept_server(self, connection: Connection, rewind: Rewind | None) -> None:
        """Call this once the rewind, if there was one, has been dealt with."""
        self._server = backend_of(connection).server_started_at
        if rewind:
            self._marks = []

    async def add(self, connection: Connection, own_since: datetime | None = None) -> None:
        """Call this after a commit, before anything is acknowledged."""
        last = await connection.fetchrow(_LAST_EVENT)
        if last is None or (self._marks and self._marks[-1].position >= last["position"] and not own_since):
            return
        self._marks.append(_Mark(last["position"], last["received_at"], own_since))
        self._marks.sort(key=lambda mark: mark.position)  # two tasks may commit at once
        if len(self._marks) > _MOST_MARKS:
            # Older marks are merged in pairs, which can only make a gap start earlier than it need.
            half = _MOST_MARKS // 2
            pairs = zip(self._marks[:half:2], self._marks[1:half:2], strict=True)
            self._marks[:half] = [pair[1]._replace(own_since=_earliest(list(pair))) for pair in pairs]


def _earliest(marks: list[_Mark]) -> datetime | None:
    return min((mark.own_since for mark in marks if mark.own_since), default=None)
