"""Three daemons in one Kafka group, with default settings."""

import asyncio
import signal

import pytest

from episoded.store import log
from tests.faults.site import HOLD_COMMITS, as_events, held_up_by
from tests.support.waiting import until
from tests.support.workload import job

TAKEOVER_SECONDS = 10
HOLD_COPY = "lock episoded_state.obligations in share mode"


@pytest.fixture
async def three(site, kafka):
    daemons = await site.serve(3)

    async def share_the_work():
        async with kafka.admin() as admin:
            _, _, state, _, _, members, *_ = (await admin.describe_consumer_groups([site.group]))[0].groups[0]
        return state == "Stable" and len(members) == 3

    await until(share_the_work)
    return daemons


async def assert_recorded_once(site, count):
    await site.shows_jobs(count)
    assert await site.rows("select message_count from episodes") == [(count,)]
    assert await site.rows("select from gaps union all select from alerts") == []


@pytest.mark.parametrize(
    "how", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)], ids=["killed", "frozen"]
)
async def test_the_others_take_over_the_partitions_of_a_lost_process(site, three, how):
    await site.send_jobs(range(300))
    await site.shows_jobs(300)
    three[0].process.send_signal(how)
    await asyncio.gather(site.send_jobs(range(300, 600)), site.shows_jobs(600, TAKEOVER_SECONDS))
    three[0].process.send_signal(signal.SIGCONT)
    await site.send_jobs(range(600, 900))
    await assert_recorded_once(site, 900)


@pytest.mark.parametrize(
    "hold",
    [
        pytest.param(HOLD_COMMITS, id="before its commit", marks=pytest.mark.slow),
        pytest.param(HOLD_COPY, id="in a COPY"),
    ],
)
@pytest.mark.slow
async def test_the_others_take_over_from_a_process_frozen_in_mid_batch(site, three, hold):
    victim, *others = (daemon.process for daemon in three)
    await site.shows("select lag from episoded_status.projector", [(0,)])
    async with site.holding(hold) as holder:
        # Only for a moment, so that the batch falls to the victim.
        for other in others:
            other.send_signal(signal.SIGSTOP)
        await log.append(site.pool, as_events(map(job, range(4000))))
        backend = await held_up_by(holder)
        victim.send_signal(signal.SIGSTOP)
        for other in others:
            other.send_signal(signal.SIGCONT)
    waiting = f"select wait_event from pg_stat_activity where pid = {backend} and backend_xid is not null"
    await asyncio.gather(
        site.shows(waiting, [("ClientRead",)]),
        site.send_jobs(range(4000, 4300)),
        site.shows_jobs(4300, TAKEOVER_SECONDS),
    )

    # It wakes with half a batch in hand, and must then be fit to do all the work.
    victim.send_signal(signal.SIGCONT)
    assert await asyncio.gather(*(asyncio.to_thread(daemon.stop) for daemon in three[1:])) == [0, 0]
    await site.send_jobs(range(4300, 4600))
    await assert_recorded_once(site, 4600)


@pytest.mark.slow
async def test_a_process_frozen_within_a_statement_does_not_keep_the_append_lock(site):
    await site.serve()
    async with site.pool.acquire() as frozen:
        await frozen.execute("begin")
        await log.append(frozen, as_events([job(99)]))
        # Between preparing a statement and running it, the server does not count a session as idle.
        await frozen.prepare("select")
        await asyncio.gather(site.send_jobs([0]), site.shows_jobs(1, TAKEOVER_SECONDS))


@pytest.mark.slow
async def test_a_long_rebalance_under_load_comes_to_an_end(site):
    """A newcomer starts one, and it waits for the session of the killed process to run out."""
    _, killed = await site.serve(2, session_seconds=15)
    sent = 0

    async def send():
        nonlocal sent
        await site.send_jobs(range(sent, sent + 30))
        sent += 30

    await send()
    await site.shows_jobs(sent)
    killed.stop(signal.SIGKILL)
    restarting = asyncio.create_task(asyncio.to_thread(killed.start))
    while not restarting.done():
        await send()
    await restarting
    await send()
    await site.shows_jobs(sent, timeout=25)
