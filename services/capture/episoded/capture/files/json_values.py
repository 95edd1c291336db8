"""Splits a file into JSON values: lines, an array or pretty-printed objects, plain or gzipped."""

import codecs
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import BinaryIO

from episoded.capture.files.compressed import CHUNK, unzipped
from episoded.schemas.errors import InputError
from episoded.schemas.text import wide_encoding

LONGEST_LINE = 64 * 2**20
_PADDING = b" \t\r\n\x1a\x1e"
_BETWEEN_VALUES = re.compile(r"[\s,\]\ufeff\x1a]*(?:\[(?=\s*[{\]])[\s\]]*)?")
_SPANS_LINES = re.compile(rb"\[\s*[{\]]|\{[ \t]*[\r\n]")


def open_text(stream: BinaryIO) -> tuple[bytes, Iterator[bytes]]:
    """The start of the file, which is enough to tell its layout, and the chunks that follow."""
    chunks = _as_utf8(unzipped(stream))
    start = b""
    for chunk in chunks:
        start += chunk
        if len(start) >= CHUNK:
            break
    return start.removeprefix(codecs.BOM_UTF8), chunks


def split_values(start: bytes, rest: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    """Each value's line number and text in UTF-8. Text that is not JSON is yielded too, in order."""
    split = _split_document if _SPANS_LINES.match(start.lstrip()) else _split_lines
    return split(itertools.chain([start], rest))


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Converts UTF-16 and UTF-32. Other bytes stay as they are, because receipts name a body by its hash."""
    first = next(chunks, b"")
    chunks = itertools.chain([first], chunks)
    encoding = wide_encoding(first)
    if encoding is None:
        return chunks
    return (text.encode() for text in codecs.iterdecode(chunks, encoding, errors="replace"))


def _too_long(line: int) -> InputError:
    return InputError(f"line {line} is longer than {LONGEST_LINE // 2**20} MiB; write one message a line")


def lines_in(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Each line, with its line end."""
    number = 0
    unfinished: list[bytes] = []
    for chunk in chunks:
        unfinished.append(chunk)
        if b"\n" not in chunk and b"\r" not in chunk:
            if sum(map(len, unfinished)) > LONGEST_LINE:
                raise _too_long(number + 1)
            continue
        text = b"".join(unfinished)
        # `readlines` is quicker, but knows only one line end.
        lines = text.splitlines(keepends=True) if b"\r" in text else io.BytesIO(text).readlines()
        unfinished = [] if lines[-1].endswith(b"\n") else [lines.pop()]
        number += len(lines)
        yield from lines
    yield from b"".join(unfinished).splitlines(keepends=True)


def _split_lines(chunks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    for number, line in enumerate(lines_in(chunks), 1):
        # Files joined end to end have a byte order mark in the middle.
        if text := line.removeprefix(codecs.BOM_UTF8).strip(_PADDING):
            yield number, text[:-1] if text.endswith(b"},") else text


def _split_document(chunks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    texts = codecs.iterdecode(chunks, "utf-8", errors="surrogateescape")
    decoder = json.JSONDecoder(strict=False, parse_int=str)
    text, at, line, ended = "", 0, 1, False
    while True:
        start = _BETWEEN_VALUES.match(text, at).end()  # type: ignore[union-attr]
        end = _end_of_value(decoder, text, start) if start < len(text) else None
        if end is None and not ended and len(text) - at <= LONGEST_LINE:
            # The buffer is doubled, so that parsing one long value again and again takes linear time in all.
            more = list(itertools.islice(texts, 1 + (len(text) - at) // CHUNK))
            text, at, ended = text[at:] + "".join(more), 0, not more
            continue
        if start == len(text):
            return
        line += text.count("\n", at, start)
        if end is None:
            end = _next_sibling(text, start)
            if end == len(text) and not ended:
                raise _too_long(line)
        yield line, text[start:end].encode(errors="surrogateescape").strip(_PADDING)
        line += text.count("\n", start, end)
        at = end


def _end_of_value(decoder: json.JSONDecoder, text: str, start: int) -> int | None:
    try:
        return decoder.raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def _next_sibling(text: str, start: int) -> int:
    """Where the next object at the same indentation begins, after one that is broken."""
    before = text[text.rfind("\n", 0, start) + 1 : start]
    found = text.find("\n" + (before if before.isspace() else "") + "{", start)
    return len(text) if found < 0 else found
