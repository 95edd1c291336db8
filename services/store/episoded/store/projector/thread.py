"""Runs the follower in a thread, so that no batch can hold up capture, health checks or a signal."""

import asyncio
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress

import uvloop

from episoded.store.database import open_pool
from episoded.store.projector.checkpoints import Checkpoints
from episoded.store.projector.follower import Follower
from episoded.store.projector.projection import Projections
from episoded.store.projector.projector import Projector
from episoded.store.watchdog import watch_connections

# While a batch computes, the main thread waits this long for the interpreter after each read. The default is 5 ms.
_SWITCH_SECONDS = 0.001


class FollowerThread:
    """It has an event loop and connections of its own. `stepped` is called in the caller's loop."""

    def __init__(
        self, url: str, make_projections: Callable[[], Projections], stepped: Callable[[Checkpoints], None]
    ) -> None:
        self._url, self._make_projections, self._stepped = url, make_projections, stepped
        self._follower: Follower | None = None
        self._stop: Future[None] = Future()

    @property
    def fault(self) -> str | None:
        return self._follower.fault if self._follower else None

    async def run(self) -> None:
        """Until cancelled. The thread does not hold up the process's exit."""
        sys.setswitchinterval(_SWITCH_SECONDS)
        caller = asyncio.get_running_loop()
        ended: Future[None] = Future()
        ended.set_running_or_notify_cancel()

        def stepped(checkpoints: Checkpoints) -> None:
            with suppress(RuntimeError):  # the caller's loop has closed
                caller.call_soon_threadsafe(self._stepped, checkpoints)

        def work() -> None:
            try:
                ended.set_result(uvloop.run(self._follow(stepped)))
            except BaseException as error:
                ended.set_exception(error)

        threading.Thread(target=work, name="projector", daemon=True).start()
        try:
            await asyncio.wrap_future(ended)
        except asyncio.CancelledError:
            self._stop.set_result(None)
            await asyncio.wait([asyncio.wrap_future(ended)], timeout=0.5)
            raise

    async def _follow(self, stepped: Callable[[Checkpoints], None]) -> None:
        async with open_pool(self._url) as pool:
            self._follower = Follower(Projector(pool, self._make_projections), self._url, stepped)
            tasks = [self._follower.run(), watch_connections(pool, self._url)]
            waits = [*map(asyncio.create_task, tasks), asyncio.wrap_future(self._stop)]
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            for each in waits[:-1]:
                each.cancel()
            await asyncio.wait(waits[:-1])
            for each in done:
                each.result()
