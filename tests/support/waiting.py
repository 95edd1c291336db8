import asyncio
import inspect
import time


async def until(condition, timeout=60):
    """Polls a plain or async function until it gives something true, and returns that."""
    give_up = time.monotonic() + timeout
    while True:
        result = condition()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < give_up, f"still {result!r} after {timeout} s"
        await asyncio.sleep(0.05)
