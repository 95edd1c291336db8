"""Reads a file as people save it, or says why it cannot be read."""

import re
from importlib.util import decode_source
from pathlib import Path

from episoded.schemas.text import decode_text

MAX_BYTES = 2 * 1024 * 1024
_CODING_LINE = re.compile(rb"(?:.*\n)?[ \t\f]*#.*?coding[:=]")


class Unreadable(Exception):
    """A file that cannot be used. The message completes the sentence "the file ..."."""


def read_text(path: Path, *, limit: int = MAX_BYTES) -> str:
    """The text, with every line ending as "\\n"."""
    try:
        if not path.is_file():
            raise Unreadable("is not a regular file" if path.exists() else "does not exist")
        if path.stat().st_size > limit:
            raise Unreadable(f"is larger than {limit // 2**20} MiB")
        data = path.read_bytes()
    except OSError as error:
        raise Unreadable(f"cannot be read ({error.strerror})") from error
    try:
        text = decode_source(data) if path.suffix == ".py" and _CODING_LINE.match(data) else decode_text(data)
    except (UnicodeError, SyntaxError, LookupError) as error:
        raise Unreadable("has an encoding other than the one that it declares; save it as UTF-8") from error
    if "\0" in text:
        raise Unreadable("is binary")
    return text.rstrip("\x1a").replace("\r\n", "\n").replace("\r", "\n")
