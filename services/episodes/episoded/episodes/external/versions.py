"""Keeps track of each external row's versions: the latest, and the earlier ones that hold what it has lost."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from episoded.capture.databases.rows import Row, digest_of, from_event
from episoded.episodes import tables
from episoded.episodes.decoding.row_versions import RowVersion, read_row
from episoded.episodes.external.remembering import remembered, supersedes
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.sql.derived import copy, delete_by
from episoded.store.sql.statements import Statement

_DELETE_STORED = delete_by(tables.external_rows.c.key)
_EVENTS = Statement("select * from episoded_log.events where position = any(:positions)")


class _ExternalRow(NamedTuple):
    key: bytes
    digest: bytes
    read_at: datetime
    position: int
    owner_kind: str | None
    owner_id: str | None
    earlier: list[int] | None

    @property
    def positions(self) -> list[int]:
        return [self.position, *(self.earlier or ())]


class _VersionKey(NamedTuple):
    position: int
    key: bytes


class _Reading(NamedTuple):
    event: Event
    row: Row


class ChangedRow(NamedTuple):
    current: RowVersion
    """The latest version, with what its source had forgotten filled in."""
    first: RowVersion | None
    """The first version, if the row is new."""


async def save_versions(db: Connection, versions: list[RowVersion], profiles: Profiles) -> list[ChangedRow]:
    new: dict[bytes, list[RowVersion]] = defaultdict(list)
    for version in versions:
        new[version.row.identity()].append(version)
    stored = {row.key: row for row in await _DELETE_STORED.objects(db, _ExternalRow, values=list(new))}
    positions = [position for row in stored.values() for position in row.positions]
    events = {event.position: event for event in await _EVENTS.objects(db, Event, positions=positions)}
    saved, changed = [], []
    for key, own in new.items():
        old = stored.get(key)
        # On a full disk, `archive` removes events and leaves their rows to a rebuild.
        known = [events[position] for position in (old.positions if old else ()) if position in events]
        readings = [_Reading(event, from_event(event)) for event in known]
        latest, *earlier = _still_needed(readings + [_Reading(each.event, each.row) for each in own])
        current = next((each for each in own if each.event is latest.event), None)
        if earlier or current is None:
            row = remembered(latest.row, [each.row for each in earlier])
            current = read_row(row, latest.event, profiles.in_force(latest.event.live))
        saved.append(_as_external_row(key, current, [each.event.position for each in earlier]))
        if old is None or saved[-1].positions != old.positions:
            changed.append(ChangedRow(current, None if old else own[0]))
    keys = [_VersionKey(each.event.position, key) for key, own in new.items() for each in own]
    await copy(db, tables.row_versions, keys)
    await copy(db, tables.external_rows, saved)
    return changed


def _still_needed(readings: list[_Reading]) -> list[_Reading]:
    """Newest first. The version that was read last counts, whatever its place in the log."""
    if len(readings) == 1:
        return readings
    needed: list[_Reading] = []
    for each in sorted(
        readings, key=lambda one: (one.event.received_at, digest_of(one.event.body)), reverse=True
    ):
        if not any(supersedes(later.row, each.row) for later in needed):
            needed.append(each)
    return needed


def _as_external_row(key: bytes, version: RowVersion, earlier: list[int]) -> _ExternalRow:
    event = version.event
    owner_kind, owner_id = version.owner or (None, None)
    return _ExternalRow(
        key, digest_of(event.body), event.received_at, event.position, owner_kind, owner_id, earlier or None
    )
