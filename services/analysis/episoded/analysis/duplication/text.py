"""Reads a file as people save it, or says why it cannot be read."""

import io
import tokenize
from pathlib import Path

from requests.utils import guess_json_utf

MAX_BYTES = 2 * 1024 * 1024


class Unreadable(Exception):
    """Its text completes the sentence "the file ..."."""


def read_text(path: Path, *, fallback: str | None = None, limit: int = MAX_BYTES) -> str:
    """The text, with every line ending as "\\n". `fallback` is the encoding to try after the likely one."""
    try:
        if not path.is_file():
            raise Unreadable("is not a regular file" if path.exists() else "does not exist")
        if path.stat().st_size > limit:
            raise Unreadable(f"is larger than {limit // 2**20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise Unreadable(f"cannot be read ({error.strerror})") from error
    try:
        text = data.decode(_encoding(data, path))
    except (UnicodeError, SyntaxError, LookupError) as error:
        if fallback is None and b"\0" not in data:
            raise Unreadable("has an encoding other than UTF-8 or UTF-16; save it as UTF-8") from error
        text = data.decode(fallback or "ascii", errors="replace")
    if "\0" in text:
        raise Unreadable("is binary")
    return text.rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")


def _encoding(data: bytes, path: Path) -> str:
    if (wide := guess_json_utf(data)) and not wide.startswith("utf-8"):
        return wide
    if path.suffix == ".py":
        return tokenize.detect_encoding(io.BytesIO(data).readline)[0]
    return "utf-8-sig"
