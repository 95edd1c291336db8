"""Dumps in CSV, as the web consoles export them and as a spreadsheet saves them again."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from episoded.capture.files.dumps.fields import parts_named, read_record
from episoded.capture.files.dumps.record import KafkaRecord
from episoded.capture.files.json_values import LONGEST_LINE
from episoded.schemas.errors import InputError

_MOST_TITLE_LINES = 10
_LONGEST_HEADER = 2000


class Header(NamedTuple):
    line: int
    delimiter: str
    names: tuple[str, ...]


def find_header(start: bytes) -> Header | None:
    for number, line in enumerate(start.splitlines()[:_MOST_TITLE_LINES], 1):
        if line.lstrip().startswith((b"{", b"[")):
            return None
        for delimiter in ",;\t|":
            names = tuple(name.strip('" ') for name in _text(line[:_LONGEST_HEADER]).split(delimiter))
            if (parts := parts_named(names)) and "value" in parts:
                return Header(number, delimiter, names)
    return None


def read_table(lines: Iterator[bytes], header: Header) -> Iterator[tuple[int, KafkaRecord | bytes]]:
    """Each row's line number, and its record, or its text if it holds none."""
    if "partitionID" in header.names and "valueSize" in header.names:
        raise InputError(
            "Redpanda Console's CSV turns every comma into a semicolon; save the messages as JSON"
        )
    csv.field_size_limit(LONGEST_LINE)
    texts = map(_text, itertools.islice(lines, header.line, None))
    rows = csv.reader(texts, delimiter=header.delimiter, skipinitialspace=True)
    try:
        for row in rows:
            cells = [cell.strip() for cell in row]
            if not any(cells) or tuple(cells) == header.names:
                continue
            fields = {name: cell or None for name, cell in zip(header.names, cells, strict=False)}
            record = None if any(cells[len(header.names) :]) else read_record(fields)
            if record and re.search(r"\dE\+\d", str(record.timestamp), re.IGNORECASE):
                record = record._replace(timestamp=f"{record.timestamp}, rounded by a spreadsheet")
            text = header.delimiter.join(row).encode(errors="surrogateescape")
            yield header.line + rows.line_num, record or text
    except csv.Error as error:
        raise InputError(f"line {header.line + rows.line_num} is not CSV: {error}") from None


def _text(line: bytes) -> str:
    return line.decode(errors="surrogateescape").removeprefix("\ufeff").removesuffix("\x1a")
