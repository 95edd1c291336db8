from typing import TYPE_CHECKING

from episoded.daemon.terminal.options import ConfigFile

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store


def command(_config: ConfigFile = None) -> None:
    """Serve read-only tools to an assistant, as MCP on standard input and output."""
    from episoded.daemon.wiring import with_views
    from episoded.view.api.connections import ViewConnections
    from episoded.view.mcp.server import make_server

    async def serve(store: "Store") -> None:
        connections = ViewConnections(store.url)
        try:
            await make_server(connections, store.url_for_users).run_stdio_async()
        finally:
            await connections.close()

    with_views(serve)
