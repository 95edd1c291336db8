"""From a real broker to queryable episodes, by the real daemon, beside a message-at-a-time consumer."""

import asyncio
import statistics
import sys
import time

import uvloop

from benchmarks._baselines import kafka_baseline, stomp_baseline
from benchmarks._rig import Rig, daemon_peak_megabytes, outcome, report, rig, until_projected
from benchmarks._traffic import traffic
from episoded.store.database import Pool
from tests.support.daemon import Daemon
from tests.support.kafka_broker import Kafka
from tests.support.stomp_brokers import Artemis

BASELINE_MESSAGES = 5_000
LATENCY_RATE, LATENCY_SECONDS, LATENCY_RUNS = 1_000, 20, 3


def _kafka_daemon(url: str, kafka: Kafka, topic: str) -> Daemon:
    settings = {"BOOTSTRAP_SERVERS": kafka.bootstrap, "TOPICS": topic, "GROUP": topic}
    return Daemon(url, env={f"EPISODED_KAFKA__{name}": value for name, value in settings.items()})


async def _drain(daemon: Daemon, pool: Pool, count: int) -> float:
    """The broker already holds everything. Timed from the receipt of the first message, by the log."""
    try:
        await asyncio.to_thread(daemon.start, False)
        await until_projected(pool, count)
        seconds = await pool.fetchval(
            "select date_part('epoch', now() - min(received_at)) from episoded.messages"
        )
        assert await pool.fetchval("select count(*) from episoded.verdicts")
        print(f"the daemon's peak memory: {daemon_peak_megabytes(daemon):.0f} MB")
        return count / seconds
    finally:
        daemon.stop()


async def over_kafka(bench: Rig, bodies: list[str]) -> None:
    with Kafka(bench.folder / "kafka") as kafka:
        await kafka.create_topic("bus", partitions=3)
        await kafka.publish("bus", bodies)
        async with bench.store() as store:
            baseline = await kafka_baseline(store.url, kafka.bootstrap, "bus", BASELINE_MESSAGES)
        report("Kafka, FastStream and ORM, one at a time", baseline)
        async with bench.store() as store:
            rate = await _drain(_kafka_daemon(store.url, kafka, "bus"), store.pool, len(bodies))
        report("Kafka to queryable episodes", rate, ("that consumer", baseline), 30)
        for run in range(LATENCY_RUNS):
            await latency(bench, kafka, f"paced-{run}", bodies[: LATENCY_RATE * LATENCY_SECONDS])


async def latency(bench: Rig, kafka: Kafka, topic: str, bodies: list[str]) -> None:
    await kafka.create_topic(topic)
    published: list[float] = []
    visible: list[float] = []

    async def watch(pool: Pool) -> None:
        # One partition keeps the order, so the count of messages tells which have become visible.
        while len(visible) < len(bodies):
            count = await pool.fetchval("select coalesce(sum(message_count), 0)::int from episoded.episodes")
            visible.extend([time.perf_counter()] * (count - len(visible)))
            await asyncio.sleep(0.01)

    async with bench.store() as store, kafka.producer() as producer:
        daemon = _kafka_daemon(store.url, kafka, topic).start()
        try:
            watching, start = asyncio.create_task(watch(store.pool)), time.perf_counter()
            for number, body in enumerate(bodies):
                if (early := start + number / LATENCY_RATE - time.perf_counter()) > 0.002:
                    await asyncio.sleep(early)
                published.append(time.perf_counter())
                await producer.send(topic, body.encode())
            await asyncio.wait_for(watching, 120)
        finally:
            daemon.stop()
    centiles = statistics.quantiles([1000 * (b - a) for a, b in zip(published, visible, strict=True)], n=100)
    delays = f"p50 {centiles[49]:.0f} ms, p99 {centiles[98]:.0f} ms"
    print(f"publish to visible at {LATENCY_RATE:,}/s: {delays}", outcome("150", centiles[98] < 150))


async def over_stomp(bench: Rig, bodies: list[str]) -> None:
    with Artemis(bench.folder / "artemis", heap="2g") as artemis:
        async with bench.store() as store:
            baseline = await stomp_baseline(store.url, artemis, bodies[:BASELINE_MESSAGES])
        report("STOMP, stomp.py and ORM, one at a time", baseline)
        async with bench.store() as store:
            # The first start leaves a durable subscription, which gathers the messages.
            daemon = Daemon(store.url, env=artemis.environment).start()
            daemon.stop()
            await artemis.publish("/topic/epictopic", bodies)
            rate = await _drain(daemon, store.pool, len(bodies))
        report("STOMP to queryable episodes", rate, ("that consumer", baseline), 25)


def main() -> None:
    bodies = [frame["body"] for frame in traffic(int(sys.argv[1]) if len(sys.argv) > 1 else 200_000)]
    with rig() as bench:
        uvloop.run(over_kafka(bench, bodies))
        uvloop.run(over_stomp(bench, bodies))


if __name__ == "__main__":
    main()
