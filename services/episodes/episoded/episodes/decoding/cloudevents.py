"""CloudEvents, in structured and in binary mode. Capture has already split any batch."""

import base64
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import orjson

from episoded.capture.parsing.cloudevents import attributes_in, is_complete
from episoded.capture.parsing.payloads import LARGEST_BODY, Payload, Unreadable, parse
from episoded.episodes.decoding.selectors import PlainEnvelope, header
from episoded.store.events import encode_value

BodyParser = Callable[[bytes], tuple[Payload, bool]]


class CloudEvent(NamedTuple):
    attributes: Payload
    data: Payload


def from_headers(headers: str | None) -> Payload | None:
    """The attributes of a binary-mode event, whose body is its data."""
    if not headers or "specversion" not in headers.lower():
        return None
    return attributes_in(orjson.loads(headers))


def from_envelope(body: Payload, parse_data: BodyParser = parse) -> CloudEvent | None:
    """Where the data is not an object, the envelope stands for it."""
    if "specversion" not in body or not is_complete(body):
        return None
    data = body.get("data")
    if isinstance(encoded := body.get("data_base64"), str):
        with suppress(ValueError, Unreadable):
            data, _ = parse_data(base64.b64decode(encoded))
    return CloudEvent(body, data if isinstance(data, dict) else body)


def should_be_json(body: bytes, attributes: Payload, headers: str | None) -> bool:
    """Whether binary-mode data that is not a JSON object is damaged, and not just of another media type."""
    media_type = header(PlainEnvelope(headers=headers), "content-type") or attributes.get("datacontenttype")
    with suppress(ValueError):
        orjson.loads(body)
        return False
    return "json" in str(media_type) if media_type else body.lstrip().startswith(b"{")


def other_data(body: bytes) -> Payload:
    """Binary-mode data that is not a JSON object, as a structured event would hold it. Raises Unreadable."""
    if len(body) <= LARGEST_BODY:
        with suppress(ValueError, Unreadable):
            orjson.loads(body)
            return parse(b'{"data":%s}' % body)[0]
        text = encode_value(body)
        return {"data_base64": text["base64"]} if isinstance(text, dict) else {"data": text}
    return parse(body)[0]
