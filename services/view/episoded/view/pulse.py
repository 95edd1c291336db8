"""Tells when the views may have changed. One listener serves every tab."""

import asyncio
from contextlib import suppress

import asyncpg

from episoded.store.database import UNAVAILABLE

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
        await asyncio.gather(self._listen(), self._poll())

    def _strike(self, *_notification: object) -> None:
        self.beat += 1
        self._next.set()
        self._next = asyncio.Event()

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if not self._listening:
                self._strike()

    async def _listen(self) -> None:
        while True:
            with suppress(*UNAVAILABLE, asyncpg.PostgresError):
                connection = await asyncpg.connect(
                    self._url,
                    timeout=10,
                    command_timeout=_PING_SECONDS,
                    server_settings={"application_name": "episoded view listener"},
                )
                try:
                    await connection.add_listener("episoded_projected", self._strike)
                    self._listening = True
                    while True:
                        self._strike()
                        # Only an answer shows that the connection is not half-open.
                        for _ in range(_PINGS_A_BEAT):
                            await asyncio.sleep(_PING_SECONDS)
                            await connection.execute("select")
                finally:
                    self._listening = False
                    connection.terminate()
            await asyncio.sleep(_PING_SECONDS)
