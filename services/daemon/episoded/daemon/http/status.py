"""`episoded status` over HTTP, for the banner of the pages."""

import asyncio
from typing import Any

from fastapi import APIRouter, HTTPException

from episoded.capture.live.intake import REFUSALS
from episoded.daemon.operations.health import read_health
from episoded.daemon.operations.status import Line, describe
from episoded.daemon.operations.unchecked import find_unchecked
from episoded.daemon.wiring import Store
from episoded.view.api.paced import PacedReading

_TIMEOUT_SECONDS = 10


def status_routes(store: Store) -> APIRouter:
    router = APIRouter()

    async def read() -> list[Line]:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return describe(await read_health(store), await find_unchecked(store.pool))
        except REFUSALS:
            raise HTTPException(503, "the database does not answer", {"Retry-After": "2"}) from None

    # However many tabs ask, they take one of capture's connections, and only briefly.
    reading = PacedReading(read, least_seconds=1, factor=10)

    @router.get("/api/status", summary="The lines of `episoded status`", responses={503: {}})
    async def status() -> list[dict[str, Any]]:
        return [line._asdict() for line in await reading.get()]

    return router
