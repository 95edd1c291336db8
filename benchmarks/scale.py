"""A store ten times as large, as many episodes and as one: its rate, the daemon's memory, and reading.

`python -m benchmarks.scale [EVENTS [SHAPE...]]`
"""

import asyncio
import io
import itertools
import statistics
import sys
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
    "no query": "/healthz",
}


class Measured(NamedTuple):
    seconds: float
    peak_megabytes: float
    milliseconds: dict[str, float]


def _median_ms(address: str) -> dict[str, float]:
    """The questions take turns, so that a slow moment of the machine bears on all alike."""
    times: dict[str, list[float]] = {name: [] for name in QUESTIONS}
    with httpx.Client(base_url=address, timeout=120) as client:
        for _ in range(REPEATS):
            for name, path in QUESTIONS.items():
                times[name].append(client.get(path).raise_for_status().elapsed.total_seconds())
    return {name: 1000 * statistics.median(own) for name, own in times.items()}


async def _grow(store: Store, daemon: Daemon, lines: itertools.islice, total: int) -> Measured:
    """This process appends while the daemon projects."""
    watch = Stopwatch()
    while content := b"\n".join(map(orjson.dumps, itertools.islice(lines, log.BATCH_EVENTS))):
        events = list(read_events(io.BytesIO(content), "import", datetime.now(UTC)))
        await log.append(store.pool, events)
        while (at := await read_live_checkpoints(store.pool)).head - at.position > 4 * log.BATCH_EVENTS:
            await asyncio.sleep(0.05)
    await log.append(store.pool, [note("import", Kind.SETTLE, events[-1].received_at)])
    while (at := await read_live_checkpoints(store.pool)).position < at.head:
        await asyncio.sleep(0.05)
    await until_projected(store.pool, total + SMALL_COUNT)
    seconds = 1 / watch.rate(1)
    await store.projector.catch_up()
    # As on a server that has had a quiet minute.
    await store.pool.execute("vacuum (analyze)")
    await store.pool.execute("checkpoint")
    return Measured(seconds, daemon_peak_megabytes(daemon), _median_ms(daemon.address))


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
    peaks = f"{small.peak_megabytes:.0f} MB, then {large.peak_megabytes:.0f} MB"
    print(f"  daemon's peak memory {peaks}", outcome("400", large.peak_megabytes < 400))
    for name, before in small.milliseconds.items():
        after = large.milliseconds[name]
        print(
            f"  {name} {before:.1f} ms, then {after:.1f} ms",
            outcome("1.2", after <= 1.2 * before),
            flush=True,
        )


def main() -> None:
    with rig() as bench:
        for shape in sys.argv[2:] or SHAPES:
            uvloop.run(measure(bench, int(sys.argv[1]) if len(sys.argv) > 1 else 5_000_000, SHAPES[shape]))


if __name__ == "__main__":
    main()
