"""Captures a synthetic PanDA campaign of 100,000 jobs, and then polls it for ten changes."""

import asyncio
import resource
import sys
import time

import asyncpg

from benchmarks._rig import rig
from episoded.capture.databases.panda.source import PandaSource
from episoded.capture.live.tasks import now
from episoded.capture.profiles import LIVE, put_in_force
from episoded.daemon.operations.watch_list import ProjectedWatchList
from episoded.daemon.terminal.logs import configure_logs
from episoded.daemon.wiring import Store
from episoded.schemas.profile import Campaign, Profile
from episoded.store import log
from episoded.store.projector.follower import Follower
from tests.support.database import create_database
from tests.support.source_databases import source_database

JOBS, TASKS, CHANGED = 100_000, 20, 10
MOST_SECONDS, MOST_MEGABYTES = 60, 500
PROFILE = Profile(campaign=(Campaign(name="synthetic-campaign", task_name="group.EIC.synthetic.*"),))
_FILL = f"""
insert into jedi_tasks (jeditaskid, taskname, status, creationdate, modificationtime)
select n, 'group.EIC.synthetic.' || n, 'running', '2026-08-01', '2026-08-01' from generate_series(1, {TASKS}) n;
insert into jobsactive4 (pandaid, jeditaskid, jobstatus, creationtime, modificationtime, starttime, computingsite,
                         modificationhost, jobname, attemptnr)
select n, 1 + n % {TASKS}, 'running', at, at, at + '10 min', 'SITE_' || n % 12, 'node' || n % 500,
       'group.EIC.synthetic.job.' || n, 1
from generate_series(1, {JOBS}) n, lateral (select timestamp '2026-08-01' + n * interval '1 s') made (at);
with ended as (delete from jobsactive4 where pandaid <= {JOBS * 4 // 5} returning *)
insert into jobsarchived4 table ended;
update jobsarchived4 set jobstatus = 'finished', endtime = starttime + '1 h', outputfilebytes = 1e9;
insert into filestable4
select 2 * n + (type = 'input')::int, n, 1 + n % {TASKS}, type, format('synthetic.%s.%s.root', type, n)
from generate_series(1, {JOBS}) n, unnest(array['input', 'output']) type;
analyze
"""
_CHANGE = f"update jobsactive4 set jobstatus = 'transferring' where pandaid > {JOBS - CHANGED}"
_READ = """
select * from (select * from doma_panda.jobsactive4 union all select * from doma_panda.jobsarchived4) jobs
where jeditaskid = $1
"""


async def plain_read(url: str) -> float:
    db = await asyncpg.connect(url)
    began = time.perf_counter()
    for task in range(1, TASKS + 1):
        await db.fetch(_READ, task)
    seconds = time.perf_counter() - began
    await db.close()
    return seconds


async def poll(store: Store, source: PandaSource) -> tuple[float, int]:
    """The seconds until all that it found is in the views, and the number of events."""
    before, began = await log.head(store.pool), time.perf_counter()
    await source.poll(everything=True)
    await store.projector.catch_up()
    seconds = time.perf_counter() - began
    return seconds, await store.pool.fetchval(
        "select count(*) from episoded.events where position > $1", before
    )


async def measure(store: Store, url: str) -> bool:
    await put_in_force(store.pool, PROFILE, LIVE, now())
    following = asyncio.create_task(Follower(store.projector, store.url, lambda _: None).run())
    source = PandaSource(url, store.pool, ProjectedWatchList(), PROFILE)
    async with source_database(url) as panda:
        await panda.execute(_FILL)
        baseline = await plain_read(url)
        first, _ = await poll(store, source)
        await panda.execute(_CHANGE)
        again, changes = await poll(store, source)
    following.cancel()
    source.remote.close()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        2**20 if sys.platform == "darwin" else 2**10
    )
    lanes = await store.pool.fetchval("select count(*) from episoded.participants where role = 'worker'")
    stored = await store.pool.fetchval("select pg_database_size(current_database())") / 2**20
    print(f"a plain read of the jobs      {baseline:6.1f} s")
    print(f"capture, into the views       {first:6.1f} s  {first / baseline:5.1f} x that; {lanes:,} lanes")
    print(
        f"a poll with {CHANGED} changed jobs   {again:6.1f} s  {again / baseline:5.1f} x that; {changes:,} events"
    )
    print(f"peak memory {megabytes:.0f} MB; processor {time.process_time():.0f} s; database {stored:.0f} MB")
    return first < MOST_SECONDS and megabytes < MOST_MEGABYTES and (lanes, changes) == (JOBS, CHANGED)


async def main() -> int:
    configure_logs("warning", False)
    with rig() as bench:
        async with bench.store() as store:
            met = await measure(store, create_database(bench.server))
    print(
        f"targets ({MOST_SECONDS} s, {MOST_MEGABYTES} MB, one event a change): {'met' if met else 'MISSED'}"
    )
    return int(not met)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
