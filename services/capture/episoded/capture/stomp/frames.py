"""STOMP 1.1 frames."""

import re
from typing import NamedTuple

import orjson

from episoded.store.events import encode_headers

_END_OF_HEAD = re.compile(rb"\n\r?\n")
_START = re.compile(rb"[^\r\n]")
_ESCAPE = re.compile(rb"\\[nrc\\]")
_UNESCAPED = {b"\\n": b"\n", b"\\r": b"\r", b"\\c": b":", b"\\\\": b"\\"}
_ESCAPED = str.maketrans({"\\": "\\\\", "\n": "\\n", ":": "\\c"})
_ORDINARY = bytes(set(range(32, 127)) - set(b":\\"))
_LONGEST_COMMAND = len("CONNECTED\r\n")
_COMMANDS = (b"MESSAGE", b"RECEIPT", b"ERROR", b"CONNECTED")


class Frame(NamedTuple):
    command: str
    headers: dict[str, str]  # of a repeated header, the first
    body: bytes
    all_headers: str  # as the log keeps them


class NotStompError(ConnectionError):
    pass


def write_frame(command: str, headers: dict[str, str], body: bytes = b"") -> bytes:
    escapes = {} if command == "CONNECT" else _ESCAPED
    lines = "".join(
        f"{name.translate(escapes)}:{value.translate(escapes)}\n" for name, value in headers.items()
    )
    return f"{command}\n{lines}\n".encode(errors="surrogateescape") + body + b"\0"


class FrameParser:
    """Parses a server's bytes into frames, in linear time, however they are split into chunks."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []
        self._missing = 0  # bytes that the unfinished frame is known to lack

    def feed(self, chunk: bytes) -> list[Frame]:
        self._chunks.append(chunk)
        self._missing -= len(chunk)
        # Every frame ends in NUL. The first bytes are looked at anyway, in case they are no frame at all.
        if self._missing > 0 or (b"\0" not in chunk and len(self._chunks) > _LONGEST_COMMAND):
            return []
        data = b"".join(self._chunks)
        frames: list[Frame] = []
        at = self._missing = 0
        while start := _START.search(data, at):
            at = start.start()
            if not data.startswith(_COMMANDS, at) and len(data) - at >= _LONGEST_COMMAND:
                if frames:
                    break  # return the complete frames first; the next chunk raises the error
                raise NotStompError("what it sent is not STOMP")
            if not (end := self._read_frame(data, at, frames)):
                break
            at = end
        self._chunks = [data[at:]] if start else []
        return frames

    def _read_frame(self, data: bytes, at: int, frames: list[Frame]) -> int | None:
        if not (end_of_head := _END_OF_HEAD.search(data, at)):
            return None
        command, headers, all_headers = _read_head(data[at : end_of_head.start()])
        start = end_of_head.end()
        length = headers.get("content-length", "")
        declared = int(length) if length.isascii() and length.isdigit() and len(length) < 11 else 0
        # The body may be longer than declared, because some senders count characters instead of bytes.
        end = data.find(b"\0", start + declared)
        if end < 0:
            self._missing = start + declared + 1 - len(data)
            return None
        frames.append(Frame(command, headers, data[start:end], all_headers))
        return end + 1


def _read_head(head: bytes) -> tuple[str, dict[str, str], str]:
    # The usual head is ASCII, with one colon a line and no escape but the \c of Classic's message ids.
    plain = head.replace(b"\\c", b"-")
    separators = plain.translate(None, _ORDINARY)
    if separators == b"\n:" * (len(separators) // 2):
        words = iter(head.decode().replace(":", "\n").replace("\\c", ":").split("\n"))
        command, headers = next(words), dict(zip(words, words, strict=True))
        if 2 * len(headers) == len(separators):
            return command, headers, orjson.dumps(headers).decode()
    return _read_unusual_head(head)


def _read_unusual_head(head: bytes) -> tuple[str, dict[str, str], str]:
    command, *lines = head.split(b"\n")
    if command.endswith(b"\r"):
        command, *lines = (line.removesuffix(b"\r") for line in (command, *lines))
    pairs = [
        (_unescape(name).decode(errors="replace"), _unescape(value))
        for name, _, value in (line.partition(b":") for line in lines)
    ]
    headers = {name: value.decode(errors="replace") for name, value in reversed(pairs)}
    return command.decode(errors="replace"), headers, encode_headers(pairs)


def _unescape(text: bytes) -> bytes:
    return _ESCAPE.sub(lambda found: _UNESCAPED[found[0]], text)
