"""Recordings: files of frames or bare messages, turned into events and back."""

import base64
import binascii
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, BinaryIO, NamedTuple

import orjson

from episoded.capture.files.json_values import split_values
from episoded.capture.parsing.lenient_json import RECORDING_LINE, parse_leniently
from episoded.capture.parsing.times import parse_time
from episoded.store.events import PAST_SOURCES, Event, Kind, delivery_key, encode_headers, storable

Stamper = Callable[[dict[str, Any]], datetime | None]
# What a file may carry besides messages. A client of the HTTP route may send none of these.
_EXPORTED_KINDS = (Kind.GAP, Kind.ROW, Kind.NOTIFICATION, Kind.ACK, Kind.PROFILE)
_LOOK_AHEAD_LINES = 100
_SOURCE = re.compile("[a-z]{1,20}")
_KEY = re.compile("[0-9a-f]{32}")


class _Line(NamedTuple):
    number: int
    text: bytes
    value: dict[str, Any] | None  # None if the text is not a JSON object


def read_events(
    stream: BinaryIO, source: str, now: datetime, stamp: Stamper = lambda _: None, name: str | None = None
) -> Iterator[Event]:
    """One event for each line, even for a line that is not a JSON object.

    With a live source, every event is received `now`. In an import, a bare message is received at its own
    `stamp`. With no stamp, it takes the time of the line before it, or at the start of the file, that of
    the first line that has one.
    """
    live = source not in PAST_SOURCES
    lines: Iterator[_Line] = (_Line(number, text, _parse(text)) for number, text in split_values(stream))
    current_time = None
    if not live:
        current_time, lines = _first_time(lines, stamp)
    repeats: Counter[bytes] = Counter()
    for line in lines:
        text, value = line.text, line.value
        if value is not None and _is_frame(value):
            try:
                event = _from_frame(value, source, current_time or now, live)
            except RecursionError:
                value = None
            else:
                current_time = None if live else event.received_at
                yield event
                continue
        if value is not None and not live:
            current_time = stamp(value) or current_time
        # The key uses the parsed content, so that the same file in another layout adds nothing. It also uses
        # the time, because a body with no stamp may be sent again later.
        content = delivery_key(
            source, current_time and current_time.timestamp(), body=_canonical(value, text)
        )
        repeats[content] += 1
        origin = (
            None
            if value is not None
            else orjson.dumps({"file": name and storable(name), "line": line.number}).decode()
        )
        yield Event(
            source,
            Kind.MESSAGE,
            delivery_key(content, repeats[content]),
            current_time or now,
            text,
            origin=origin,
        )


def _first_time(lines: Iterator[_Line], stamp: Stamper) -> tuple[datetime | None, Iterator[_Line]]:
    """The first time in the first lines, and an iterator that still yields all of the lines."""
    read: list[_Line] = []
    for line in itertools.islice(lines, _LOOK_AHEAD_LINES):
        read.append(line)
        if (value := line.value) and (
            at := parse_time(value.get("received_at")) if _is_frame(value) else stamp(value)
        ):
            return at, itertools.chain(read, lines)
    return None, itertools.chain(read, lines)


def unreadable_line(event: Event) -> str | None:
    """Such as "line 3 of a.jsonl", if `read_events` made the event from a line that is not a JSON object."""
    origin = orjson.loads(event.origin) if event.origin else {}
    return f"line {origin['line']} of {origin.get('file') or 'the request'}" if "line" in origin else None


def write_frame(event: Event) -> bytes:
    """The line from which `read_events` makes this event again."""
    frame: dict[str, Any] = {
        "received_at": event.received_at,
        "destination": event.destination,
        "headers": orjson.loads(event.headers or "{}"),
        "delivery_key": event.key.hex(),
        "source": event.source.rpartition(":")[2],
    }
    if event.origin:
        frame["origin"] = orjson.loads(event.origin)
    try:
        frame["body"] = None if event.body is None else event.body.decode()
    except UnicodeDecodeError:
        frame |= {"body": None, "body_base64": base64.b64encode(event.body or b"").decode()}
    if event.kind != Kind.MESSAGE:
        frame["kind"] = event.kind
    elif event.broker_at != _broker_time(frame["headers"], event.received_at):
        frame["broker_at"] = event.broker_at
    return orjson.dumps(frame) + b"\n"


