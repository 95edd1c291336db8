"""How soon a message that is lost on live Kafka raises its alert, while a large store is being rebuilt."""

import asyncio
import os
import sys
from datetime import timedelta

import uvloop

from benchmarks._rig import Rig, Stopwatch, report, rig
from benchmarks._traffic import traffic, write
from episoded.daemon.operations.file_import import import_files
from episoded.store.database import Pool
from tests.support import workload
from tests.support.daemon import PROGRAM, Daemon
from tests.support.kafka_broker import Kafka

TARGET_SECONDS = 2
_WITHIN_SECONDS = 2
_DELAY = """
select clock_timestamp() - v.deadline from episoded.alerts a join episoded.verdicts v using (alert_id)
where a.episode_id = $1 and v.episode_id = $1 and a.state = 'open'
"""


async def lose_a_message(kafka: Kafka, pool: Pool, episode: str) -> float:
    """Seconds from its deadline until a reader of the views sees the alert."""
    await kafka.publish("jobs", [workload.job(0, episode)])
    delay: timedelta | None
    while (delay := await pool.fetchval(_DELAY, episode)) is None:
        await asyncio.sleep(0.05)
    return delay.total_seconds()


async def measure(bench: Rig, count: int) -> None:
    async with bench.store() as store:
        watch = Stopwatch()
        await import_files(store, [write(bench.folder / "history.jsonl", traffic(count))])
        imported = ("import", watch.rate(count))
        with Kafka(bench.folder / "kafka") as kafka:
            await kafka.create_topic("jobs")
            profile = {"EPISODED_PROFILE": str(workload.profile_file(bench.folder, _WITHIN_SECONDS))}
            daemon = Daemon(store.url, env=profile | workload.kafka_variables(kafka, ["jobs"], "bench"))
            try:
                await asyncio.to_thread(daemon.start)
                await kafka.publish("jobs", [workload.body("agent_started", "worker-1")])
                at_rest = [await lose_a_message(kafka, store.pool, f"rest-{number}") for number in range(5)]
                watch, delays = Stopwatch(), list[float]()
                variables = os.environ | {"EPISODED_DATABASE_URL": store.url}
                rebuild = await asyncio.create_subprocess_exec(*PROGRAM, "rebuild", env=variables)
                while rebuild.returncode is None:
                    delays.append(await lose_a_message(kafka, store.pool, f"lost-{len(delays)}"))
                assert rebuild.returncode == 0
                report(f"rebuild of {count:,} beside a daemon", watch.rate(count), imported)
            finally:
                daemon.stop()
        notices = await store.pool.fetchval(
            "select count(*) from episoded_log.notices where change = 'opened'"
        )
        assert notices == len(at_rest) + len(delays)
    verdict = "met" if max(delays) <= TARGET_SECONDS else "NOT met"
    print(f"from deadline to alert: at most {max(at_rest):.2f} s at rest")
    print(
        f"during the rebuild: at most {max(delays):.2f} s of {len(delays)} (target {TARGET_SECONDS}: {verdict})"
    )


def main() -> None:
    with rig() as bench:
        uvloop.run(measure(bench, int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000))


if __name__ == "__main__":
    main()
