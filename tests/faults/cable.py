"""A loopback relay in front of a PostgreSQL's socket, whose connections a test can leave half-open."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qs, urlsplit


class Cable:
    def __init__(self, socket_path):
        self.url = None
        self._socket_path = socket_path
        self._greetings, self._cut, self._writers = {}, set(), []

    def cut(self, naming=b""):
        """Connections whose first bytes hold this text fall silent, but stay open. Returns how many."""
        chosen = {client for client, greeting in self._greetings.items() if naming in greeting}
        self._cut |= chosen
        return len(chosen)

    async def relay(self, from_client, client):
        from_server, server = await asyncio.open_unix_connection(self._socket_path)
        self._writers += [client, server]
        self._greetings[client] = b""
        await asyncio.gather(self._pass(from_client, server, client), self._pass(from_server, client, client))
        del self._greetings[client]

    async def _pass(self, reader, writer, client):
        with suppress(OSError):
            while data := await reader.read(2**16):
                if writer is not client and len(self._greetings[client]) < 100:
                    self._greetings[client] += data[:1000]
                if client not in self._cut:
                    writer.write(data)
                    await writer.drain()
        if client not in self._cut:
            writer.close()

    async def close(self):
        for writer in self._writers:
            writer.transport.abort()
        while self._greetings:
            await asyncio.sleep(0)


@asynccontextmanager
async def cable_to(url):
    parts = urlsplit(url)
    query = {name: values[0] for name, values in parse_qs(parts.query).items()}
    cable = Cable(f"{query['host']}/.s.PGSQL.{query['port']}")
    listener = await asyncio.start_server(cable.relay, "127.0.0.1", 0)
    port = listener.sockets[0].getsockname()[1]
    cable.url = f"postgresql://{parts.username}@127.0.0.1:{port}{parts.path}?sslmode=disable"
    try:
        yield cable
    finally:
        listener.close()
        await cable.close()
