"""`POST /api/events`: the lines of a recording, taken as live traffic."""

import asyncio
import gzip
import io
import itertools
import zlib
from datetime import datetime, timedelta

from fastapi import APIRouter, HTTPException, Request
from starlette.requests import ClientDisconnect

from episoded.capture.files.recordings import read_events
from episoded.capture.live.intake import REFUSALS, Intake, State, as_memory
from episoded.capture.live.tasks import at_most, now, race
from episoded.schemas.errors import InputError
from episoded.store import log
from episoded.store.database import Pool
from episoded.store.events import Event

MOST_BYTES = 16 * 2**20
MOST_EVENTS = 100_000
COMMIT_SECONDS = 20
MARK_SECONDS = 5
_AT_ONCE = 2
_GZIP = b"\x1f\x8b"
_TOO_LARGE = (
    f"a request takes at most {MOST_BYTES // 2**20} MiB, unzipped, and {MOST_EVENTS:,} events; split it"
)


class HttpSource:
    name = "http"

    def __init__(self, pool: Pool) -> None:
        self._intake = Intake(self.name, pool)
        self._has_carried = self._was_away = False
        self._uncommitted: list[datetime] = []
        self._marking = asyncio.Lock()
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self.router = APIRouter()
        self.router.add_api_route("/api/events", self.post_events, methods=["POST"])

    @property
    def ready(self) -> bool:
        return self._intake.state == State.CONNECTED

    async def run(self, stop: asyncio.Event) -> None:
        self._was_away = True
        await race(self._stopped(stop), self._keep_marking(), self._intake.keep_status())

    async def caught_up(self) -> datetime | None:
        if self.ready:
            async with at_most(3):
                instant = min([now(), *self._uncommitted])
                await self._mark()
                return instant
        return None

    async def check(self) -> list[tuple[bool, str]]:
        return []  # it has no connection of its own to try

    async def post_events(self, request: Request) -> dict[str, int]:
        """Takes JSON Lines or a JSON array, plain or gzipped, and answers once all of it is committed."""
        body = await _read_body(request)
        async with self._slots:
            received_at = now()
            self._uncommitted.append(received_at)
            try:
                events = await asyncio.to_thread(_as_events, body, received_at)
                new = await self._append(events)
            finally:
                self._uncommitted.remove(received_at)
        unreadable = sum(event.origin is not None for event in events)
        return {"received": len(events), "new": new, "unreadable": unreadable}

    async def _append(self, events: list[Event]) -> int:
        try:
            async with asyncio.timeout(COMMIT_SECONDS):
                if events and not self._has_carried:
                    await self._intake.attempt(lambda connection: connection.execute("select"))
                    await self._mark(carrying=True)
                return await self._intake.attempt(lambda connection: log.append(connection, events))
        except REFUSALS:
            self._was_away = True
            detail = "the database is away; send the same request again"
            raise HTTPException(503, detail, headers={"Retry-After": "2"}) from None

    async def _stopped(self, stop: asyncio.Event) -> None:
        await stop.wait()
        async with at_most(1):
            await self._mark()

    async def _keep_marking(self) -> None:
        while True:
            await self._mark()
            self._intake.report(State.CONNECTED, "POST /api/events")
            await asyncio.sleep(MARK_SECONDS)

    async def _mark(self, carrying: bool = False) -> None:
        """Notes that we are listening, and a gap if we were not. A route that nobody uses has neither."""
        async with self._marking:
            last = (await self._intake.recall()).get("through")
            was_away, instant = self._was_away, now()
            gaps = []
            if last:
                through = datetime.fromisoformat(last)
                if was_away or instant - through > timedelta(seconds=3 * MARK_SECONDS):
                    reason = "episoded or its database was away"
                    gaps = [self._intake.gap(through, max(instant, through), reason)]
            if last or carrying:
                await self._intake.remember({"through": as_memory(instant)}, gaps)
                self._has_carried = True
            if was_away:
                self._was_away = False


async def _read_body(request: Request) -> bytes:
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


def _as_events(body: bytes, received_at: datetime) -> list[Event]:
    # Unzipped here, where the size is bounded. A gzipped file may be zipped again for its journey.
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
