"""Rows on stdout, as a table, JSON or CSV. Text from messages is escaped, so that nothing runs it."""

import csv
import math
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

import asyncpg
import orjson
from rich.cells import cell_len

from episoded.daemon.terminal.options import Format
from episoded.store.database import Connection, Pool

# Control characters, and those that change the direction of text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_WIDEST_PADDING = 60


async def print_query(
    db: Connection | Pool, format: Format, query: str, *arguments: object, empty: str = ""
) -> int:
    """Returns the number of rows."""
    if isinstance(db, asyncpg.Pool):
        async with db.acquire() as connection:
            return await print_query(connection, format, query, *arguments, empty=empty)
    statement = await db.prepare(query)
    rows = await statement.fetch(*arguments)
    print_rows([column.name for column in statement.get_attributes()], rows, format, empty)
    return len(rows)


def print_rows(names: Sequence[str], rows: Sequence[Iterable[Any]], format: Format, empty: str = "") -> None:
    """`empty` is printed on stderr instead of a table with no rows."""
    if format == Format.JSON:
        keys = [
            name if name not in names[:index] else f"{name}_{index + 1}" for index, name in enumerate(names)
        ]
        print("[" + ",\n ".join(as_json(dict(zip(keys, row, strict=True))) for row in rows) + "]")
    elif format == Format.CSV:
        writer = csv.writer(sys.stdout)
        writer.writerow(map(_csv_cell, names))
        writer.writerows(map(_csv_cell, row) for row in rows)
    elif rows or not empty:
        _print_table(names, rows)
    else:
        print(empty, file=sys.stderr)


def as_json(value: object) -> str:
    return orjson.dumps(value, default=_json_value, option=orjson.OPT_PASSTHROUGH_DATETIME).decode()


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def _json_value(value: object) -> object:
    if isinstance(value, Decimal):
        return orjson.Fragment(str(value)) if value.is_finite() else None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return "\\x" + value.hex()
    if isinstance(value, asyncpg.Record | Mapping):
        return dict(value.items())
    return str(value)


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool | dict | list | tuple):
        return as_json(value)
    return str(_json_value(value) if isinstance(value, bytes | timedelta) else value)


def _csv_cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat()
    text = _text(value)
    # A spreadsheet would run it as a formula.
    return "'" + text if isinstance(value, str | bytes) and _FORMULA.match(text) else text


def _table_cell(value: object) -> str:
    if isinstance(value, datetime):
        return value.isoformat(" ", "milliseconds").replace("+00:00", "Z")
    if isinstance(value, timedelta):
        return f"{value.total_seconds():,.3f} s"
    if isinstance(value, float) and math.isfinite(value):
        return f"{value:.10g}"
    return printable(_text(value))


def _print_table(names: Sequence[str], rows: Sequence[Iterable[Any]]) -> None:
    values = [list(row) for row in rows]
    lines = [[printable(name) for name in names], *([_table_cell(value) for value in row] for row in values)]
    widths = [min(_WIDEST_PADDING, max(map(cell_len, column))) for column in zip(*lines, strict=True)]
    numeric = [
        any(type(row[i]) in (int, float, Decimal, timedelta) for row in values) for i in range(len(names))
    ]
    for number, line in enumerate(lines):
        cells = []
        for cell, width, right in zip(line, widths, numeric, strict=True):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if right else cell + padding)
        text = "  ".join(cells).rstrip()
        print(f"\x1b[1m{text}\x1b[0m" if number == 0 and sys.stdout.isatty() else text)
