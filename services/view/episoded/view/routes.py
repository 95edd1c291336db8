"""All of the view's routes, and what they share."""

import asyncio

from fastapi import APIRouter

from episoded.view.lists import list_routes
from episoded.view.reader import Reader


class View:
    def __init__(self, url: str, stop: asyncio.Event) -> None:
        self._stop = stop
        self._reader = Reader(url)
        self.router = APIRouter()
        self.router.include_router(list_routes(self._reader))

    async def run(self) -> None:
        """Until `stop` is set."""
        try:
            await self._stop.wait()
        finally:
            await self._reader.close()
