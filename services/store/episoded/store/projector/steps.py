"""The transactions of projecting, the same for the live schema and for a rebuild."""

import asyncio
import time
from bisect import bisect_right
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime
from operator import attrgetter

import structlog

from episoded.store.database import UNAVAILABLE, Connection
from episoded.store.events import Event, Kind
from episoded.store.projector.batches import Batch, cut_into_batches
from episoded.store.projector.checkpoints import Checkpoints, locked, save_checkpoints
from episoded.store.projector.pace import Pace
from episoded.store.projector.projection import Projections, TrailingProjection
from episoded.store.projector.set_aside import SetAside, may_be_caused_by_an_event

logger = structlog.get_logger()
_DueTimes = dict[str, datetime | None]
_ANNOUNCE = "select pg_notify('episoded_projected', $1::bigint::text)"


class _TooLong(Exception):
    pass


async def project_page(
    db: Connection, projections: Projections, after: int, page: list[Event], replaying: bool, pace: Pace
) -> Checkpoints:
    """Applies the events that follow `after`, less any that another process has applied meanwhile.

    A transaction that fails or runs long is tried again with fewer events. An event that fails twice by itself is
    set aside. If its stand-in fails too, the event is not the cause, and the error is raised.
    """
    failed_alone = None
    while True:
        piece = page[: pace.size]
        try:
            checkpoints = await _project_piece(db, projections, after, piece, replaying, pace)
        except _TooLong:
            logger.warning("a batch ran too long; retrying a smaller one", events=len(piece))
            pace.ran_too_long(len(piece))
        except Exception as error:
            if not may_be_caused_by_an_event(error) or not piece or piece[0].kind == Kind.SET_ASIDE:
                raise
            pace.failed(len(piece))
            if piece == failed_alone:
                page = [SetAside.after(piece[0], error).stand_in(), *page[1:]]
            failed_alone = piece if len(piece) == 1 else None
        else:
            page = page[bisect_right(page, checkpoints.position, key=attrgetter("position")) :]
            if not page or checkpoints.position < after:
                return checkpoints
            after = checkpoints.position


@asynccontextmanager
async def _timed(pace: Pace, events: int) -> AsyncIterator[None]:
    began, limit = time.monotonic(), asyncio.timeout(pace.limit_seconds if events > 1 else None)
    try:
        async with limit:
            yield
    except UNAVAILABLE:
        if limit.expired():
            raise _TooLong from None
        pace.lost_session(events, time.monotonic() - began)
        raise
    pace.succeeded(events, time.monotonic() - began)


async def _project_piece(
    db: Connection, projections: Projections, after: int, page: list[Event], replaying: bool, pace: Pace
) -> Checkpoints:
    async with locked(db, projections.of_the_log, patience_seconds=pace.patience_seconds) as checkpoints:
        checkpoints.refuse_newer(projections)
        page = page[bisect_right(page, checkpoints.position, key=attrgetter("position")) :]
        # A crash of the server may have taken the checkpoint back to before the page that we hold.
        if not page or checkpoints.position < after:
            return checkpoints
        async with _timed(pace, len(page)):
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
