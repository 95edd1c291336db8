"""The daemon's HTTP server: health routes, and the routes of the parts, behind one guard."""

import asyncio
import socket
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from urllib.parse import urlsplit

import uvicorn
from fastapi import APIRouter, FastAPI
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from episoded.capture.live.intake import REFUSALS
from episoded.daemon.http.guard import Guard, is_loopback
from episoded.daemon.http.openapi import DocumentedApp
from episoded.daemon.operations.health import find_blind_spots
from episoded.daemon.settings import Settings
from episoded.daemon.wiring import Store
from episoded.schemas.errors import InputError


class _UnderPrefix:
    """Serves each route with and without the prefix. uvicorn's `root_path` would need a proxy that removes it."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        scope["root_path"] = self._prefix
        await self._app(scope, receive, send)


def make_app(
    store: Store, find_problems: Callable[[], dict[str, str]], routers: Iterable[APIRouter]
) -> FastAPI:
    settings = store.settings
    prefix = urlsplit(settings.public_url or "").path.rstrip("/")
    # FastAPI's own documentation pages load their scripts from other hosts.
    app = DocumentedApp(title="episoded", version=version("episoded"), docs_url=None, redoc_url=None)
    app.needs_token = bool(settings.token)
    app.add_middleware(Guard, settings=settings)
    app.add_middleware(_UnderPrefix, prefix=prefix)

    @app.get("/healthz", summary="The process is alive")
    async def healthz() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/readyz", summary="The database answers, the projector advances, and no source is blind")
    async def readyz() -> JSONResponse:
        problems = find_problems()
        try:
            async with asyncio.timeout(3):
                problems = await find_blind_spots(store.pool) | problems
        except REFUSALS:
            problems["database"] = "no answer"
        return JSONResponse(
            {"status": "not ready" if problems else "ok", "troubles": problems}, 503 if problems else 200
        )

    for router in routers:
        app.include_router(router)
    return app


def listen(settings: Settings) -> tuple[socket.socket, str]:
    """The bound socket, and the address at which this machine reaches it."""
    host, port = settings.host, settings.port
    if not is_loopback(host) and not settings.token:
        raise InputError(f"listening on {host} opens episoded to other machines; set EPISODED_TOKEN first")
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port}: {error.strerror}; choose another with --port"
        ) from error
    local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return listener, f"http://{f'[{local}]' if ':' in local else local}:{listener.getsockname()[1]}"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Does nothing, because the daemon handles signals itself."""
        yield

    async def main_loop(self) -> None:
        """Replaces uvicorn's loop, which wakes ten times a second."""
        await self.stop.wait()

    stop: asyncio.Event


async def serve_http(app: FastAPI, listener: socket.socket, stop: asyncio.Event) -> None:
    server = _Server(
        uvicorn.Config(app, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=3)
    )
    server.stop = stop
    await server.serve([listener])
