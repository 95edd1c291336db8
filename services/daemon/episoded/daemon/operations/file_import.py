"""`episoded import`: opens the files, appends their events, and prints a summary."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import cycle, islice, pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

from episoded.capture.files.batches import in_batches, reading_ahead
from episoded.capture.files.compressed import checked_pipe, refuse_if_damaged
from episoded.capture.files.importing import Import
from episoded.capture.files.recordings import Omissions, read_events, unreadable_line
from episoded.capture.parsing.payloads import Unreadable, parse
from episoded.daemon.operations.importing import importing
from episoded.daemon.operations.late_schemas import open_supply, read_waiting
from episoded.daemon.operations.unchecked import find_unchecked
from episoded.daemon.terminal.progress import Advance, progress_bars, say
from episoded.daemon.wiring import Store
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.send_times import own_time
from episoded.schemas.errors import InputError
from episoded.schemas.profile import load_profile
from episoded.store import log
from episoded.store.events import Event

_MOST_NAMED = 5
_SMALLEST_ZONE_ERROR = timedelta(minutes=25)
_OUTCOME = """
select count(*) as rejects,
       (select count(episode_id) from (select distinct episode_id from episoded.messages where position > $1) found)
           as episodes
from episoded.rejects where position > $1
"""


class _File(NamedTuple):
    path: Path
    topic: str | None

    @property
    def is_pipe(self) -> bool:
        return str(self.path) == "-" or self.path.is_fifo() or self.path.is_char_device()


def with_topics(paths: Sequence[Path], topics: Sequence[str]) -> list[_File]:
    if len(topics) not in (0, 1, len(paths)):
        raise InputError(f"--topic is given {len(topics)} times; give it once, or once for each file")
    return [_File(*each) for each in zip(paths, cycle(topics or [None]), strict=False)]


async def import_files(store: Store, paths: Sequence[Path], topics: Sequence[str] = ()) -> None:
    files = with_topics(paths, topics)
    profile = load_profile(store.settings.profile)
    reader = FieldReader(profile)
    # Every file is checked first, so that a mistyped name does not leave the import half done. A pipe can be
    # read only once, so it is checked in its turn.
    for given in files:
        if not given.is_pipe:
            with opened(given.path) as file:
                omissions = Omissions()
                start = _up_to_a_message(_events(file, given, reader, omissions), reader)
                if first_batch := next(in_batches(start), None):
                    _refuse_if_useless(first_batch, reader, omissions)
                file.seek(0)
                refuse_if_damaged(file)
    schemas = await open_supply(store.settings, say)
    before = await log.head(store.pool)
    with progress_bars() as add_bar:
        reading, projecting = add_bar("reading"), add_bar("projecting")
        async with importing(
            store.pool,
            store.projector,
            profile,
            progress=lambda at, end: projecting(at - before, end - before),
            schemas=schemas,
        ) as importer:
            for given in files:
                await importer.use_profile(profile)
                schemas.next_recording()
                await _import_file(importer, given, reader, reading)
    await read_waiting(store.pool, store.projector, schemas)
    [outcome] = await store.pool.fetch(_OUTCOME, before)
    rejects, episodes = outcome["rejects"], outcome["episodes"]
    plural = "s" * (episodes != 1)
    summary = f"read {importer.read:,} events: {importer.added:,} new, in {episodes:,} episode{plural}"
    say(summary + (f"; {rejects:,} unreadable, see `episoded sql 'table rejects'`" if rejects else ""))
    for each in (await find_unchecked(store.pool, before))[:1]:
        say(each.detail)


async def _import_file(importer: Import, given: _File, reader: FieldReader, advance: Advance) -> None:
    named, read_before, step_back = 0, importer.read, timedelta()
    path, omissions, is_first = given.path, Omissions(), True
    with opened(path) as raw, checked_pipe(raw) if given.is_pipe else nullcontext(raw) as file:
        size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        async with reading_ahead(_events(file, given, reader, omissions)) as batches:
            async for batch in batches:
                if is_first:
                    _refuse_if_useless(batch, reader, omissions)
                is_first = False
                await importer.append(batch)
                advance(file.tell() if size else 0, size)
                step_back = max(step_back, _steps_back(batch))
                named += _name_unreadable_lines(batch, _MOST_NAMED - named)
    if step_back > _SMALLEST_ZONE_ERROR:
        say(
            f"{path}: its times jump back by {step_back}; if it is in order, fix `zone` under the profile's [[times]]"
        )
    if omissions.unreadable_times:
        say(
            f"{path}: {_unreadable_time(omissions)}. Each such message ({omissions.unreadable_times:,} in all) "
            "took its other time, or that of the message before it"
        )
    if omissions.timeless:
        say(
            f"{path}: found no time for {omissions.timeless:,} of its messages, so they have the time of this import; "
            "name the field that holds it under the profile's [[times]]"
        )
    if importer.read == read_before:
        say(f"{path} is empty")


def _name_unreadable_lines(batch: list[Event], most: int) -> int:
    """Returns how many it named."""
    lines = list(islice(filter(None, map(unreadable_line, batch)), most))
    for line in lines:
        say(f"{line} is cut off, or is not a JSON object; it is kept as a reject")
    return len(lines)


def _unreadable_time(omissions: Omissions) -> str:
    return (
        f"{omissions.first_unreadable_time}, which cannot be read. Write it as in 2026-03-02T09:00:00Z; "
        "if its day and month could be swapped, set `day_first` under the profile's [[times]]"
    )


def _events(file: BinaryIO, given: _File, reader: FieldReader, omissions: Omissions) -> Iterator[Event]:
    stamp, now = partial(own_time, reader), datetime.now(UTC)
    return read_events(file, "import", now, stamp, given.path.name, topic=given.topic, omissions=omissions)


def _refuse_if_useless(first_batch: list[Event], reader: FieldReader, omissions: Omissions) -> None:
    """Nothing can be taken out of the log, so a file that would give only wrong results is kept out of it."""
    if all(map(unreadable_line, first_batch)):
        raise InputError(
            "it holds no JSON objects; give JSON Lines, a JSON array or a dump of Kafka records, plain or gzipped"
        )
    if not any(_is_message(event, reader) for event in first_batch):
        raise InputError(
            f"it holds no frames, and nothing with a {reader.profile.fields.msg_type[0]}; "
            "name its profile in EPISODED_PROFILE, or for a monitor's rows use `episoded backfill`"
        )
    if omissions.timeless and omissions.unreadable_times:
        raise InputError(_unreadable_time(omissions))
    if omissions.without_topic and all(
        "$destination" in str(each) for each in reader.profile.fields.msg_type
    ):
        raise InputError("it names no topic, and the profile takes the type from that; give it with --topic")


def _is_message(event: Event, reader: FieldReader) -> bool:
    """Whether it is a frame, or a bare message of the kind that the profile describes."""
    if event.headers is not None:
        return True
    try:
        payload, _ = parse(event.body)
    except Unreadable:
        return not unreadable_line(event)
    return bool(reader.msg_type(payload, event)) or "msg_type" in payload or "specversion" in payload


def _up_to_a_message(events: Iterator[Event], reader: FieldReader) -> Iterator[Event]:
    for event in events:
        yield event
        if _is_message(event, reader):
            return


def _steps_back(batch: list[Event]) -> timedelta:
    """The furthest that a bare message's time lies before that of the line above it."""
    times = [event.received_at for event in batch if event.headers is None]
    return max((earlier - later for earlier, later in pairwise(times)), default=timedelta())


@contextmanager
def opened(path: Path, purpose: str = "import") -> Iterator[BinaryIO]:
    try:
        stream = nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")
    except OSError as error:
        raise InputError(
            f"cannot read {path}: {error.strerror}; name a recording such as bus.jsonl"
        ) from error
    try:
        with stream as file:
            yield file
    except InputError as error:
        raise InputError(f"cannot {purpose} {path}: {error}") from error
