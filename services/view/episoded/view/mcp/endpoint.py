"""The route `/mcp`. It loads the SDK at its first request, because most daemons never get one."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable

from starlette.types import ASGIApp, Receive, Scope, Send

from episoded.view.api.connections import ViewConnections

_MAX_REQUEST_BYTES = 256 * 1024


class McpEndpoint:
    _handle: ASGIApp

    def __init__(self, url: str, reader_url: Callable[[], Awaitable[str]]) -> None:
        self._connections, self._reader_url = ViewConnections(url), reader_url
        self._wanted, self._ready = asyncio.Event(), asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._wanted.set()
        await self._ready.wait()
        await self._handle(scope, receive, send)

    async def run(self) -> None:
        """Runs until it is cancelled."""
        await self._wanted.wait()
        # In a thread, so that capture goes on meanwhile.
        await asyncio.to_thread(importlib.import_module, "episoded.view.mcp.server")
        from mcp.server.transport_security import TransportSecuritySettings

        from episoded.view.mcp.server import make_server

        server = make_server(self._connections, self._reader_url)
        # This also makes the session manager. The daemon's guard checks the token, the host and the origin.
        server.streamable_http_app(
            stateless_http=True,
            json_response=True,
            max_request_body_size=_MAX_REQUEST_BYTES,
            transport_security=TransportSecuritySettings(enable_dns_rebinding_protection=False),
        )
        try:
            async with server.session_manager.run():
                self._handle = server.session_manager.handle_request
                self._ready.set()
                await asyncio.Event().wait()
        finally:
            await self._connections.close()
