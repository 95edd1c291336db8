"""Each shape of traffic at N and 10 N: what one event costs, and whether that grows.

`python -m benchmarks.shapes [SHAPE...] [--events N] [--only imported|live]`

An import is measured whole, findings included. For live traffic the store is filled first, and only the seconds
that follow are measured, each of which is a batch with a watermark.
"""

import argparse
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import NamedTuple

import psutil
import uvloop

from benchmarks._rig import Rig, rig
from episoded.capture.files.batches import in_batches
from episoded.daemon.operations.importing import importing
from episoded.store.database import Pool
from episoded.store.events import Event
from tests.support import growth
from tests.support.cost import cost_of

LIMIT = 1.3
_LIVE_STEPS = 20 * growth.STEPS_IN_A_SECOND
_BACKENDS = (
    "select pid from pg_stat_activity where datname = current_database() and backend_type = 'client backend'"
)
Traffic = Callable[[range], Iterable[Event]]


class Shape(NamedTuple):
    history: Traffic
    then: Traffic | None = None
    """Where it differs from the history. Such a shape is only run live."""


SHAPES = {
    "orders": Shape(growth.orders),
    "one-run": Shape(growth.one_run),
    "joining": Shape(growth.some_lost, growth.joiners),
    "equal-bodies": Shape(growth.equal_bodies),
    "lost-messages": Shape(growth.lost_messages),
    "lost-orders": Shape(growth.lost_orders),
    "namespaces": Shape(growth.namespaces),
    "trickle": Shape(growth.open_episodes, growth.orders),
}


@dataclass
class PerEvent:
    python_ms: float = 0
    postgres_ms: float = 0
    buffers: float = 0

    def __str__(self) -> str:
        return f"{self.python_ms:>7.3f}{self.postgres_ms:>7.3f}{self.buffers:>8.1f}"


async def _postgres_seconds(pool: Pool) -> float:
    return sum(sum(psutil.Process(pid).cpu_times()[:2]) for (pid,) in await pool.fetch(_BACKENDS))


@asynccontextmanager
async def measuring(pool: Pool, events: int) -> AsyncIterator[PerEvent]:
    measured = PerEvent()
    async with cost_of(pool) as cost:
        postgres, python = await _postgres_seconds(pool), time.process_time()
        yield measured
        measured.python_ms = 1000 * (time.process_time() - python) / events
        measured.postgres_ms = 1000 * (await _postgres_seconds(pool) - postgres) / events
    measured.buffers = cost.buffers / events


async def imported(bench: Rig, shape: Shape, steps: int) -> PerEvent:
    events = [event._replace(source="import") for event in shape.history(range(steps))]
    async with (
        bench.store() as store,
        measuring(store.pool, len(events)) as measured,
        importing(store.pool, store.projector, growth.PROFILE) as running,
    ):
        for batch in in_batches(iter(events)):
            await running.append(batch)
    return measured


async def live(bench: Rig, shape: Shape, steps: int) -> PerEvent:
    async with bench.store() as store:
        story = await growth.filled(store.pool, shape.history, steps)
        # Otherwise autovacuum would catch up with the filling in the measured seconds.
        await store.pool.execute("vacuum analyze")
        seconds = list(growth.by_second((shape.then or shape.history)(range(steps, steps + _LIVE_STEPS))))
        async with measuring(store.pool, sum(map(len, seconds))) as measured:
            for second in seconds:
                await story.tell(*second)
    return measured


def _steps_for(shape: Shape, events: int) -> int:
    """A whole number of seconds."""
    in_a_second = len(list(shape.history(range(growth.STEPS_IN_A_SECOND))))
    return max(2, events // in_a_second) * growth.STEPS_IN_A_SECOND


def _verdict(ratio: float) -> str:
    return f"{ratio:>7.2f} {'met' if ratio <= LIMIT else 'NOT met':<7}"


async def measure(bench: Rig, names: list[str], events: int, only: str | None) -> None:
    print(
        f"Synthetic traffic. For each event: ms in Python, ms in PostgreSQL, and buffers. The limit is {LIMIT}."
    )
    print(f"{'':<24}{f'{events:,} events':>22}{f'{10 * events:,} events':>24}{'time':>9}{'buffers':>18}")
    for name in names:
        shape = SHAPES[name]
        for way in (live,) if shape.then else (imported, live):
            if only in (None, way.__name__):
                steps = _steps_for(shape, events)
                small, large = await way(bench, shape, steps), await way(bench, shape, 10 * steps)
                times = (large.python_ms + large.postgres_ms) / (small.python_ms + small.postgres_ms)
                ratios = _verdict(times) + _verdict(large.buffers / small.buffers)
                print(f"{name:<15}{way.__name__:<9}{small}  {large}  {ratios}".rstrip(), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description="The cost of an event in each shape of traffic, at N and 10 N."
    )
    parser.add_argument("shapes", nargs="*", metavar="SHAPE", help=", ".join(SHAPES))
    parser.add_argument("--events", type=int, default=3_000, metavar="N")
    parser.add_argument("--only", choices=["imported", "live"])
    given = parser.parse_args()
    if unknown := [name for name in given.shapes if name not in SHAPES]:
        parser.error(f"no shape named {', '.join(unknown)}; choose from {', '.join(SHAPES)}")
    with rig() as bench:
        uvloop.run(measure(bench, given.shapes or list(SHAPES), given.events, given.only))


if __name__ == "__main__":
    main()
