"""Recordings: files of frames, bare messages or Kafka records, turned into events."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, BinaryIO

import orjson

from episoded.capture.files.dumps.record import KafkaRecord
from episoded.capture.files.entries import Entry, read_entries
from episoded.capture.files.frames import from_frame, is_frame, split_batch, write_frame, written_time
from episoded.capture.parsing.payloads import Unreadable, parse
from episoded.capture.parsing.times import BEGINNING, UnreadableTime, parse_time
from episoded.store.events import PAST_SOURCES, Event, Kind, delivery_key, encode_headers, storable

__all__ = ["Omissions", "Stamper", "read_events", "unreadable_line", "write_frame"]

Stamper = Callable[[dict[str, Any]], datetime | None]
"""The time in a message's body. It may raise UnreadableTime."""
_LOOK_AHEAD_LINES = 100


@dataclass
class Omissions:
    """What the entries that were read so far did not tell, for the caller to report."""

    unreadable_times: int = 0
    first_unreadable_time: str | None = None
    timeless: int = 0
    """Messages that were given the time of the import."""
    without_topic: int = 0

    def note_unreadable_time(self, line: int, value: object) -> None:
        self.unreadable_times += 1
        self.first_unreadable_time = self.first_unreadable_time or f"line {line} has the time {value!r:.80}"


def read_events(
    stream: BinaryIO,
    source: str,
    now: datetime,
    stamp: Stamper = lambda _: None,
    name: str | None = None,
    *,
    topic: str | None = None,
    omissions: Omissions | None = None,
) -> Iterator[Event]:
    """One event for each entry, even for a line that cannot be read. `topic` is for entries that name none.

    With a live source, every event is received `now`. In an import, an entry is received at the time on its
    envelope, or else at its own `stamp`. With neither, it takes the time of the entry before it, or at the start
    of the file, that of the first entry that has one.
    """
    maker = _EventMaker(source, now, name, topic, omissions or Omissions())
    entries, omissions = read_entries(stream), maker.omissions
    if source not in PAST_SOURCES:
        for entry in entries:
            yield from maker.events(entry, None)
        return
    untimed, current_time = [], None
    for entry in itertools.islice(entries, _LOOK_AHEAD_LINES):
        if current_time := _time_of(entry, stamp, Omissions()):
            entries = itertools.chain([entry], entries)
            break
        untimed.append(entry)
    for entry in itertools.chain(untimed, entries):
        value = entry.value
        # This is the usual entry, whose time is read only once.
        if type(value) is dict and is_frame(value) and (recorded_at := parse_time(value.get("received_at"))):
            current_time = recorded_at
            yield from maker.of_frame(entry, value, recorded_at, recorded_at)
            continue
        current_time = _time_of(entry, stamp, omissions) or current_time
        omissions.timeless += current_time is None and entry.value is not None
        yield from maker.events(entry, current_time)


def unreadable_line(event: Event) -> str | None:
    """Such as "line 3 of a.jsonl", if `read_events` made the event from a line that is not a JSON object."""
    if not event.origin or '"line"' not in event.origin:
        return None
    origin = orjson.loads(event.origin)
    return f"line {origin['line']} of {origin.get('file') or 'the request'}" if "line" in origin else None


def _time_of(entry: Entry, stamp: Stamper, omissions: Omissions) -> datetime | None:
    value = entry.value
    try:
        if value is None:
            return None
        if isinstance(value, KafkaRecord):
            written = None if str(value.timestamp) in ("0", "-1") else value.timestamp
        elif is_frame(value):
            if moment := parse_time(value.get("received_at")):
                return moment
            written = written_time(value)
        else:
            return stamp(value)
        if moment := parse_time(written):
            return moment
        if written is not None:
            omissions.note_unreadable_time(entry.line, written)
        with suppress(Unreadable, RecursionError):
            body = (
                value.value
                if isinstance(value, KafkaRecord)
                else from_frame(value, "", None, BEGINNING, True).body
            )
            return stamp(parse(body)[0])
    except UnreadableTime as error:
        omissions.note_unreadable_time(entry.line, error.args[0])
    return None


@dataclass
class _EventMaker:
    source: str
    now: datetime
    file_name: str | None
    topic: str | None
    omissions: Omissions
    _repeats: Counter[bytes] = field(default_factory=Counter)

    def events(self, entry: Entry, at: datetime | None) -> list[Event]:
        value = entry.value
        if isinstance(value, KafkaRecord):
            return split_batch(self._from_record(value, at))
        if value is not None and is_frame(value):
            return self.of_frame(entry, value, at, parse_time(value.get("received_at")))
        return self._of_bare_message(entry, value, at)

    def of_frame(
        self, entry: Entry, frame: dict[str, Any], at: datetime | None, recorded_at: datetime | None
    ) -> list[Event]:
        try:
            event = from_frame(
                frame, self.source, recorded_at, at or self.now, self.source not in PAST_SOURCES
            )
            return [event] if "delivery_key" in frame else split_batch(event)
        except RecursionError:
            return self._of_bare_message(entry, None, at)

    def _of_bare_message(
        self, entry: Entry, value: dict[str, Any] | None, at: datetime | None
    ) -> list[Event]:
        """With no value, the entry is not a JSON object."""
        # The key uses the parsed content, so that the same file in another layout adds nothing. It also uses
        # the time, because a body with no stamp may be sent again later.
        place = (self.source, self.topic) if self.topic else (self.source,)
        key = self._counted(delivery_key(*place, at and at.timestamp(), body=_canonical(value, entry.text)))
        if value is not None:
            return [Event(self.source, Kind.MESSAGE, key, at or self.now, entry.text, self.topic)]
        origin = orjson.dumps({"file": self.file_name and storable(self.file_name), "line": entry.line})
        return [Event(self.source, Kind.MESSAGE, key, at or self.now, entry.text, origin=origin.decode())]

    def _from_record(self, record: KafkaRecord, at: datetime | None) -> Event:
        topic, broker_at = record.topic or self.topic, parse_time(record.timestamp)
        self.omissions.without_topic += topic is None
        is_past, headers = self.source in PAST_SOURCES, encode_headers(record.headers)
        stamp = broker_at and round((broker_at - BEGINNING) / timedelta(milliseconds=1))
        # This is the live source's key, so a dump of what was also recorded live adds nothing.
        place = (topic, record.partition, record.offset, stamp)
        key = delivery_key("kafka" if is_past else self.source, *place, body=record.value)
        if record.partition is None or record.offset is None:
            key = self._counted(delivery_key(key, record.key, headers, at and at.timestamp()))
        source = f"{self.source}:kafka" if is_past else self.source
        return Event(
            source, Kind.MESSAGE, key, at or self.now, record.value, topic, headers, broker_at, record.origin
        )

    def _counted(self, content: bytes) -> bytes:
        """Equal entries in one file are different deliveries."""
        self._repeats[content] += 1
        return delivery_key(content, self._repeats[content])


def _canonical(value: dict[str, Any] | None, text: bytes) -> bytes:
    try:
        return text if value is None else orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except TypeError:
        return text