def _parse(text: bytes) -> dict[str, Any] | None:
    try:
        value = orjson.loads(text)
    except ValueError:
        try:
            value = parse_leniently(text, RECORDING_LINE)
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None


def _canonical(value: dict[str, Any] | None, text: bytes) -> bytes:
    try:
        return text if value is None else orjson.dumps(value, option=orjson.OPT_SORT_KEYS)
    except TypeError:
        return text


def _is_frame(value: dict[str, Any]) -> bool:
    if "body" not in value or "msg_type" in value:
        return False
    return "received_at" in value or "headers" in value or value.keys() <= {"body", "destination"}


def _from_frame(frame: dict[str, Any], source: str, fallback: datetime, live: bool) -> Event:
    headers = frame.get("headers")
    if not isinstance(headers, dict):
        headers = {}
    destination = frame.get("destination") or headers.get("destination")
    destination = storable(destination) if isinstance(destination, str) else None
    recorded_at = parse_time(frame.get("received_at"))
    broker_at = parse_time(frame["broker_at"]) if "broker_at" in frame else _broker_time(headers, recorded_at)
    body, encoded = _body(frame), _encode(headers)
    # The broker's id and time, if given, identify the delivery, so two recordings of it get the same key.
    get = headers.get
    identity = (get("message-id"), get("timestamp"), get("ce_id"), get("ce_source"))
    when = None if get("message-id") and get("timestamp") else recorded_at and recorded_at.timestamp()
    key = delivery_key(source, when, destination, identity, body=body)
    origin = _origin(frame, live)
    if origin:
        key = delivery_key(key, origin)
    if isinstance(exported := frame.get("delivery_key"), str) and _KEY.fullmatch(exported):
        key = delivery_key(source, exported) if live else bytes.fromhex(exported)
        # The original source is kept, because equal bodies from two sources count as one message.
        if not live and (first := frame.get("source")) != source and _SOURCE.fullmatch(str(first)):
            source = f"{source}:{first}"
    kind = frame["kind"] if not live and frame.get("kind") in _EXPORTED_KINDS else Kind.MESSAGE
    received_at = fallback if live else recorded_at or broker_at or fallback
    return Event(source, kind, key, received_at, body, destination, encoded, broker_at, origin)


def _origin(frame: dict[str, Any], live: bool) -> str | None:
    """A client of the HTTP route may give a record key, but no place in a partition."""
    origin = frame.get("origin")
    if not isinstance(origin, dict):
        return None
    return _encode({name: origin[name] for name in sorted(origin) if name == "key" or not live})


def _broker_time(headers: dict[str, Any], recorded_at: datetime | None) -> datetime | None:
    return parse_time(headers.get("timestamp")) or recorded_at


def _body(frame: dict[str, Any]) -> bytes | None:
    body = frame["body"]
    if isinstance(body, str):
        return body.encode(errors="surrogatepass")
    if body is not None:
        return json.dumps(body).encode()
    if isinstance(encoded := frame.get("body_base64"), str):
        try:
            return base64.b64decode(encoded, validate=True)
        except (binascii.Error, ValueError):
            return encoded.encode(errors="surrogatepass")
    return None


def _encode(headers: dict[str, Any]) -> str:
    try:
        text = orjson.dumps(headers).decode()
        if "\\u0000" not in text:
            return text
    except TypeError:
        pass
    return encode_headers(
        (name, value if isinstance(value, str | None) else json.dumps(value))
        for name, value in headers.items()
    )
