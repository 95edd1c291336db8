"""Recordings: files of frames or bare messages, turned into events and back."""

import base64
import binascii
import itertools
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any, BinaryIO

import orjson

from episoded.capture.files.json_values import split_values
from episoded.capture.parsing.lenient_json import RECORDING_LINE, parse_leniently
from episoded.capture.parsing.times import parse_time
from episoded.store.events import PAST_SOURCES, Event, Kind, delivery_key, encode_headers, storable

Stamper = Callable[[dict[str, Any]], datetime | None]
# What a file may carry besides messages. A client of the HTTP route may send none of these.
_EXPORTED_KINDS = (Kind.GAP, Kind.ROW, Kind.ACK, Kind.PROFILE)
_Line = tuple[int, bytes, dict[str, Any] | None]
_LOOKED_AHEAD = 100
_SOURCE = re.compile("[a-z]{1,20}")
_KEY = re.compile("[0-9a-f]{32}")


def read_events(
    stream: BinaryIO, source: str, now: datetime, stamp: Stamper = lambda _: None, name: str | None = None
) -> Iterator[Event]:
    """One event a line. A line that is no JSON object is kept too.

    A live source receives everything `now`. In an import, a bare message counts as received at its own
    `stamp`, or with none, together with the line before it; the first lines, with the first that has one.
    """
    live = source not in PAST_SOURCES
    lines: Iterator[_Line] = ((number, text, _parse(text)) for number, text in split_values(stream))
    told_at = None
    if not live:
        told_at, lines = _first_time(lines, stamp)
    repeats: Counter[bytes] = Counter()
    for number, text, value in lines:
        if value is not None and _is_frame(value):
            try:
                event = _from_frame(value, source, told_at or now, live)
            except RecursionError:
                value = None
            else:
                told_at = None if live else event.received_at
                yield event
                continue
        if value is not None and not live:
            told_at = stamp(value) or told_at
        # By content, so that another layout adds nothing; and by time, as a body with no stamp may recur.
        content = delivery_key(source, told_at and told_at.timestamp(), body=_canonical(value, text))
        repeats[content] += 1
        origin = (
            None
            if value is not None
            else orjson.dumps({"file": name and storable(name), "line": number}).decode()
        )
        yield Event(
            source, Kind.MESSAGE, delivery_key(content, repeats[content]), told_at or now, text, origin=origin
        )


def _first_time(lines: Iterator[_Line], stamp: Stamper) -> tuple[datetime | None, Iterator[_Line]]:
    """Looks ahead for it, and gives the lines back."""
    read: list[_Line] = []
    for line in itertools.islice(lines, _LOOKED_AHEAD):
        read.append(line)
        if (value := line[2]) and (
            at := parse_time(value.get("received_at")) if _is_frame(value) else stamp(value)
        ):
            return at, itertools.chain(read, lines)
    return None, itertools.chain(read, lines)


def unreadable_line(event: Event) -> str | None:
    """Where it stood, for an event that `read_events` made of a line that is no JSON object."""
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
    # Where the broker's id and time are given, they name the delivery, whoever recorded it and when.
    get = headers.get
    identity = (get("message-id"), get("timestamp"), get("ce_id"), get("ce_source"))
    when = None if identity[0] and identity[1] else recorded_at and recorded_at.timestamp()
    key = delivery_key(source, when, destination, identity, body=body)
    origin = None
    if isinstance(exported := frame.get("delivery_key"), str) and _KEY.fullmatch(exported):
        key = delivery_key(source, exported) if live else bytes.fromhex(exported)
        # Equal bodies through two sources are one message, and must stay so.
        if not live and (first := frame.get("source")) != source and _SOURCE.fullmatch(str(first)):
            source = f"{source}:{first}"
        if not live and isinstance(frame.get("origin"), dict):
            origin = _encode(frame["origin"])
    kind = frame["kind"] if not live and frame.get("kind") in _EXPORTED_KINDS else Kind.MESSAGE
    received_at = fallback if live else recorded_at or broker_at or fallback
    return Event(source, kind, key, received_at, body, destination, encoded, broker_at, origin)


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
