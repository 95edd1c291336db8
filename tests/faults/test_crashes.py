"""The daemon is killed, or the database stops under it."""

import asyncio
import random
import signal

import httpx
import psutil
import pytest

from episoded.store import log
from tests.faults.site import HOLD_APPENDS, HOLD_COMMITS, as_events, held_up_by
from tests.support import workload
from tests.support.story import Story, snapshot
from tests.support.waiting import until

# These tell when and in what order we captured, which no two runs share.
OF_THE_CAPTURE = ("position", "received_at", "last_received_at", "deadline", "reason")


@pytest.mark.parametrize("random_kills", [1, pytest.param(20, marks=pytest.mark.slow)])
async def test_kills_around_commits_leave_the_rows_of_an_undisturbed_run(site, new_site, random_kills):
    calm = await new_site(site.topics)
    daemon, _ = await asyncio.gather(site.serve(session_seconds=1.5), calm.serve())
    chance, sent = random.Random(6), 0

    async def send():
        nonlocal sent
        sent += 300
        await site.send_jobs(range(sent - 300, sent), receipts=True)

    # The server finishes an append whose client has died, unless its backend is ended too.
    for hold, commits in [(HOLD_APPENDS, False), (HOLD_APPENDS, True), (HOLD_COMMITS, False)]:
        async with site.holding(hold) as holder:
            await send()
            backend = await held_up_by(holder)
            daemon.stop(signal.SIGKILL)
            if not commits:
                await holder.execute("select pg_terminate_backend($1, 10000)", backend)
        await asyncio.to_thread(daemon.start)
    for _ in range(random_kills):
        sending = asyncio.create_task(send())
        await asyncio.sleep(chance.uniform(0, 0.3))
        daemon.stop(signal.SIGKILL)
        await asyncio.gather(sending, asyncio.to_thread(daemon.start, ready=random_kills > 1))

    for each in (site, calm):
        await each.shows_jobs(sent)
        await each.shows("select verdict, count(*) from verdicts group by 1", [("consumed", sent)])
        assert await each.rows("select count(*) from events where kind = 'message'") == [(2 * sent,)]
    assert await snapshot(site.pool, OF_THE_CAPTURE) == await snapshot(calm.pool, OF_THE_CAPTURE)


@pytest.mark.slow
async def test_a_database_stopped_in_mid_batch_costs_no_message_and_little_memory(site, postgres):
    daemon = await site.serve()
    memory = psutil.Process(daemon.process.pid).memory_info
    async with site.holding(HOLD_APPENDS) as holder:
        await site.send_jobs(range(300))
        await held_up_by(holder)
        before = memory().rss
        await asyncio.to_thread(postgres.stop)
    # JSON may end in any amount of space.
    backlog = [workload.job(number) + b" " * 100_000 for number in range(300, 1500)]
    await site.publish(site.jobs, backlog)
    await until(lambda: "database" in httpx.get(f"{daemon.address}/readyz", timeout=30).json()["troubles"])
    assert memory().rss - before < sum(map(len, backlog)) / 2

    await asyncio.to_thread(postgres.start)
    await site.shows_jobs(1500)
    assert await site.rows("select count(distinct origin -> 'partition') from events") == [(3,)]
    assert await site.rows("table gaps") == []
    await until(lambda: httpx.get(f"{daemon.address}/readyz", timeout=30).is_success)
    assert "Traceback" not in daemon.output()


async def test_a_batch_that_a_database_crash_undoes_is_projected_again(site, postgres, monkeypatch):
    """A projector that pauses over the crash has seen a checkpoint that is no more."""
    story, read = Story(site.pool), log.read
    await story.begin()
    await log.append(site.pool, as_events(map(workload.job, range(2))))
    await story.projector.rebuild()
    await site.pool.execute("checkpoint")
    postgres.freeze(only="walwriter")
    # One event a step, with nothing after it that would flush its commit.
    monkeypatch.setattr(log, "read", lambda db, after, through, _most: read(db, after, through, 1))
    while not await site.rows("select from messages"):
        await story.projector.step()

    async def read_and_crash(*arguments):
        events = await read(*arguments)
        monkeypatch.undo()
        postgres.kill()
        await asyncio.to_thread(postgres.start)
        assert await site.rows("select from messages") == []
        return events

    monkeypatch.setattr(log, "read", read_and_crash)
    await story.projector.catch_up()
    assert await site.shows_jobs(2, timeout=0) == [0, 1]
