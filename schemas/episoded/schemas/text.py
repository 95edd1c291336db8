"""Turns bytes into text, and reads TOML files."""

import codecs
import logging
import tomllib
from pathlib import Path
from typing import Any

from episoded.schemas.errors import InputError

LARGEST_TOML = 2**20
# UnicodeDammit takes the names of codecs but no error handlers, so each pair is given a name.
_CODECS = {"utf_8_surrogatepass": ("utf-8", "surrogatepass"), "cp1252_replace": ("cp1252", "replace")}


def _find_codec(name: str) -> codecs.CodecInfo | None:
    if name not in _CODECS:
        return None
    encoding, errors = _CODECS[name]
    codec = codecs.lookup(encoding)
    return codecs.CodecInfo(codec.encode, lambda data, *_: codec.decode(data, errors))


codecs.register(_find_codec)
# For empty input, UnicodeDammit wrongly warns that it replaced characters.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


def wide_encoding(start: bytes) -> str | None:
    """The UTF-16 or UTF-32 codec for a file that begins so, or None."""
    from requests.utils import guess_json_utf  # slow to load, and most commands decode nothing

    encoding = guess_json_utf(start)
    return None if encoding in ("utf-8", "utf-8-sig") else encoding


def decode_text(data: bytes, *, surrogates: bool = False) -> str:
    """Reads UTF-8 or UTF-16, with or without a byte order mark; UTF-32 with one; or else Windows-1252.

    Never raises, and never guesses from letter frequencies. With `surrogates`, UTF-8 may hold encoded
    surrogates, as Java writes them.
    """
    from bs4.dammit import UnicodeDammit  # likewise

    utf8 = "utf_8_surrogatepass" if surrogates else "utf-8"
    encodings = [wide_encoding(data) or utf8, utf8, "cp1252_replace"]
    decoded = UnicodeDammit(data, user_encodings=encodings, exclude_encodings=["utf-32-le", "utf-32-be"])
    return decoded.unicode_markup or ""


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
