"""Tells which layout a file has, and splits it into entries: JSON objects, Kafka records, and text that is neither."""

import itertools
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import orjson

from episoded.capture.files.dumps import console, tables
from episoded.capture.files.dumps.fields import records_in
from episoded.capture.files.dumps.record import KafkaRecord, is_status_line
from episoded.capture.files.json_values import lines_in, open_text, split_values
from episoded.capture.parsing.lenient_json import RECORDING_LINE, parse_leniently


@dataclass(slots=True)
class Entry:
    line: int
    text: bytes
    value: dict[str, Any] | KafkaRecord | None


def read_entries(stream: BinaryIO) -> Iterator[Entry]:
    start, rest = open_text(stream)
    pieces: Iterator[tuple[int, KafkaRecord | bytes]]
    if header := tables.find_header(start):
        pieces = tables.read_table(lines_in(itertools.chain([start], rest)), header)
    elif console.is_console_dump(start):
        pieces = console.read_console(lines_in(itertools.chain([start], rest)))
    else:
        pieces = split_values(start, rest)
    for line, piece in pieces:
        if isinstance(piece, KafkaRecord):
            yield Entry(line, b"", piece)
        elif (value := parse_object(piece)) is None:
            if not is_status_line(piece):
                yield Entry(line, piece, None)
        elif records := records_in(value):
            yield from (Entry(line, b"", record) for record in _with_exact_bytes(records, piece))
        else:
            yield Entry(line, piece, value)


def parse_object(text: bytes) -> dict[str, Any] | None:
    try:
        value = orjson.loads(text)
    except ValueError:
        try:
            value = parse_leniently(text, RECORDING_LINE)
        except (ValueError, RecursionError):
            return None
    return value if isinstance(value, dict) else None


def _with_exact_bytes(records: list[KafkaRecord], text: bytes) -> list[KafkaRecord]:
    """kcat copies a binary value into its JSON byte for byte. Those bytes are not text in another encoding."""
    try:
        text.decode()
    except UnicodeDecodeError:
        fields = json.loads(
            text.decode(errors="surrogateescape"), strict=False, parse_int=RECORDING_LINE.integer
        )
        return records_in(fields) or records
    return records
