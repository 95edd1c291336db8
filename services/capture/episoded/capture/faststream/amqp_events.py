"""Turns RabbitMQ's deliveries into events. Pure, but for the random end of a new key."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import orjson
from aio_pika.abc import AbstractIncomingMessage

from episoded.capture.faststream.amqp_decoding import amqp_time
from episoded.capture.faststream.settings import TRACE
from episoded.store.events import Event, Kind, delivery_key, encode_headers, storable

SOURCE = "rabbitmq"
_CONTENT_BYTES = 8
# Each property that is kept, with the name of its header.
_PROPERTIES = {"content_type": "content-type"} | {
    name: name
    for name in ("content_encoding", "correlation_id", "reply_to", "message_id", "type", "user_id", "app_id")
}
_NUMBERS = ("delivery_mode", "priority")
_NOT_JSON = str | bytes | bytearray | datetime | None
_REST_OF_SECOND = timedelta(milliseconds=999)


class DeliveryKeys:
    """RabbitMQ numbers no message. So a key begins with a hash of the content, and ends at random.

    A redelivery takes the key of a recent event with the same content, if there is one that none has taken.
    """

    def __init__(self, recent: Iterable[bytes]) -> None:
        self._recent: dict[bytes, list[bytes]] = defaultdict(list)
        for key in recent:
            self._recent[key[:_CONTENT_BYTES]].append(key)

    def key_for(self, content: bytes, redelivered: bool) -> bytes:
        start = content[:_CONTENT_BYTES]
        if redelivered and (known := self._recent.get(start)):
            return known.pop()
        return start + os.urandom(len(content) - _CONTENT_BYTES)


class _Published(NamedTuple):
    exchange: str
    routing_key: str
    properties: Mapping[str, Any]
    headers: Mapping[str, Any]
    stamp: datetime | None


def as_event(message: AbstractIncomingMessage, keys: DeliveryKeys, received_at: datetime) -> Event:
    exchange, routing_key, properties, headers, stamp = _as_published(message)
    named = {label: properties[name] for name, label in _PROPERTIES.items() if properties.get(name)}
    encoded = encode_headers((name, _as_text(value)) for name, value in {**named, **headers}.items())
    exchange, routing_key = storable(exchange), storable(routing_key)
    content = delivery_key(
        SOURCE, exchange, routing_key, encoded, stamp and stamp.isoformat(), body=message.body
    )
    if stamp and not stamp.microsecond:
        # AMQP's timestamp has whole seconds, so the latest time that fits it is taken.
        stamp = max(stamp, min(stamp + _REST_OF_SECOND, received_at))
    origin: dict[str, Any] = {"exchange": exchange, "routing_key": routing_key}
    # What a resend needs to publish the message as it was.
    details = {name: properties.get(name) for name in _NUMBERS} | {
        "properties": [name for name in named if name not in headers],
        "json_headers": [
            storable(name) for name, value in headers.items() if not isinstance(value, _NOT_JSON)
        ],
    }
    return Event(
        SOURCE,
        Kind.MESSAGE,
        keys.key_for(content, bool(message.redelivered)),
        received_at,
        message.body,
        routing_key or exchange,
        encoded,
        stamp,
        orjson.dumps(origin | {name: value for name, value in details.items() if value}).decode(),
    )


def _as_published(message: AbstractIncomingMessage) -> _Published:
    """A copy from tracing has the original's address and properties among its headers."""
    headers: dict[str, Any] = message.headers
    if message.exchange != TRACE:
        properties = {name: getattr(message, name) for name in (*_PROPERTIES, *_NUMBERS)}
        address = message.exchange or "", message.routing_key or ""
        return _Published(*address, properties, headers, message.timestamp)
    properties = headers["properties"]
    stamp = amqp_time(properties["timestamp"]) if "timestamp" in properties else None
    exchange, routing_key = (
        each.decode(errors="backslashreplace") if isinstance(each, bytes) else each
        for each in (headers["exchange_name"], headers["routing_keys"][0])
    )
    return _Published(exchange, routing_key, properties, properties.get("headers") or {}, stamp)


def _as_text(value: object) -> str | bytes | None:
    """AMQP also has numbers, times, lists and tables."""
    if isinstance(value, bytearray):
        return bytes(value)
    if isinstance(value, datetime):
        return value.isoformat()
    return value if isinstance(value, str | bytes | None) else json.dumps(value, default=str)
