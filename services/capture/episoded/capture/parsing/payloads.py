"""A body's bytes as a JSON object that PostgreSQL and any strict reader will accept."""

import re
from typing import Any

import orjson

from episoded.capture.parsing.lenient_json import PAYLOAD, parse_leniently
from episoded.store.events import storable

LARGEST_BODY = 4 * 2**20
DEEPEST = 100
PREFIX_BYTES = 5
GZIP_START = b"\x1f\x8b"
Payload = dict[str, Any]

# Valid JSON that jsonb refuses: an exponent, or a run of digits, beyond the range of its numbers.
_SHAPES = bytes.maketrans(b"123456789E+", b"000000000e-")
_HUGE_NUMBER = re.compile(rb"e-?0{5,}[\s,}\]]|\.0{6000}").search
_BEGINS_AN_OBJECT = re.compile(rb'\s*\{\s*["}]').match
# A search for one byte, given as a number, is ten times as quick as any other.
_BACKSLASH, _BRACKET, _BRACE = b"\\[{"
_TOO_DEEP = f"the body is nested more than {DEEPEST} levels deep"


class Unreadable(Exception):
    """Its text is the reason shown in `rejects`."""


def parse(body: bytes | None) -> tuple[Payload, bool]:
    """The payload, and whether it had to be repaired."""
    if not body:
        raise Unreadable("a tombstone, with no body" if body is None else "the body is empty")
    if len(body) > LARGEST_BODY:
        raise Unreadable(f"the body has {len(body):,} bytes; the limit is {LARGEST_BODY // 2**20} MiB")
    if body[0] == 0 and has_prefixed_json(body):
        return parse(body[PREFIX_BYTES:])[0], True
    try:
        value = orjson.loads(body)
        faulty = (_BACKSLASH in body and b"\\u0000" in body) or _has_huge_number(body)
    except ValueError:
        value, faulty = _parse_leniently(body), True
    is_nested = _BRACKET in body or body.find(_BRACE, 1) > 0
    if is_nested and body.count(_BRACKET) + body.count(_BRACE) > DEEPEST and _too_deep(value):
        raise Unreadable(_TOO_DEEP)
    if type(value) is not dict:
        raise Unreadable("the body is JSON, but not an object")
    return (_repair(value) if faulty else value), faulty


def has_prefixed_json(body: bytes) -> bool:
    """Whether JSON follows a schema registry's prefix: a zero byte, and the schema's id in four bytes.

    No Protobuf body begins so. An Avro body can, but it does not also end with a brace unless by great chance.
    """
    return (
        body[:1] == b"\0"
        and _BEGINS_AN_OBJECT(body, PREFIX_BYTES) is not None
        and body.rstrip().endswith(b"}")
    )


def _has_huge_number(body: bytes) -> bool:
    shapes = body.translate(_SHAPES)
    # These cheap checks come first, because the regular expression takes longer than parsing the body.
    suspect = shapes.rfind(b"e00000") >= 0 or shapes.rfind(b"e-00000") >= 0 or len(body) > 6000
    return suspect and bool(_HUGE_NUMBER(shapes))


def _parse_leniently(body: bytes) -> Any:
    if body.startswith(GZIP_START):
        raise Unreadable("the body is gzipped")
    try:
        return parse_leniently(body, PAYLOAD)
    except RecursionError:
        raise Unreadable(_TOO_DEEP) from None
    except ValueError as error:
        raise Unreadable(f"the body is not JSON: {error}") from None


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST):
        level = [
            item
            for holder in level
            if isinstance(holder, dict | list)
            for item in (holder.values() if isinstance(holder, dict) else holder)
            if isinstance(item, dict | list)
        ]
    return bool(level)


def _repair(value: Any) -> Any:
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        return {storable(key): _repair(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_repair(item) for item in value]
    return value
