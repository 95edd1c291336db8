"""CloudEvents, in structured and in binary mode."""

from typing import NamedTuple

import orjson

from episoded.capture.parsing.payloads import Payload

_REQUIRED = ("specversion", "id", "source", "type")
_PREFIXES = ("ce_", "ce-")


class CloudEvent(NamedTuple):
    attributes: Payload
    data: Payload


def from_headers(headers: str | None) -> Payload | None:
    """The attributes of a binary-mode event, whose body is its data."""
    if not headers or "specversion" not in headers:
        return None
    named = orjson.loads(headers).items()
    return _complete({name[3:].lower(): value for name, value in named if name.lower().startswith(_PREFIXES)})


def from_envelope(body: Payload) -> CloudEvent | None:
    if "specversion" not in body or not _complete(body):
        return None
    data = body.get("data")
    return CloudEvent(body, data if isinstance(data, dict) else body)


def _complete(attributes: Payload) -> Payload | None:
    return attributes if all(isinstance(attributes.get(name), str) for name in _REQUIRED) else None
