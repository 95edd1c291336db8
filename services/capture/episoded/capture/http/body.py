"""Reads the body of a request into events, within limits on its size, on time, and on all bodies together."""

import asyncio
import gzip
import io
import itertools
import zlib
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime

from fastapi import HTTPException, Request
from starlette.requests import ClientDisconnect

from episoded.capture.files.recordings import read_events
from episoded.capture.parsing.cloudevents import REQUIRED
from episoded.capture.parsing.payloads import GZIP_START
from episoded.schemas.errors import InputError
from episoded.store.events import Event, Kind, delivery_key, encode_headers

MOST_BYTES = 16 * 2**20
MOST_EVENTS = 100_000
MOST_BYTES_IN_ALL = 4 * MOST_BYTES
# A body up to this size never waits for room. The server buffers as much for any open connection.
SMALL_BYTES = 64 * 2**10
STALL_SECONDS, UPLOAD_SECONDS, WAIT_SECONDS = 15, 120, 30

_TOO_LARGE = (
    f"a request takes at most {MOST_BYTES // 2**20} MiB, unzipped, and {MOST_EVENTS:,} events; split it"
)


class Bodies:
    """Reads bodies into memory, so that all of them together stay within one bound."""

    def __init__(self) -> None:
        self.held_bytes = 0
        self._released = asyncio.Event()

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[bytes]:
        """The body counts toward the bound until the block ends."""
        size = _declared_size(request)
        async with AsyncExitStack() as room:
            body, chunks = bytearray(), request.stream()
            if await _read_past(SMALL_BYTES, chunks, body):
                # Room for the whole body is taken at once, so uploads cannot each hold a part and wait for more.
                await room.enter_async_context(self._room_for(size))
                if await _read_past(size, chunks, body):
                    raise HTTPException(413, _TOO_LARGE)
            whole = bytes(body)
            body.clear()
            yield whole

    @asynccontextmanager
    async def _room_for(self, size: int) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                while self.held_bytes + size > MOST_BYTES_IN_ALL:
                    self._released.clear()
                    await self._released.wait()
        except TimeoutError:
            detail = "too many large uploads are under way; send the same request again"
            raise HTTPException(503, detail, headers={"Retry-After": "2"}) from None
        self.held_bytes += size
        try:
            yield
        finally:
            self.held_bytes -= size
            self._released.set()


def _declared_size(request: Request) -> int:
    """The most that the body may be. Refuses a request whose headers show that it cannot be taken."""
    encoding = request.headers.get("content-encoding", "identity").lower()
    if encoding not in ("identity", "gzip", "x-gzip"):
        raise HTTPException(415, "the only Content-Encoding accepted is gzip")
    declared = request.headers.get("content-length", "")
    size = int(declared[:20]) if declared.isdecimal() else MOST_BYTES
    if size > MOST_BYTES:
        raise HTTPException(413, _TOO_LARGE)
    return size


async def _read_past(size: int, chunks: AsyncIterator[bytes], body: bytearray) -> bool:
    """Adds chunks to the body until it is larger than `size`. Returns False if it ended first."""
    try:
        async with asyncio.timeout(UPLOAD_SECONDS):
            while len(body) <= size:
                async with asyncio.timeout(STALL_SECONDS):
                    if (chunk := await anext(chunks, None)) is None:
                        return False
                body += chunk
    except ClientDisconnect:
        raise HTTPException(400, "the request was cut off") from None
    except TimeoutError:
        detail = f"the upload paused for {STALL_SECONDS} s or took over {UPLOAD_SECONDS} s; nothing was kept"
        raise HTTPException(408, detail, headers={"Connection": "close"}) from None
    return True


def as_events(body: bytes, received_at: datetime, headers: Iterable[tuple[str, str]] = ()) -> list[Event]:
    # The body is unzipped here to limit its size, and twice, because a client may compress a gzipped file again.
    for _ in range(2):
        if body.startswith(GZIP_START):
            try:
                body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MOST_BYTES + 1)
            except (EOFError, zlib.error, gzip.BadGzipFile) as error:
                raise HTTPException(400, f"the gzip stream is damaged ({error}); nothing was kept") from None
            if len(body) > MOST_BYTES:
                raise HTTPException(413, _TOO_LARGE)
    if body.startswith(GZIP_START):
        raise HTTPException(400, "the body is gzipped more than twice; nothing was kept")
    if cloud_event := _in_binary_mode(body, received_at, headers):
        return [cloud_event]
    try:
        events = list(itertools.islice(read_events(io.BytesIO(body), "http", received_at), MOST_EVENTS + 1))
    except InputError as error:
        raise HTTPException(400, str(error)) from None
    if len(events) > MOST_EVENTS:
        raise HTTPException(413, _TOO_LARGE)
    return events


def _in_binary_mode(body: bytes, received_at: datetime, headers: Iterable[tuple[str, str]]) -> Event | None:
    """A CloudEvent whose attributes are headers. No other header is kept, since those hold credentials."""
    kept = {name: value for name, value in headers if name.startswith("ce-") or name == "content-type"}
    if kept.keys() <= {"content-type"} or kept.get("content-type", "").startswith("application/cloudevents"):
        return None
    if missing := [f"ce-{name}" for name in REQUIRED if not kept.get(f"ce-{name}")]:
        raise HTTPException(400, f"a CloudEvent in binary mode needs {', '.join(missing)}; nothing was kept")
    # The server reads a header's bytes as Latin-1.
    encoded = encode_headers((name, value.encode("latin-1")) for name, value in sorted(kept.items()))
    key = delivery_key("http", encoded, body=body)
    return Event("http", Kind.MESSAGE, key, received_at, body, headers=encoded)
