"""All of the view's routes, and what they share."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse

from episoded.view.api.cache import PartCache
from episoded.view.api.change_listener import ChangeListener
from episoded.view.api.connections import ViewConnections
from episoded.view.api.incidents import incident_routes
from episoded.view.api.lists import Position, episode_named, list_routes
from episoded.view.api.live import Broadcast
from episoded.view.api.now import now_routes
from episoded.view.api.questions import question_routes
from episoded.view.api.timeline import Part
from episoded.view.web.pages import page_routes

Episode = Annotated[str, Query(description="An episode id, or a run number.")]


class View:
    def __init__(self, url: str, stop: asyncio.Event) -> None:
        self._stop = stop
        self._connections, self._changes = ViewConnections(url), ChangeListener(url)
        self._cache = PartCache(self._connections, self._changes)
        self._broadcast = Broadcast(self._connections, self._cache, self._changes, stop)
        self._listening: asyncio.Task[None] | None = None
        self.router = APIRouter()
        self.router.include_router(list_routes(self._connections))
        self.router.include_router(incident_routes(self._connections))
        self.router.include_router(question_routes(self._connections))
        self.router.get("/api/timeline/{part}", tags=["lane view"], response_model=Any)(self.timeline)
        self.router.get("/api/live", tags=["lane view"], response_class=StreamingResponse)(self.live)
        self.router.include_router(now_routes(self._connections))
        self.router.include_router(page_routes())

    async def run(self) -> None:
        """Runs until `stop` is set, which also ends the event streams."""
        try:
            await self._stop.wait()
        finally:
            self._broadcast.close()
            if self._listening:
                self._listening.cancel()
            await self._connections.close()

    async def timeline(
        self,
        request: Request,
        part: Part,
        episode: Episode,
        digest: Annotated[
            str, Query(description="The digest that the event stream announced for this part.")
        ] = "",
    ) -> Response:
        """One part of an episode, whole, in the compact shape that the lane view draws."""
        episode_id = await self._start_watching(episode)
        cached = self._cache.latest(episode_id, part)
        if not cached or cached.digest != digest:
            cached = await self._cache.current(episode_id, part)
        headers = {"Episoded-Digest": cached.digest, "Vary": "Accept-Encoding", "Cache-Control": "no-store"}
        if "gzip" not in request.headers.get("accept-encoding", ""):
            return Response(await asyncio.to_thread(cached.text), 200, headers, "application/json")
        return Response(cached.gzipped, 200, headers | {"Content-Encoding": "gzip"}, "application/json")

    async def live(
        self,
        episode: Episode,
        after: Annotated[
            Position, Query(description="The position of the last message that the client has.")
        ] = 0,
        have: Annotated[str, Query(description="The digests of the parts it has, comma-separated.")] = "",
        last_event_id: Annotated[Position | None, Header(description="Overrides `after`.")] = None,
    ) -> Response:
        """Server-sent events: `marks` for new messages, `part` for a part that changed, and `clock`."""
        episode_id = await self._start_watching(episode)
        position = after if last_event_id is None else last_event_id
        return StreamingResponse(
            self._broadcast.stream(episode_id, position, set(have.split(","))),
            headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"},
            media_type="text/event-stream",
        )

    async def _start_watching(self, name: str) -> str:
        if not self._listening and not self._stop.is_set():
            self._listening = asyncio.create_task(self._changes.run())
        async with self._connections.connection() as db:
            return await episode_named(db, name)
