"""The attributes of CloudEvents, as each protocol binding carries them."""

import re
from typing import Any
from urllib.parse import unquote

import orjson

from episoded.store.events import storable

REQUIRED = ("specversion", "id", "source", "type")
# Kafka's binding; HTTP's and NATS's; AMQP's two; and MQTT's, which has no prefix.
_VERSION_HEADER = re.compile(r"(?i)(ce_|ce-|cloudevents[:_]|)specversion").fullmatch


def is_complete(attributes: object) -> bool:
    return isinstance(attributes, dict) and all(isinstance(attributes.get(name), str) for name in REQUIRED)


def attributes_in(headers: dict[str, Any]) -> dict[str, Any] | None:
    """The attributes of a binary-mode event, whose body is its data."""
    prefixes = {found[1].lower() for found in map(_VERSION_HEADER, headers) if found}
    if not prefixes:
        return None
    prefixes |= {"ce_", "ce-"}
    attributes = {}
    for name, value in headers.items():
        name = name.lower()
        for prefix in prefixes:
            if name.startswith(prefix):
                is_escaped = prefix == "ce-" and isinstance(value, str)
                attributes[name.removeprefix(prefix)] = _unescaped(value) if is_escaped else value
    return attributes if is_complete(attributes) else None


def batch_in(body: bytes) -> list[bytes]:
    """The envelopes of a batch; none if the body is anything else."""
    try:
        batch = orjson.loads(body) if b'"specversion"' in body else None
        return list(map(orjson.dumps, batch)) if type(batch) is list and all(map(is_complete, batch)) else []
    except (ValueError, TypeError):
        return []


def _unescaped(value: str) -> str:
    """HTTP and NATS percent-encode a value, and HTTP may also put it in quotes."""
    if len(value) > 1 and value[0] == value[-1] == '"':
        value = re.sub(r"\\(.)", r"\1", value[1:-1])
    return storable(unquote(value))
