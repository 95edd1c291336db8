"""Ids and names, taken from the fields of a payload."""

import hashlib
from typing import Any

from episoded.capture.parsing.payloads import Payload
from episoded.schemas.patterns import search

LONGEST_NAME = 255  # bytes; a PostgreSQL index entry holds 2,704, and some indexes have five names


def as_name(value: object) -> str | None:
    """An id as text, whether it was sent as text or as a number, and short enough to index."""
    if type(value) is str:
        raw = value.encode()
        if len(raw) <= LONGEST_NAME:
            return value or None
        return f"{raw[: LONGEST_NAME - 19].decode(errors='ignore')}…{hashlib.sha256(raw).hexdigest()[:16]}"
    if type(value) is int:
        return str(value)
    if type(value) is float:
        return as_name(str(int(value)) if value.is_integer() else str(value))
    return None


def look_up(payload: Payload, field: str) -> Any:
    value: Any = payload.get(field)
    if value is None and "." in field:
        value = payload
        for key in field.split("."):
            if type(value) is not dict:
                return None
            value = value.get(key)
    return value


def cut_down(text: str | None, pattern: str | None) -> str | None:
    """Raises PatternTooSlow."""
    if text is None or pattern is None:
        return text
    found = search(pattern, text)
    if found is None:
        return None
    return ("".join(found.groups("")) if found.re.groups else found[0]) or None
