"""Reads the body of a request into events, within limits on its size."""

import gzip
import io
import itertools
import zlib
from datetime import datetime

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from episoded.capture.files.recordings import read_events
from episoded.schemas.errors import InputError
from episoded.store.events import Event

MOST_BYTES = 16 * 2**20
MOST_EVENTS = 100_000

_GZIP = b"\x1f\x8b"
_TOO_LARGE = (
    f"a request takes at most {MOST_BYTES // 2**20} MiB, unzipped, and {MOST_EVENTS:,} events; split it"
)


async def read_body(request: Request) -> bytes:
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise HTTPException(415, "the only Content-Encoding accepted is gzip")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared[:20]) > MOST_BYTES:
        raise HTTPException(413, _TOO_LARGE)
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
    except ClientDisconnect:
        raise HTTPException(400, "the request was cut off") from None
    return bytes(body)


def as_events(body: bytes, received_at: datetime) -> list[Event]:
    # The body is unzipped here to limit its size, and twice, because a client may compress a gzipped file again.
    for _ in range(2):
        if body.startswith(_GZIP):
            try:
                body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MOST_BYTES + 1)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise HTTPException(400, f"the gzip stream is damaged ({error}); nothing was kept") from None
            if len(body) > MOST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
    if body.startswith(_GZIP):
        raise HTTPException(400, "the body is gzipped more than twice; nothing was kept")
    try:
        events = list(itertools.islice(read_events(io.BytesIO(body), "http", received_at), MOST_EVENTS + 1))
    except InputError as error:
        raise HTTPException(400, str(error)) from None
    if len(events) > MOST_EVENTS:
        raise HTTPException(413, _TOO_LARGE)
    return events
