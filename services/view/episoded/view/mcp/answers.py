"""Keeps an answer small enough for an assistant to read. Pure."""

from datetime import date, timedelta
from decimal import Decimal
from typing import Any

import orjson

MAX_ROWS, MAX_TEXT, MAX_BYTES = 200, 2_000, 50_000


def bounded(answer: dict[str, Any]) -> dict[str, Any]:
    """As plain JSON. Long texts end in `…`, long lists lose their end, and `truncated` names the lists that did."""
    plain = {name: _plain(value) for name, value in answer.items()}
    lists = {name: value for name, value in plain.items() if isinstance(value, list)}
    truncated = {*answer.get("truncated", ())}
    lists.pop("truncated", None)
    for name, rows in lists.items():
        if len(rows) > MAX_ROWS:
            del rows[MAX_ROWS:]
            truncated.add(name)
    while size_of(plain) > MAX_BYTES and any(lists.values()):
        name = max(lists, key=lambda name: size_of(lists[name]))
        del lists[name][len(lists[name]) * 3 // 4 :]
        truncated.add(name)
    return plain | {"truncated": sorted(truncated)}


def size_of(value: object) -> int:
    return len(orjson.dumps(value))


def _plain(value: Any) -> Any:
    if isinstance(value, str):
        return value if len(value) <= MAX_TEXT else f"{value[:MAX_TEXT]}…"
    if isinstance(value, dict):
        return {name: _plain(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner) for inner in value]
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, timedelta):
        return value.total_seconds()
    return float(value) if isinstance(value, Decimal) else value
