"""A message's headers and key, as values that a `Masker` can walk. Pure."""

from typing import Any

import orjson

from episoded.capture.parsing.payloads import Payload
from episoded.episodes.decoding.selectors import Envelope, readable
from episoded.episodes.masking.masker import Found, Masker
from episoded.schemas.selectors import HEADER, KEY


def find_values(masker: Masker, payload: Payload, envelope: Envelope) -> Found:
    found: Found = {}
    masker.find(payload, "", found)
    masker.find(headers_of(envelope, masker), HEADER, found)
    masker.find(key_of(envelope, masker), KEY, found)
    return found


def headers_of(envelope: Envelope, masker: Masker) -> Payload:
    headers = orjson.loads(envelope.headers or "{}")
    return {name: _as_selected(value, f"{HEADER}.{name}", masker) for name, value in headers.items()}


def key_of(envelope: Envelope, masker: Masker) -> Any:
    return _as_selected(orjson.loads(envelope.origin or "{}").get("key"), KEY, masker)


def _as_selected(value: Any, path: str, masker: Masker) -> Any:
    """Masked bytes get one token: that of the value which a selector reads from them."""
    return readable(value) if masker.hides([path]) else value
