"""Tells when the views may have changed. One listener serves every tab."""

import asyncio

from episoded.store.database import Connection
from episoded.store.listening import keep_listening

_PING_SECONDS = 2
_POLL_SECONDS = 0.5
# Some rows change with the clock alone, such as a mute that runs out.
_PINGS_A_BEAT = 15


class Pulse:
    def __init__(self, url: str) -> None:
        self._url = url
        self._listening = False
        self._next = asyncio.Event()
        self.beat = 0

    async def past(self, beat: int) -> None:
        while self.beat == beat:
            await self._next.wait()

    async def run(self) -> None:
        """Until cancelled."""
        listening = keep_listening(self._url, "episoded view listener", _PING_SECONDS, self._attend)
        await asyncio.gather(listening, self._poll())

    def _strike(self, *_notification: object) -> None:
        self.beat += 1
        self._next.set()
        self._next = asyncio.Event()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._listening:
                self._strike()

    async def _attend(self, connection: Connection) -> None:
        await connection.add_listener("episoded_projected", self._strike)
        self._listening = True
        try:
            while True:
                self._strike()
                for _ in range(_PINGS_A_BEAT):
                    await asyncio.sleep(_PING_SECONDS)
                    await connection.execute("select")
        finally:
            self._listening = False
