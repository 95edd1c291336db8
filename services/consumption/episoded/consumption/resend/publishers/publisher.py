"""What a resend asks of a broker."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

import orjson

from episoded.store.events import Event, decode_value


class Refused(Exception):
    """The broker has certainly not taken the message. After any other error, it may have."""


class Outgoing(NamedTuple):
    destination: str
    body: bytes | None
    headers: list[tuple[str, bytes | None]]
    key: bytes | None
    origin: Mapping[str, Any]
    """Where the broker held the original."""
    is_redirected: bool

    @classmethod
    def of(cls, original: Event, destination: str) -> "Outgoing":
        origin = orjson.loads(original.origin or "{}")
        is_redirected = destination != original.destination
        headers, key = list(_headers(original.headers or "{}")), _as_bytes(origin.get("key"))
        return cls(destination, original.body, headers, key, origin, is_redirected)


class Publish(Protocol):
    async def __call__(self, message: Outgoing, /) -> None:
        """Returns once the broker has confirmed that it has the message."""


Connect = Callable[[], AbstractAsyncContextManager[Publish]]


def _headers(encoded: str) -> Iterator[tuple[str, bytes | None]]:
    for name, values in orjson.loads(encoded).items():
        for value in values if isinstance(values, list) else [values]:
            yield name, _as_bytes(value)


def _as_bytes(value: Any) -> bytes | None:
    """A recording may also give a number or a table, which goes as JSON."""
    raw = decode_value(value)
    return orjson.dumps(value) if raw is None and value is not None else raw
