"""Which schema a binary body may need. A schema is named by its id in a registry, or by the topic that it is for."""

from typing import NamedTuple
from uuid import UUID

import orjson

from episoded.capture.parsing.payloads import has_prefixed_json
from episoded.store.events import Event, Kind, decode_value

ID, GUID, TOPIC = "id:", "guid:", "topic:"
# Confluent's serializers can put the prefix in this header instead of in the body.
_HEADER = "__value_schema_id"
_JSON_ENDS = (b"}", b"}\n", b"}\r\n")


class Wanted(NamedTuple):
    name: str
    data: bytes
    """The body, less any prefix."""
    is_framed: bool
    """A registry's serializer wrote it, so Protobuf data begins with the indexes of its message type."""


def may_need_schema(event: Event) -> bool:
    """Cheap, because it is asked of every event."""
    body = event.body
    if not body or (body[0] == 0x7B and body.endswith(_JSON_ENDS)):
        return False
    return event.kind == Kind.MESSAGE and not has_prefixed_json(body)


def wanted_by(event: Event) -> list[Wanted]:
    """The schemas that may fit, the likelier first."""
    if not event.body or not may_need_schema(event):
        return []
    wanted = []
    if named := _split_prefix(_prefix_in_header(event.headers)):
        wanted.append(Wanted(named[0], named[1] + event.body, True))
    elif named := _split_prefix(event.body):
        wanted.append(Wanted(*named, True))
    if event.destination:
        # An Avro body with no prefix may begin with a zero byte by chance, so both readings are tried.
        topic = TOPIC + event.destination[:255]
        wanted += [Wanted(topic, event.body, False), *(each._replace(name=topic) for each in wanted)]
    return wanted


def describe(name: str) -> str:
    kind, _, rest = name.partition(":")
    return f"the schema for {rest}" if f"{kind}:" == TOPIC else f"schema {rest}"


def _split_prefix(data: bytes) -> tuple[str, bytes] | None:
    if data[:1] == b"\0" and len(data) >= 5:
        return f"{ID}{int.from_bytes(data[1:5])}", data[5:]
    if data[:1] == b"\1" and len(data) >= 17:
        return f"{GUID}{UUID(bytes=data[1:17])}", data[17:]
    return None


def _prefix_in_header(headers: str | None) -> bytes:
    if not headers or _HEADER not in headers:
        return b""
    value = orjson.loads(headers).get(_HEADER)
    value = value[-1] if value and isinstance(value, list) else value
    return decode_value(value) or b""
