"""What a daemon costs while nothing crosses the bus."""

import asyncio

import psutil
import uvloop

from benchmarks._rig import Rig, rig
from episoded.store import log
from tests.support.daemon import Daemon
from tests.support.kafka_broker import Kafka
from tests.support.stomp_brokers import Artemis

SECONDS = 60


async def measure(bench: Rig, name: str, variables: dict[str, str]) -> None:
    async with bench.store() as store:
        daemon = Daemon(store.url, env=variables).start()
        try:
            process = psutil.Process(daemon.process.pid)
            await asyncio.sleep(5)
            before = await log.head(store.pool)
            process.cpu_percent()
            await asyncio.sleep(SECONDS)
            share, appended = process.cpu_percent(), await log.head(store.pool) - before
        finally:
            daemon.stop()
    outcome = "met" if share < 1 else "NOT met"
    print(
        f"idle on {name}: {share:.1f}% of a core (target 1: {outcome}); {appended} events appended in {SECONDS} s"
    )


def main() -> None:
    with rig() as bench:
        with Kafka(bench.folder / "kafka") as kafka:
            uvloop.run(kafka.create_topic("epictopic", partitions=3))
            uvloop.run(measure(bench, "Kafka", {"EPISODED_KAFKA__BOOTSTRAP_SERVERS": kafka.bootstrap}))
        with Artemis(bench.folder / "artemis") as artemis:
            uvloop.run(measure(bench, "STOMP", artemis.environment))


if __name__ == "__main__":
    main()
