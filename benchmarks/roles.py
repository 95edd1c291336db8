"""Which role saturates first. Each runs alone, on the same synthetic messages: `python -m benchmarks.roles [COUNT]`."""

import asyncio
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import psutil
import uvloop

from benchmarks._rig import Rig, rig
from benchmarks._traffic import traffic
from episoded.daemon.wiring import Store
from episoded.store import log
from episoded.store.events import Kind, note
from tests.support.daemon import Daemon
from tests.support.kafka_broker import Kafka

_CAPTURED = "select count(*) from episoded.events where position > $1 and position <= $2 and kind = 'message'"
_HEAD = "select coalesce(max(position), 0) from episoded.events"


class Cost(NamedTuple):
    """In seconds."""

    elapsed: float
    own: float
    postgres: float


def _processor_time(process: psutil.Process, without: frozenset[int] = frozenset()) -> float:
    """With its workers. A child that has ended is counted in its parent's figures."""
    total = 0.0
    for each in (process, *process.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            total += 0 if each.pid in without else sum(each.cpu_times()[:4])
    return total


class Meter:
    def __init__(self, postmaster: psutil.Process) -> None:
        self._postmaster = postmaster
        self.costs: dict[str, Cost] = {}

    @asynccontextmanager
    async def measuring(self, role: str, process: psutil.Process) -> AsyncIterator[None]:
        def read() -> Cost:
            servers = frozenset(each.pid for each in (self._postmaster, *self._postmaster.children()))
            return Cost(
                time.perf_counter(), _processor_time(process, servers), _processor_time(self._postmaster)
            )

        before = read()
        yield
        self.costs[role] = Cost(*(end - start for start, end in zip(before, read(), strict=True)))


async def _capture(bench: Rig, store: Store, meter: Meter, bodies: list[str]) -> None:
    """The daemon is frozen while the broker fills, so that neither its start nor the producer is measured."""
    with Kafka(bench.folder / "kafka") as kafka:
        await kafka.create_topic("bus", partitions=3)
        settings = {"BOOTSTRAP_SERVERS": kafka.bootstrap, "TOPICS": "bus", "SESSION_SECONDS": "300"}
        variables = {f"EPISODED_KAFKA__{name}": value for name, value in settings.items()}
        daemon = Daemon(store.url, "--role", "capture", env=variables)
        try:
            await asyncio.to_thread(daemon.start)
            process = psutil.Process(daemon.process.pid)
            process.suspend()
            await kafka.publish("bus", bodies)
            async with meter.measuring("capture from Kafka", process), asyncio.timeout(600):
                process.resume()
                captured = seen = 0
                while captured < len(bodies):
                    await asyncio.sleep(0.02)
                    head = await store.pool.fetchval(_HEAD)
                    captured += await store.pool.fetchval(_CAPTURED, seen, head)
                    seen = head
        finally:
            daemon.stop()


async def _project(store: Store, meter: Meter) -> None:
    """The projector's two loops, one after the other. Watermarks pass every deadline, so that each episode settles."""
    later = await store.pool.fetchval("select now() + interval '1 hour'")
    await log.append(store.pool, [note(source, Kind.WATERMARK, later) for source in ("http", "kafka")])
    async with meter.measuring("projection", psutil.Process()):
        while (step := await store.projector.step()).position < step.head:
            pass
    async with meter.measuring("findings", psutil.Process()):
        while await store.projector.step_trailing():
            pass
    assert not await store.pool.fetchval("select count(*) from episoded.verdicts where verdict = 'pending'")


def _report(costs: dict[str, Cost], count: int) -> None:
    print(f"{count:,} synthetic messages; processor time for each, in µs")
    print(f"{'role':<22}{'alone, a second':>16}{'in episoded':>14}{'in PostgreSQL':>15}")
    for role, cost in costs.items():
        own, postgres = (1e6 * seconds / count for seconds in cost[1:])
        print(f"{role:<22}{count / cost.elapsed:>16,.0f}{own:>14.1f}{postgres:>15.1f}")
    postgres = sum(cost.postgres for cost in costs.values())
    print(f"{'PostgreSQL, a core':<22}{count / postgres:>16,.0f}{'':>14}{1e6 * postgres / count:>15.1f}")
    print(f"the first role to saturate: {max(costs, key=lambda role: costs[role].elapsed)}")


async def measure(bench: Rig, count: int) -> None:
    async with bench.store() as store:
        backend = psutil.Process(await store.pool.fetchval("select pg_backend_pid()"))
        meter = Meter(backend.parent())
        await _capture(bench, store, meter, [frame["body"] for frame in traffic(count)])
        await _project(store, meter)
        assert await store.pool.fetchval("select sum(message_count) from episoded.episodes") == count
    _report(meter.costs, count)


def main() -> None:
    with rig() as bench:
        uvloop.run(measure(bench, int(sys.argv[1]) if len(sys.argv) > 1 else 100_000))


if __name__ == "__main__":
    main()
