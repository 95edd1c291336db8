"""Deletes events with their rows, and appends what stays of them."""

from collections.abc import Collection
from datetime import datetime

from episoded.capture.registry.copies import originals_of
from episoded.consumption.archive import remnants as progress
from episoded.consumption.archive import removal as verdicts
from episoded.episodes.archive import remnants as agents
from episoded.episodes.archive import removal as messages
from episoded.episodes.archive.format import Sections, as_event
from episoded.episodes.archive.summaries import freeze
from episoded.store import log
from episoded.store.database import Connection
from episoded.store.events import Kind
from episoded.store.projector.checkpoints import call_for_rebuild

_REMOVED_AT_ONCE, _REMOVED_IN_LITTLE_ROOM = 50_000, 100
# A delete writes each page that it touches to the WAL, faster than the server's own checkpoints free the WAL.
_WAL_IS_LONG = """
select pg_current_wal_insert_lsn() - redo_lsn > pg_size_bytes(current_setting('wal_segment_size')) * 2
from pg_control_checkpoint()
"""
_DELETE = "delete from episoded_log.events where position = any($1::bigint[])"
_POSITION = "select position from episoded_log.events where key = $1"


async def remove(
    db: Connection,
    removal: messages.Removal,
    summaries: Collection[Sections],
    now: datetime,
    little_room: bool = False,
) -> int:
    """Inside `removing_events`. Returns the number of events removed.

    With little room it leaves the rows, because deleting them would fill the WAL, and calls for a rebuild.
    """
    remnant = await agents.read_remnant(db, removal) | await progress.read_remnant(db, removal)
    renumbered = []
    if little_room:
        await call_for_rebuild(db, "episodes")
    else:
        await verdicts.remove_rows(db, removal)
        renumbered = await messages.remove_rows(db, removal)
        await agents.save_remnant(db, remnant)
        await progress.save_remnant(db, remnant)
    removed = await _delete_events(db, list(removal.positions), little_room)

    # Capture waits from the first append until the commit.
    if any(remnant.values()):
        await log.append(db, [await as_event(db, Kind.REMNANT, remnant, now)])
    for summary in summaries:
        event = await as_event(db, Kind.SUMMARY, summary, now)
        await log.append(db, [event])
        if not little_room:
            await freeze(db, event._replace(position=await db.fetchval(_POSITION, event.key)), summary)
    await verdicts.follow_renumbering(db, renumbered)
    return removed


async def _delete_events(db: Connection, positions: list[int], little_room: bool) -> int:
    positions = sorted({*positions, *await originals_of(db, positions)})
    removed, at_once = 0, _REMOVED_IN_LITTLE_ROOM if little_room else _REMOVED_AT_ONCE
    for start in range(0, len(positions), at_once):
        if little_room and await db.fetchval(_WAL_IS_LONG):
            await db.execute("checkpoint")
        status = await db.execute(_DELETE, positions[start : start + at_once])
        removed += int(status.rpartition(" ")[2])
    return removed
