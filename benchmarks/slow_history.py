"""Rebuilds of slow live history, which has a watermark for every message, beside an import of the same messages."""

import sys
from collections.abc import Iterator

import orjson
import uvloop

from benchmarks._rig import Rig, Stopwatch, report, rig
from episoded.capture.files.batches import in_batches
from episoded.capture.files.recordings import write_frame
from episoded.daemon.operations.file_import import import_files
from episoded.store import log
from episoded.store.events import Event, Kind
from tests.support.story import Story, message, receipt, watermark

_PAUSE_SECONDS = 31
_CONSUMER = "data-agent-me-1"


def history(count: int, episode_size: int, late_every: int = 0) -> Iterator[Event]:
    """Synthetic: a message, its receipt a second later, and a watermark once its 30 s are up.

    A late receipt comes after that watermark, so an alert opens and then resolves.
    """
    for number in range(count):
        seconds, (episode, place) = number * _PAUSE_SECONDS, divmod(number, episode_size)
        names = {"execution_id": f"stf_datataking-me-{episode}", "run_id": str(episode)}
        msg_type = {0: "run_imminent", episode_size - 1: "end_run"}.get(place, "stf_gen")
        sent = message(seconds, msg_type, filename=f"{number}.stf", **names)
        if late_every and number % late_every == late_every // 2:
            yield from (sent, watermark(seconds + 30), receipt(seconds + 30.5, sent, _CONSUMER))
        else:
            yield from (sent, receipt(seconds + 1, sent, _CONSUMER), watermark(seconds + 30))


async def import_rate(bench: Rig, count: int) -> float:
    path = bench.folder / "history.jsonl"
    with path.open("wb") as file:
        frames = (
            orjson.loads(write_frame(event)) for event in history(count, count) if event.kind == Kind.MESSAGE
        )
        file.writelines(orjson.dumps(frame | {"source": "import"}) + b"\n" for frame in frames)
    async with bench.store() as store:
        watch = Stopwatch()
        await import_files(store, [path])
        return watch.rate(count)


async def rebuild_rate(bench: Rig, count: int, episode_size: int, late_every: int = 0) -> float:
    async with bench.store() as store:
        story = await Story(store.pool).begin()
        for batch in in_batches(history(count, episode_size, late_every)):
            await log.append(store.pool, batch)
        await store.projector.catch_up()
        watch = Stopwatch()
        await store.projector.rebuild()
        rate = watch.rate(count)
        assert await story.column("select count(*) from messages") == [count]
        assert await story.column("select distinct state from alerts") == ["resolved"] * bool(late_every)
        return rate


async def measure(bench: Rig, count: int) -> None:
    few = count // 10
    imported = ("import", await import_rate(bench, count))
    report(f"import of {count:,} messages with receipts", imported[1])
    short = (f"{few:,}", await rebuild_rate(bench, few, few))
    report(f"rebuild of {few:,}", short[1], imported, 0.5)
    long = await rebuild_rate(bench, count, count)
    report(f"rebuild of {count:,}", long, imported, 0.5)
    report("", long, short, 0.9)
    report(f"rebuild of {few:,} in episodes of ten", await rebuild_rate(bench, few, 10), imported, 0.5)
    report(f"rebuild of {few:,}, one in 100 late", await rebuild_rate(bench, few, few, 100), imported)


def main() -> None:
    with rig() as bench:
        uvloop.run(measure(bench, int(sys.argv[1]) if len(sys.argv) > 1 else 100_000))


if __name__ == "__main__":
    main()
