"""Writes events to a file, and reads them back before anything is removed."""

import asyncio
import gzip
import hashlib
import os
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path

import orjson

from episoded.capture.files.recordings import read_events, write_frame
from episoded.capture.profiles import PAST
from episoded.daemon.operations.episode_events import pages_at
from episoded.schemas.errors import InputError
from episoded.schemas.profile import Profile
from episoded.store.database import Connection
from episoded.store.events import Event, Kind, delivery_key, note


@contextmanager
def _writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror or error}; nothing was removed that is not in a file"
        ) from error


def check_folder(folder: Path) -> None:
    """Makes it if it is missing. Raises InputError unless a file can be written there."""
    with _writing_to(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\n")


def sync_folder(folder: Path) -> None:
    with _writing_to(folder):
        _sync(folder)


async def write_file(
    db: Connection,
    folder: Path,
    name: str,
    started_at: datetime,
    profile: Profile,
    positions: Collection[int],
) -> Path:
    """The work is done in a thread, so that a daemon goes on capturing."""
    stem = f"{started_at:%Y-%m-%d}-{re.sub(r'[^A-Za-z0-9._-]', '_', name)[:100]}"
    draft, digest = folder / f".{stem}.{os.getpid()}.part", hashlib.sha256()
    with _writing_to(folder):
        file = gzip.open(draft, "wb", compresslevel=6)  # noqa: SIM115

    def write(events: list[Event]) -> None:
        events = list(map(_for_imports, events))
        with _writing_to(folder):
            file.write(b"".join(map(write_frame, events)))
        digest.update(b"".join(map(_fingerprint, events)))

    def finish() -> Path:
        with _writing_to(folder):
            file.close()
            _sync(draft)
            if _read_back(draft, started_at) != digest.hexdigest():
                raise InputError(f"the archive of {name} did not read back equal; none of it was removed")
            # The name follows from the content, so no other archive is ever overwritten.
            return draft.replace(folder / f"{stem}-{digest.hexdigest()[:12]}.jsonl.gz")

    try:
        write([note(PAST, Kind.PROFILE, started_at, **profile.stored())])
        async for page in pages_at(db, positions):
            await asyncio.to_thread(write, page)
        return await asyncio.to_thread(finish)
    finally:
        with _writing_to(folder):
            draft.unlink(missing_ok=True)
            file.close()


def _for_imports(event: Event) -> Event:
    """A live reading of a consumer group stays in the log, and does not bear on imports. So its copy is a new event."""
    is_reading = event.kind == Kind.GROUP and event.live
    return event._replace(key=delivery_key("past", event.key)) if is_reading else event


def _fingerprint(event: Event) -> bytes:
    broker_at = event.broker_at if event.kind == Kind.MESSAGE else None
    headers = orjson.loads(event.headers or "{}")
    # A frame with no destination, or an empty one, is read with that of its headers.
    destination = event.destination or headers.get("destination")
    described = [event.kind, event.received_at, broker_at, destination or None, headers]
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
