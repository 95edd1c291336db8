"""A simulated month under `retain`, and what archiving costs in a small store and in one ten times its size.

All traffic is synthetic. Time is simulated, and each round is the one that the daemon runs.
"""

import asyncio
import time
from pathlib import Path

from benchmarks._rig import Rig, rig
from episoded.store.database import Pool
from tests.support import month, orders
from tests.support.archives import archive
from tests.support.cost import cost_of
from tests.support.story import Story, at, watermark

DAYS, RETAINED_DAYS = 30, 5
RUNS, JOBS, TICKS = 4, 60, 48
ARCHIVED_ORDERS = 1_000
_SIZE = "select pg_database_size(current_database())"
_OWN_SIZE = """
select sum(pg_total_relation_size(oid))::bigint from pg_class
where relkind = 'r' and relnamespace::regnamespace::text in ('episoded_log', 'episoded_state')
"""


async def simulated_month(bench: Rig) -> None:
    print(f"{DAYS} days of {RUNS} runs of {JOBS} jobs, retained for {RETAINED_DAYS} days")
    print(f"{'day':>4}{'database MB':>13}{'files MB':>10}{'events':>9}{'episodes':>10}{'archived':>10}")
    folder, sizes = bench.folder / "month", {}
    async with bench.store() as store:
        story = await Story(store.pool).begin(month.PROFILE)
        for day in range(1, DAYS + 1):
            await story.tell(*month.day(day - 1, RUNS, JOBS, TICKS))
            await month.retain(story, folder, day * month.DAY, RETAINED_DAYS)
            # Autovacuum runs by the real clock, and would have run many times in a day.
            await store.pool.execute("vacuum")
            sizes[day] = await store.pool.fetchval(_SIZE) / 1e6
            [(listed, archived)] = await story.rows("select count(*), count(archived_at) from episodes")
            [events] = await story.column("select count(*) from events")
            files = sum(file.stat().st_size for file in folder.iterdir()) / 1e6
            print(
                f"{day:>4}{sizes[day]:>13.1f}{files:>10.1f}{events:>9,}{listed:>10}{archived:>10}", flush=True
            )
            assert listed == day * RUNS, "an episode is no longer listed"
    before = (sizes[RETAINED_DAYS] - sizes[1]) / (RETAINED_DAYS - 1)
    after = (sizes[DAYS] - sizes[DAYS // 2]) / (DAYS - DAYS // 2)
    print(f"every episode is listed; growth a day: {before:.2f} MB at first, {after:.2f} MB in the last half")


async def compacted_size(pool: Pool) -> int:
    await pool.execute("vacuum full")
    size: int = await pool.fetchval(_OWN_SIZE)
    return size


async def cost_of_archiving(bench: Rig, stored: int, folder: Path) -> tuple[float, int]:
    """Of the oldest orders, with the projection of their summary."""
    async with bench.store() as store:
        story, is_small = await Story(store.pool).begin(orders.PROFILE), stored <= 2 * ARCHIVED_ORDERS
        empty = await compacted_size(store.pool) if is_small else 0
        events = (each for number in range(stored) for each in orders.order(3 * number, f"order-{number}"))
        await story.tell(*events, watermark(3 * stored + 100))
        whole = await compacted_size(store.pool) if is_small else 0
        await store.pool.execute("vacuum analyze")
        async with cost_of(store.pool) as cost:
            began = time.perf_counter()
            files = await archive(story, folder, at(3 * ARCHIVED_ORDERS), pack=True)
            seconds = time.perf_counter() - began
        assert (len(files), len({*files.values()})) == (ARCHIVED_ORDERS, 1)
        print(
            f"{len(files):,} of {stored:>6,} orders into one file: {seconds:.2f} s, {cost.buffers:,} buffers"
        )
        if is_small:
            await archive(story, folder, pack=True)
            left = await compacted_size(store.pool)
            print(
                f"a three-message order: {(whole - empty) // stored:,} bytes; archived, {(left - empty) // stored:,}"
            )
    return seconds, cost.buffers


async def measure(bench: Rig) -> None:
    await simulated_month(bench)
    small = await cost_of_archiving(bench, 2 * ARCHIVED_ORDERS, bench.folder / "small")
    large = await cost_of_archiving(bench, 20 * ARCHIVED_ORDERS, bench.folder / "large")
    print(
        f"in the larger store: {large[0] / small[0]:.2f} x the time, {large[1] / small[1]:.2f} x the buffers"
    )


def main() -> None:
    with rig() as bench:
        asyncio.run(measure(bench))


if __name__ == "__main__":
    main()
