"""A store ten times as large, as many episodes and as one: its rate, the daemon's memory, and reading.

`python -m benchmarks.scale [EVENTS [SHAPE...]]`
"""

import asyncio
import io
import itertools
import statistics
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from typing import NamedTuple

import httpx
import orjson
import uvloop

from benchmarks._rig import Rig, Stopwatch, daemon_peak_megabytes, outcome, report, rig, until_projected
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
SHAPES = {"runs": False, "one-run": True}
"""Whether all is one episode."""
REPEATS = 201
QUESTIONS = {
    "listing 100 episodes": "/api/episodes?limit=100",
    "opening a small one": f"/api/episodes/{SMALL_EPISODE}",
    "finding it": f"/api/find?q={SMALL_EPISODE}",
    "finding a file": "/api/find?q=swf.200001.000123.stf",
}


class Filled(NamedTuple):
    daemon: Daemon
    rate: float


def _median_ms(daemons: list[Daemon], path: str) -> list[float]:
    """The stores take turns, so that a slow moment of the machine bears on both alike."""
    with httpx.Client(timeout=120) as client:
        rounds = [
            [client.get(each.address + path).raise_for_status().elapsed for each in daemons]
            for _ in range(REPEATS)
        ]
    return [1000 * statistics.median(times).total_seconds() for times in zip(*rounds, strict=True)]


async def _fill(store: Store, count: int, one_episode: bool) -> float:
    """This process appends while the daemon projects. Returns the rate."""
    watch, lines = Stopwatch(), traffic(count, one_episode)
    while content := b"\n".join(map(orjson.dumps, itertools.islice(lines, log.BATCH_EVENTS))):
        events = list(read_events(io.BytesIO(content), "import", datetime.now(UTC)))
        await log.append(store.pool, events)
        while (at := await read_live_checkpoints(store.pool)).head - at.position > 4 * log.BATCH_EVENTS:
            await asyncio.sleep(0.05)
    await log.append(store.pool, [note("import", Kind.SETTLE, events[-1].received_at)])
    while (at := await read_live_checkpoints(store.pool)).position < at.head:
        await asyncio.sleep(0.05)
    await until_projected(store.pool, count + SMALL_COUNT)
    return watch.rate(count)


@asynccontextmanager
async def _filled(bench: Rig, count: int, one_episode: bool) -> AsyncIterator[Filled]:
    async with bench.store() as store:
        await import_files(store, [recording("a")])
        daemon = Daemon(store.url).start()
        try:
            rate = await _fill(store, count, one_episode)
            await store.projector.catch_up()
            # As on a server that has had a quiet minute.
            await store.pool.execute("vacuum (analyze)")
            await store.pool.execute("checkpoint")
            yield Filled(daemon, rate)
        finally:
            daemon.stop()


async def measure(bench: Rig, count: int, one_episode: bool) -> None:
    shape, tenth = "one episode" if one_episode else "many episodes", count // 10
    async with _filled(bench, tenth, one_episode) as small, _filled(bench, count, one_episode) as large:
        report(f"{tenth:,} events as {shape}", small.rate)
        report(f"{count:,} events as {shape}", large.rate, (f"{tenth:,}", small.rate), 0.8)
        daemons = [small.daemon, large.daemon]
        before, after = map(daemon_peak_megabytes, daemons)
        print(f"  daemon's peak memory {before:.0f} MB, then {after:.0f} MB", outcome("400", after < 400))
        for name, path in QUESTIONS.items():
            before, after = _median_ms(daemons, path)
            times = f"{before:.1f} ms, then {after:.1f} ms: {after / before:.2f}"
            print(f"  {name} {times}", outcome("1.2", after <= 1.2 * before), flush=True)


def main() -> None:
    with rig() as bench:
        for shape in sys.argv[2:] or SHAPES:
            uvloop.run(measure(bench, int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000, SHAPES[shape]))


if __name__ == "__main__":
    main()
