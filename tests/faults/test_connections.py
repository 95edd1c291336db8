"""Connections that stay open but carry nothing."""

import asyncio
import signal

import pytest

from episoded.store.database import UNAVAILABLE, open_pool
from episoded.store.watchdog import watch_connections
from tests.faults.cable import cable_to
from tests.faults.site import HOLD_APPENDS, held_up_by
from tests.support.daemon import Daemon

EXIT_SECONDS = 10


async def exit_code_after_sigterm(daemon):
    daemon.process.send_signal(signal.SIGTERM)
    return await asyncio.to_thread(daemon.process.wait, EXIT_SECONDS)


async def test_with_a_half_open_listener_polling_carries_on_and_sigterm_is_obeyed(site):
    async with cable_to(site.url) as cable:
        daemon = await site.serve(url=cable.url)
        await site.send_jobs([0])
        await site.shows_jobs(1)
        assert cable.cut(b"episoded listener")
        await site.send_jobs([1])
        await site.shows_jobs(2, timeout=8)  # before the listener is found dead and replaced
        assert await exit_code_after_sigterm(daemon) == 0


@pytest.mark.slow
async def test_sigterm_is_obeyed_while_the_database_is_frozen_and_nothing_is_lost(site, postgres):
    daemon = await site.serve(session_seconds=1.5)
    postgres.freeze()
    await site.send_jobs(range(30))
    assert await exit_code_after_sigterm(daemon) == 0
    postgres.thaw()
    await site.serve()
    await site.shows_jobs(30)


async def test_sigterm_is_obeyed_while_the_start_waits_for_the_database(site):
    daemon = Daemon(site.url)
    async with site.holding(HOLD_APPENDS) as holder:
        starting = asyncio.create_task(asyncio.to_thread(daemon.start))
        try:
            await held_up_by(holder)
            assert await exit_code_after_sigterm(daemon) == 0
        finally:
            daemon.stop(signal.SIGKILL)
            await asyncio.gather(starting, return_exceptions=True)


async def test_a_half_open_connection_is_dropped_but_a_slow_statement_is_not(site):
    async with cable_to(site.url) as cable, open_pool(cable.url) as pool:
        # It asks past the cable, or the cut might catch its own question too.
        watchdog = asyncio.create_task(watch_connections(pool, site.url, timeout=0.3))
        try:
            await asyncio.gather(pool.execute("select pg_sleep(1)"), pool.execute("select"))
            assert cable.cut() >= 2
            with pytest.raises(UNAVAILABLE, match="closed"):
                await asyncio.wait_for(asyncio.shield(pool.execute("select")), 30)
            assert await pool.fetchval("select 1") == 1
        finally:
            watchdog.cancel()


@pytest.mark.slow
async def test_when_every_connection_goes_half_open_the_daemon_recovers_unaided(site):
    async with cable_to(site.url) as cable:
        await site.serve(url=cable.url, within=1)
        await site.send_jobs([0], receipts=True)
        await site.shows_jobs(1)
        cable.cut()
        await site.send_jobs([1])
        await site.shows_jobs(2)
        await site.shows("select kind, message_count from alerts", [("unconsumed", 1)])
        await site.shows("select count(*) from episoded_log.notices where routed_at is not null", [(1,)])


@pytest.mark.slow
async def test_a_database_that_turns_connections_away_for_a_while_is_waited_for(site, postgres):
    daemon = await site.serve()
    name = await site.pool.fetchval("select current_database()")
    async with site.holding("commit", postgres.url) as admin:
        await admin.execute(f"alter database {name} allow_connections false")
        await admin.execute("select pg_terminate_backend(pid) from pg_stat_activity where datname = $1", name)
        await site.send_jobs([0])
        await asyncio.sleep(1.5)  # the length of the outage, in which each part tries at least once
        await admin.execute(f"alter database {name} allow_connections true")
    await site.shows_jobs(1, timeout=20)
    assert daemon.process.poll() is None
