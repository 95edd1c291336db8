"""TOML in which text from messages stays text, in values and in comments alike."""

import re
import textwrap
from collections.abc import Iterator, Mapping

from episoded.analysis.learning.fields.types import Joined
from episoded.analysis.learning.traffic import Selected

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+").fullmatch
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))


def comment(text: str) -> Iterator[str]:
    return (f"# {line}" for line in textwrap.wrap(_printable(text), 116, break_on_hyphens=False))


def assignments(values: Mapping[str, object]) -> list[str]:
    """Keys whose value is None are left out."""
    return [
        f"{key if _BARE_KEY(key) else _string(key)} = {_value(value)}"
        for key, value in values.items()
        if value is not None
    ]


def commented_out(lines: list[str]) -> list[str]:
    return [f"# {line}" for line in lines]


def duration(seconds: int) -> str:
    return next((f"{seconds // size}{unit}" for unit, size in _UNITS if seconds % size == 0), f"{seconds}s")


def _value(value: object) -> str:
    if isinstance(value, Selected):
        return _value(
            value.path if value.pattern is None else {"field": value.path, "pattern": value.pattern}
        )
    if isinstance(value, Joined):
        return _value({"join": list(value.parts), "with": "."})
    if isinstance(value, str):
        return _string(value)
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, dict):
        return f"{{ {', '.join(assignments(value))} }}"
    return str(value).lower()


def _string(text: str) -> str:
    if "\\" in text and "'" not in text and text.isprintable():
        return f"'{text}'"
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return f'"{_printable(escaped)}"'


def _printable(text: str) -> str:
    """Line breaks, terminal codes and marks that turn text around become escapes."""
    return "".join(
        each if each.isprintable() else f"\\u{ord(each):04x}" if ord(each) < 2**16 else f"\\U{ord(each):08x}"
        for each in text
    )
