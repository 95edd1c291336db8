"""A frame: one event as a line of JSON, with its time, destination and headers."""

import base64
import binascii
import json
import re
from datetime import datetime
from typing import Any

import orjson

from episoded.capture.parsing.cloudevents import attributes_in, batch_in
from episoded.capture.parsing.times import parse_time
from episoded.store.events import Event, Kind, delivery_key, encode_headers, storable

# What a file may carry besides messages. A client of the HTTP route may send none of these.
_EXPORTED_KINDS = (
    Kind.GAP,
    Kind.ROW,
    Kind.NOTIFICATION,
    Kind.GROUP,
    Kind.ACK,
    Kind.MUTE,
    Kind.RESEND,
    Kind.PROFILE,
    Kind.SCHEMA,
)
_MESSAGE = Kind.MESSAGE
_SOURCE = re.compile("[a-z]{1,20}")
_KEY = re.compile("[0-9a-f]{32}")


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


def is_frame(value: dict[str, Any]) -> bool:
    if "body" not in value or "msg_type" in value:
        return False
    return "received_at" in value or "headers" in value or value.keys() <= {"body", "destination"}


def from_frame(
    frame: dict[str, Any], source: str, recorded_at: datetime | None, fallback: datetime, live: bool
) -> Event:
    """`recorded_at` is the frame's `received_at`, if that can be read."""
    headers = frame.get("headers")
    if not isinstance(headers, dict):
        headers = {}
    destination = frame.get("destination") or headers.get("destination")
    destination = storable(destination) if isinstance(destination, str) else None
    broker_at = parse_time(frame["broker_at"]) if "broker_at" in frame else _broker_time(headers, recorded_at)
    body, encoded = _body(frame), _encode(headers)
    # The broker's id and time, if given, identify the delivery, so two recordings of it get the same key.
    get = headers.get
    identity = (get("message-id"), get("timestamp"), get("ce_id"), get("ce_source"))
    when = None if identity[0] and identity[1] else recorded_at and recorded_at.timestamp()
    key = delivery_key(source, when, destination, identity, body=body)
    origin = _origin(frame["origin"], live) if "origin" in frame else None
    if origin:
        key = delivery_key(key, _encode(dict(sorted(origin.items()))))
    if isinstance(exported := frame.get("delivery_key"), str) and _KEY.fullmatch(exported):
        key = delivery_key(source, exported) if live else bytes.fromhex(exported)
        # The original source is kept, because equal bodies from two sources count as one message.
        if not live and (first := frame.get("source")) != source and _SOURCE.fullmatch(str(first)):
            source = f"{source}:{first}"
    kind = frame["kind"] if "kind" in frame and not live and frame["kind"] in _EXPORTED_KINDS else _MESSAGE
    received_at = fallback if live else recorded_at or broker_at or fallback
    place = None if origin is None else _encode(origin)
    return Event(source, kind, key, received_at, body, destination, encoded, broker_at, place)


def written_time(frame: dict[str, Any]) -> object:
    """The first of the frame's times that can be read, or else the first that it has."""
    headers = frame["headers"] if isinstance(frame.get("headers"), dict) else {}
    given = [
        frame.get("received_at"),
        frame.get("broker_at"),
        headers.get("timestamp"),
        (attributes_in(headers) or {}).get("time"),
    ]
    return next(filter(parse_time, given), None) or next(filter(None, given), None)


def split_batch(event: Event) -> list[Event]:
    """One event for each CloudEvent, if the body is a batch of them."""
    if not event.body or event.body[:1] == b"{" or not (envelopes := batch_in(event.body)):
        return [event]
    return [
        event._replace(key=delivery_key(event.key, number), body=envelope)
        for number, envelope in enumerate(envelopes)
    ]


def _origin(origin: object, live: bool) -> dict[str, Any] | None:
    """A client of the HTTP route may give a record key, but no place in a partition."""
    if not isinstance(origin, dict):
        return None
    return {
        name: value for name, value in origin.items() if name == "key" or not (live or name == "read_again")
    }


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
