"""Users' files, however they were saved."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from episoded.schemas.errors import InputError

_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
LARGEST_TOML = 2**20


def wide_encoding(start: bytes) -> str | None:
    """The UTF-16 or UTF-32 codec for a file that begins so, or None."""
    for mark, name in _MARKS:
        if start.startswith(mark):
            return name
    zeros = "".join("0" if byte == 0 else "x" for byte in start[:4])
    return {"x0x0": "utf-16-le", "0x0x": "utf-16-be"}.get(zeros)


def decode_text(data: bytes) -> str:
    try:
        return data.decode(wide_encoding(data) or "utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.expanduser().open("rb") as file:
            data = file.read(LARGEST_TOML + 1)
        if len(data) > LARGEST_TOML:
            raise InputError(f"{path} is over 1 MiB, too large for a TOML file; check the path")
        return tomllib.loads("\n".join(decode_text(data).rstrip("\x1a").splitlines()))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
