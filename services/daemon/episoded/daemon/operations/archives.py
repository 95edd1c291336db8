"""Moves whole old episodes out of the log, into files from which `import` brings them back."""

import gzip
import hashlib
import os
import re
from array import array
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import orjson

from episoded.capture.files.recordings import read_events, write_frame
from episoded.capture.profiles import PAST
from episoded.capture.registry.copies import originals_of
from episoded.daemon.operations.episode_events import events_and_ownership
from episoded.episodes.profiles import profile_of
from episoded.schemas.errors import InputError
from episoded.store.database import Pool
from episoded.store.events import Event, Kind, note
from episoded.store.projector.projector import Projector

_REMOVED_AT_ONCE, _REMOVED_IN_LITTLE_ROOM = 50_000, 100
# A delete writes each page that it touches to the WAL, faster than the server's own checkpoints free the WAL.
_WAL_IS_LONG = """
select pg_current_wal_insert_lsn() - redo_lsn > pg_size_bytes(current_setting('wal_segment_size')) * 2
from pg_control_checkpoint()
"""
# Episodes that share an execution id go together, or `id~2` would be left behind to become `id`.
_OLD = """
select execution_id, array_agg(episode_id order by first_at) as episodes, min(first_at) as started_at
from episodes group by execution_id
having bool_and(last_at < $1 and status not in ('running', 'draining')) order by started_at, execution_id
"""
# Of the log lines that were copied to the files, those that no remaining episode has.
_UNSHARED_LOG_LINES = """
select v.position from (
    select position from episode_logs where position = any($1::bigint[])
    except select position from episode_logs where episode_id <> all($2::text[])
) unshared join row_versions one using (position) join row_versions v using (key)
"""


class Execution(NamedTuple):
    execution_id: str
    episodes: list[str]
    started_at: datetime


@asynccontextmanager
async def sole_archiver(pool: Pool) -> AsyncIterator[None]:
    """Hold this until the rebuild is over: a second archiver would write files of half-removed episodes."""
    async with pool.acquire() as db:
        if not await db.fetchval("select pg_try_advisory_lock(hashtext('episoded archive'), 0)"):
            raise InputError("another archive of this database is under way; wait for it to end")
        try:
            yield
        finally:
            await db.execute("select pg_advisory_unlock(hashtext('episoded archive'), 0)")


async def older_than(pool: Pool, moment: datetime) -> list[Execution]:
    return [Execution(**row) for row in await pool.fetch(_OLD, moment)]


async def archive(
    pool: Pool,
    projector: Projector,
    executions: list[Execution],
    folder: Path,
    written: Callable[[Execution, Path], None],
    little_room: bool = False,
) -> int:
    """Removes nothing until every file is on disk and has been read back. Returns the number of events removed.

    It leaves the projections marked as invalid, so whichever process projects next rebuilds them.
    """
    own, copied = array("q"), array("q")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for execution in executions:
            written(execution, await _write(pool, execution, folder, own, copied))
        _sync(folder)
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror or error}; nothing was removed"
        ) from error
    episodes = [episode for execution in executions for episode in execution.episodes]
    removed = 0
    async with projector.sole_rebuild() as rebuild, rebuild.removing_events() as db:
        own.extend(row["position"] for row in await db.fetch(_UNSHARED_LOG_LINES, copied, episodes))
        own.extend(await originals_of(db, own))
        at_once = _REMOVED_IN_LITTLE_ROOM if little_room else _REMOVED_AT_ONCE
        for start in range(0, len(own), at_once):
            page = own[start : start + at_once]
            if little_room and await db.fetchval(_WAL_IS_LONG):
                await db.execute("checkpoint")
            status = await db.execute(
                "delete from episoded_log.events where position = any($1::bigint[])", page
            )
            removed += int(status.rpartition(" ")[2])
    return removed


async def _write(
    pool: Pool, execution: Execution, folder: Path, own: "array[int]", copied: "array[int]"
) -> Path:
    stem = f"{execution.started_at:%Y-%m-%d}-{re.sub(r'[^A-Za-z0-9._-]', '_', execution.execution_id)[:100]}"
    draft, digest = folder / f".{stem}.{os.getpid()}.part", hashlib.sha256()
    try:
        async with pool.acquire() as db:
            with gzip.open(draft, "wb", compresslevel=6) as file:
                profile = await profile_of(db, execution.episodes[0])
                first = note(PAST, Kind.PROFILE, execution.started_at, **profile.stored())
                file.write(write_frame(first))
                digest.update(_fingerprint(first))
                async for event, is_own in events_and_ownership(db, execution.episodes):
                    file.write(write_frame(event))
                    digest.update(_fingerprint(event))
                    (own if is_own else copied).append(event.position)
        _sync(draft)
        if _read_back(draft, execution.started_at) != digest.hexdigest():
            raise InputError(
                f"the archive of {execution.execution_id} did not read back equal; nothing was removed"
            )
        # The name follows from the content, so no other archive is ever overwritten.
        return draft.replace(folder / f"{stem}-{digest.hexdigest()[:12]}.jsonl.gz")
    finally:
        draft.unlink(missing_ok=True)


def _fingerprint(event: Event) -> bytes:
    broker_at = event.broker_at if event.kind == Kind.MESSAGE else None
    described = [
        event.kind,
        event.received_at,
        broker_at,
        event.destination,
        orjson.loads(event.headers or "{}"),
    ]
    return event.key + orjson.dumps([*described, len(event.body or b"")]) + (event.body or b"")


def _read_back(path: Path, now: datetime) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for event in read_events(file, PAST, now):
            digest.update(_fingerprint(event))
    return digest.hexdigest()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
