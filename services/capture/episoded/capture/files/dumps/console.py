"""What Kafka's console consumer prints: time, partition, offset, headers, key and value, each if it was asked for.

The first three have labels. The rest has neither labels nor quoting, so the value is found by its shape.
"""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

import orjson

from episoded.capture.files.dumps.record import Header, KafkaRecord, is_status_line
from episoded.capture.files.json_values import LONGEST_LINE

_LABELLED = re.compile(
    rb"(?:(CreateTime|LogAppendTime|Partition|Offset|Delivery|Epoch):(-?\d{1,19}|NOT_PRESENT)|NO_TIMESTAMP)"
).match
_SEPARATOR = re.compile(rb"\t|[ |,;:=#~>-]{1,8}").match
_KEY_AND_SEPARATOR = re.compile(rb'[^\s{"]+?( ?[|,;:=#~>-]{1,3} ?| )(?=\{)').match
_HEADER_NAME = rb"[A-Za-z_$][\w.$-]*:"
_NULL, _NO_HEADERS = b"null", b"NO_HEADERS"
_LINES_TO_TELL_BY = 20
_MOST_SEPARATORS = 200
_SCHEMA_PREFIX_BYTES = 5


class _Start(NamedTuple):
    """A record's first line, with the labelled columns read."""

    labels: dict[bytes, bytes]
    separator: bytes
    rest: bytes


def is_console_dump(start: bytes) -> bool:
    for line in start.splitlines()[:_LINES_TO_TELL_BY]:
        if _is_object(line) or line.strip() in (b"{", b"["):
            return False
        if _start_of(line):
            return True
    return False


def read_console(lines: Iterator[bytes]) -> Iterator[tuple[int, KafkaRecord | bytes]]:
    """Each record with its line number. Lines that belong to none are yielded as text."""
    start, first, more = None, 0, bytearray()
    for number, raw in enumerate(itertools.chain(lines, [b""]), 1):
        line = raw.removeprefix(codecs.BOM_UTF8)
        is_status = is_status_line(line)
        if start and raw and not _LABELLED(line) and not is_status and len(more) < LONGEST_LINE:
            more += raw
            continue
        if start:
            yield first, _record(start._replace(rest=start.rest + more))
        start, first, more = None if is_status else _start_of(line), number, bytearray()
        # A value may hold line breaks: it is binary, or indented JSON. It then runs up to the next record.
        if start and _whole_value_at(start) is not None:
            yield number, _record(start)
            start = None
        elif not start and not is_status and (text := line.strip(b" \t\r\n\x1a")):
            yield number, text


def _start_of(line: bytes) -> _Start | None:
    labels, separator, at = {}, b"", len(line) - len(line.lstrip(b" "))
    while label := _LABELLED(line, at):
        after = _SEPARATOR(line, label.end())
        separator = separator or (after[0] if after else b"")
        if not separator or not line.startswith(separator, label.end()):
            return None
        labels[label[1] or b""], at = label[2], label.end() + len(separator)
    if labels:
        return _Start(labels, separator, line[at:])
    keyed = _KEY_AND_SEPARATOR(line)
    start = _Start({}, keyed[1] if keyed and b"\t" not in line else b"\t", line)
    return start if _whole_value_at(start) else None


def _column_starts(start: _Start) -> list[int]:
    ends = (found.end() for found in re.finditer(re.escape(start.separator), start.rest))
    return [0, *itertools.islice(ends, _MOST_SEPARATORS)]


def _whole_value_at(start: _Start) -> int | None:
    for at in _column_starts(start):
        value = start.rest[at:]
        if value.strip() == _NULL or _is_object(
            value[_SCHEMA_PREFIX_BYTES:] if value[:1] == b"\0" else value
        ):
            return at
    return None


def _is_object(text: bytes) -> bool:
    try:
        return (
            text.lstrip().startswith(b"{")
            and orjson.loads(text.decode("latin-1").strip("\x1a\r\n")) is not None
        )
    except ValueError:
        return False


def _record(start: _Start) -> KafkaRecord:
    labels, separator, rest = start
    at = _whole_value_at(start)
    if at is None:
        columns = _column_starts(start)[:3]
        at = next((each for each in columns if rest[each : each + 1] == b"\0"), columns[-1])
        value = rest[at:].removesuffix(b"\n")
    else:
        value = rest[at:].rstrip(b" \t\r\n\x1a")
    headers, key = _headers_and_key(rest[: at - len(separator)], separator) if at else ([], None)
    numbers = {label.decode(): int(text) for label, text in labels.items() if text and text.isdigit()}
    return KafkaRecord(
        None if value == _NULL else value,
        None if key == _NULL else key,
        headers,
        partition=numbers.get("Partition"),
        offset=numbers.get("Offset"),
        timestamp=numbers.get("CreateTime", numbers.get("LogAppendTime")),
        log_append_time="LogAppendTime" in numbers,
    )


def _headers_and_key(text: bytes, separator: bytes) -> tuple[list[Header], bytes | None]:
    if text.startswith(_NO_HEADERS):
        return [], text[len(_NO_HEADERS + separator) :] if text != _NO_HEADERS else None
    if not re.match(_HEADER_NAME, text):
        return [], text
    listed, found, key = text.rpartition(separator)
    if found and separator != b":" and not (separator == b"," and re.match(_HEADER_NAME, key)):
        return _headers(listed), key
    # A column such as `order:17` may be a key or a header. It is kept as both, so that either selector finds it.
    headers = _headers(text)
    return headers, text if len(headers) == 1 and headers[0][0].isalpha() else None


def _headers(text: bytes) -> list[Header]:
    pairs = (each.partition(b":") for each in re.split(rb",(?=%s)" % _HEADER_NAME, text))
    return [(name.decode(errors="replace"), None if value == _NULL else value) for name, _, value in pairs]
