"""`POST /api/events`: the lines of a recording, taken as live traffic."""

import asyncio
from datetime import datetime, timedelta

from fastapi import APIRouter, HTTPException, Request

from episoded.capture.files.recordings import unreadable_line
from episoded.capture.http.body import Bodies, as_events
from episoded.capture.http.description import POST_EVENTS
from episoded.capture.live.intake import REFUSALS, Intake, State, sortable_time
from episoded.capture.live.tasks import at_most, now, race
from episoded.capture.registry.supply import SchemaSupply
from episoded.store.database import Pool
from episoded.store.events import Event

COMMIT_SECONDS = 20
HEARTBEAT_SECONDS = 5
_AT_ONCE = 2


class HttpSource:
    name = "http"

    def __init__(self, pool: Pool, schemas: SchemaSupply | None = None) -> None:
        self._intake = Intake(self.name, pool, schemas=schemas)
        self._has_been_used = self._was_down = False
        self._uncommitted: list[datetime] = []
        self._heartbeat_lock = asyncio.Lock()
        self._slots = asyncio.Semaphore(_AT_ONCE)
        self.bodies = Bodies()
        self.router = APIRouter()
        self.router.add_api_route(
            "/api/events", self.post_events, methods=["POST"], openapi_extra=POST_EVENTS
        )

    @property
    def ready(self) -> bool:
        return self._intake.state == State.CONNECTED

    async def run(self, stop: asyncio.Event) -> None:
        self._was_down = True
        await race(self._stopped(stop), self._keep_saving_heartbeats(), self._intake.keep_status())

    async def caught_up(self) -> datetime | None:
        if self.ready:
            async with at_most(3):
                instant = min([now(), *self._uncommitted])
                await self._save_heartbeat()
                return instant
        return None

    async def check(self) -> list[tuple[bool, str]]:
        return []  # it has no connection of its own to try

    async def post_events(self, request: Request) -> dict[str, int]:
        """Takes a recording or CloudEvents, plain or gzipped, and answers once all of it is committed."""
        async with self.bodies.read(request) as body, self._slots:
            received_at = now()
            self._uncommitted.append(received_at)
            try:
                events = await asyncio.to_thread(as_events, body, received_at, request.headers.items())
                new = await self._append(events)
            finally:
                self._uncommitted.remove(received_at)
        unreadable = sum(unreadable_line(event) is not None for event in events)
        return {"received": len(events), "new": new, "unreadable": unreadable}

    async def _append(self, events: list[Event]) -> int:
        try:
            async with asyncio.timeout(COMMIT_SECONDS):
                if events and not self._has_been_used:
                    await self._intake.attempt(lambda connection: connection.execute("select"))
                    await self._save_heartbeat(first_use=True)
                return await self._intake.attempt(
                    lambda connection: self._intake.append_on(connection, events)
                )
        except REFUSALS:
            self._was_down = True
            detail = "the database is away; send the same request again"
            raise HTTPException(503, detail, headers={"Retry-After": "2"}) from None

    async def _stopped(self, stop: asyncio.Event) -> None:
        await stop.wait()
        async with at_most(1):
            await self._save_heartbeat()

    async def _keep_saving_heartbeats(self) -> None:
        while True:
            await self._save_heartbeat()
            self._intake.report(State.CONNECTED, "POST /api/events")
            await asyncio.sleep(HEARTBEAT_SECONDS)

    async def _save_heartbeat(self, first_use: bool = False) -> None:
        """Saves the time, and appends a gap if the route was down. Does nothing until the route is first used."""
        async with self._heartbeat_lock:
            last = (await self._intake.load_state()).get("through")
            was_down, instant = self._was_down, now()
            gaps = []
            if last:
                through = datetime.fromisoformat(last)
                if was_down or instant - through > timedelta(seconds=3 * HEARTBEAT_SECONDS):
                    reason = "episoded or its database was away"
                    gaps = [self._intake.gap(through, max(instant, through), reason)]
            if last or first_use or self._has_been_used:
                await self._intake.save_state({"through": sortable_time(instant)}, gaps)
                self._has_been_used = True
            if was_down:
                self._was_down = False
