"""Listens for PostgreSQL's notification that the views may have changed. One listener serves every tab."""

import asyncio

from episoded.store.database import Connection
from episoded.store.listening import keep_listening

_PING_SECONDS = 2
_POLL_SECONDS = 0.5
# A change is also assumed every 30 s, because some rows change with time alone, as when a mute expires.
_PINGS_BETWEEN_REFRESHES = 15


class ChangeListener:
    """Raises `change_count` at each notification, or twice a second while it cannot listen."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._listening = False
        self._next = asyncio.Event()
        self.change_count = 0

    async def wait_for_change(self, seen_count: int) -> None:
        while self.change_count == seen_count:
            await self._next.wait()

    async def run(self) -> None:
        """Runs until cancelled."""
        listening = keep_listening(self._url, "episoded view listener", _PING_SECONDS, self._listen)
        await asyncio.gather(listening, self._poll())

    def _note_change(self, *_notification: object) -> None:
        self.change_count += 1
        self._next.set()
        self._next = asyncio.Event()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._listening:
                self._note_change()

    async def _listen(self, connection: Connection) -> None:
        await connection.add_listener("episoded_projected", self._note_change)
        self._listening = True
        try:
            while True:
                self._note_change()
                for _ in range(_PINGS_BETWEEN_REFRESHES):
                    await asyncio.sleep(_PING_SECONDS)
                    await connection.execute("select")
        finally:
            self._listening = False
