"""A store ten times as large, as many episodes and as one: its rate, the daemon's memory, and reading."""

import asyncio
import io
import itertools
import statistics
import sys
from datetime import UTC, datetime
from typing import NamedTuple

import httpx
import orjson
import psutil
import uvloop

from benchmarks._rig import Rig, Stopwatch, report, rig, until_projected
from benchmarks._traffic import traffic
from episoded.capture.files.recordings import read_events
from episoded.daemon.operations.file_import import import_files
from episoded.daemon.wiring import Store
from episoded.store import log
from episoded.store.events import Kind, note
from episoded.store.projector.checkpoints import read_live_checkpoints
from tests.support.daemon import Daemon
from tests.support.recordings import COUNTS, recording

((SMALL_EPISODE, SMALL_COUNT),) = COUNTS["a"].items()


class Measured(NamedTuple):
    seconds: float
    peak_megabytes: float
    listing_ms: float
    opening_ms: float


def _median_ms(url: str) -> float:
    with httpx.Client(timeout=120) as client:
        times = [client.get(url).raise_for_status().elapsed.total_seconds() for _ in range(21)]
    return 1000 * statistics.median(times)


async def _grow(store: Store, daemon: Daemon, lines: itertools.islice, total: int) -> Measured:
    """This process appends while the daemon projects."""
    watch, memory, peak = Stopwatch(), psutil.Process(daemon.process.pid), 0
    while content := b"\n".join(map(orjson.dumps, itertools.islice(lines, log.BATCH_EVENTS))):
        events = list(read_events(io.BytesIO(content), "import", datetime.now(UTC)))
        await log.append(store.pool, events)
        while (at := await read_live_checkpoints(store.pool)).head - at.position > 4 * log.BATCH_EVENTS:
            await asyncio.sleep(0.05)
        peak = max(peak, memory.memory_info().rss)
    await log.append(store.pool, [note("import", Kind.SETTLE, events[-1].received_at)])
    while (at := await read_live_checkpoints(store.pool)).position < at.head:
        peak = max(peak, memory.memory_info().rss)
        await asyncio.sleep(0.05)
    await until_projected(store.pool, total + SMALL_COUNT)
    episodes = f"{daemon.address}/api/episodes"
    return Measured(
        1 / watch.rate(1), peak / 2**20, _median_ms(episodes), _median_ms(f"{episodes}/{SMALL_EPISODE}")
    )


async def measure(bench: Rig, count: int, one_episode: bool) -> None:
    lines, tenth = traffic(count, one_episode), count // 10
    async with bench.store() as store:
        await import_files(store, [recording("a")])
        daemon = Daemon(store.url).start()
        try:
            small = await _grow(store, daemon, itertools.islice(lines, tenth), tenth)
            large = await _grow(store, daemon, itertools.islice(lines, None), count)
        finally:
            daemon.stop()
    shape = "one episode" if one_episode else "many episodes"
    first = (f"the first {tenth:,}", tenth / small.seconds)
    report(f"{tenth:,} events as {shape}", first[1])
    report(f"{count:,} events as {shape}", count / (small.seconds + large.seconds), first, 0.8)
    print(f"  daemon's peak memory {small.peak_megabytes:.0f} MB, then {large.peak_megabytes:.0f} MB")
    print(f"  listing episodes {small.listing_ms:.1f} ms, then {large.listing_ms:.1f} ms")
    print(f"  opening a small one {small.opening_ms:.1f} ms, then {large.opening_ms:.1f} ms", flush=True)


def main() -> None:
    with rig() as bench:
        for one_episode in (True, False):
            uvloop.run(measure(bench, int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000, one_episode))


if __name__ == "__main__":
    main()
