"""Lets pamqp read any message that RabbitMQ accepts.

It raises on a name or id that is not UTF-8, and on a timestamp in microseconds or nanoseconds. That ends the
connection, so the message would come again for ever. There is no hook for this, so its decoders are replaced.
"""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pamqp import decode

_LAST_SECOND = 2**32


class _Escaping(bytes):
    def __getitem__(self, index: Any) -> Any:
        return _Escaping(bytes(self)[index]) if isinstance(index, slice) else bytes(self)[index]

    def decode(self, encoding: str = "utf-8", errors: str = "backslashreplace") -> str:
        return bytes(self).decode(encoding, errors)


def _with_any_text(decoder: Callable[[bytes], Any], value: bytes) -> Any:
    try:
        return decoder(value)
    except UnicodeDecodeError:
        return decoder(_Escaping(value))


def amqp_time(number: float) -> datetime:
    """AMQP says seconds since 1970, but publishers also write smaller units."""
    while number >= _LAST_SECOND:
        number /= 1000
    return datetime.fromtimestamp(max(number, 0), UTC)


def _timestamp(value: bytes) -> tuple[int, datetime]:
    return 8, amqp_time(int.from_bytes(value[:8]))


def accept_any_message() -> None:
    decode.METHODS["shortstr"] = partial(_with_any_text, decode.short_str)
    decode.METHODS["table"] = partial(_with_any_text, decode.field_table)
    decode.METHODS["timestamp"] = decode.TABLE_MAPPING[b"T"] = _timestamp
