"""One transaction of projecting, the same for the live schema and for a rebuild."""

from datetime import datetime

from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.projector.batches import Batch, cut_into_batches
from episoded.store.projector.checkpoints import Checkpoints, locked, save_checkpoints
from episoded.store.projector.projection import Projections, TrailingProjection

_DueTimes = dict[str, datetime | None]
_ANNOUNCE = "select pg_notify('episoded_projected', $1::bigint::text)"


async def project_page(
    db: Connection, projections: Projections, after: int, page: list[Event], replaying: bool
) -> Checkpoints:
    """Applies the events that follow `after`, less any that another process has applied meanwhile."""
    async with locked(db, projections.of_the_log) as checkpoints:
        checkpoints.refuse_newer(projections)
        page = [event for event in page if event.position > checkpoints.position]
        # A crash of the server may have taken the checkpoint back to before the page that we hold.
        if not page or checkpoints.position < after:
            return checkpoints
        for events in cut_into_batches(page):
            due = await _apply(db, projections, Batch(events, replaying))
        moved = {
            name: checkpoints.by_name[name]._replace(position=page[-1].position, due_at=due_at)
            for name, due_at in due.items()
        }
        await save_checkpoints(db, moved.values())
        checkpoints.by_name |= moved
        if not replaying:
            await db.execute(_ANNOUNCE, checkpoints.position)
        return checkpoints


async def advance_trailing(db: Connection, projection: TrailingProjection, replaying: bool) -> Checkpoints:
    async with locked(db, [projection], one_snapshot=True) as checkpoints:
        if checkpoints.is_behind(projection):
            own = checkpoints.by_name[projection.name]
            step = await projection.advance(db, own.position)
            own = own._replace(position=checkpoints.position, due_at=step.due_at, unfinished=step.unfinished)
            await save_checkpoints(db, [own])
            checkpoints.by_name[projection.name] = own
            if not replaying:
                await db.execute(_ANNOUNCE, checkpoints.position)
        return checkpoints


async def _apply(db: Connection, projections: Projections, batch: Batch) -> _DueTimes:
    """`batches.py` explains why a merged batch may have to be applied again in pieces."""
    if batch.is_merged:
        await db.execute("savepoint merged")
    due = {each.name: await each.apply(db, batch) for each in projections.of_the_log}
    if batch.revisions:
        await db.execute("rollback to merged; release merged")
        for events in batch.split():
            due = await _apply(db, projections, Batch(events, batch.replaying))
    elif batch.is_merged:
        await db.execute("release merged")
    return due
