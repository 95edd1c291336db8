"""A standby that lacks the latest commits is promoted under running sources."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from episoded.capture.databases.monitor.source import MonitorSource
from episoded.capture.databases.panda.source import PandaSource
from episoded.capture.http.source import HttpSource
from episoded.capture.stomp.source import StompSource
from episoded.daemon.demo.audited_run import audited_run
from episoded.daemon.operations.watch_list import ProjectedWatchList
from episoded.schemas.profile import load_profile
from episoded.store.database import open_pool
from episoded.store.migration import migrate
from tests.capture.http.test_http import post
from tests.faults.site import Site
from tests.support import workload
from tests.support.brokers import unique
from tests.support.marks import first
from tests.support.own_postgres import own_postgres
from tests.support.source_databases import source_database
from tests.support.sources import bodies, gaps, logged, numbered, running, settled, stomp_settings
from tests.support.story import Story, snapshot
from tests.support.waiting import until
from tests.support.workload import receipt

VERDICTS = "select verdict in ('consumed', 'late'), count(*) from verdicts group by 1 order by 1"


@pytest.fixture
def primary(tmp_path):
    with own_postgres(tmp_path / "primary") as server:
        yield server


@pytest.fixture
async def store(primary):
    async with open_pool(primary.url) as pool:
        await migrate(pool, primary.url)
        await Story(pool).projector.open()
        yield pool


@pytest.fixture
async def served(primary, store, kafka, tmp_path):
    site = Site(primary.url, store, kafka, tmp_path)
    await site.use_topics(None)
    yield site
    site.close()


async def fail_over(primary):
    await asyncio.to_thread(primary.kill)
    await asyncio.to_thread(primary.promote_standby)


async def test_receipts_that_a_promoted_standby_lacks_are_read_again_from_kafka(primary, served):
    await served.serve(within=8)
    await asyncio.to_thread(primary.copy_to_standby)
    jobs = await served.send_jobs(range(100))
    await served.publish(served.records, map(receipt, jobs))
    await served.shows(VERDICTS, [(True, 100)])
    await fail_over(primary)

    await served.send_jobs([100])
    await served.shows_jobs(101)
    await served.shows("select kind, message_count from alerts", [("unconsumed", 1)])
    assert await served.rows(VERDICTS) == [(False, 1), (True, 100)]
    assert await served.rows("select change from episoded_log.notices") == [("opened",)]
    assert await served.rows("table gaps") == []


@pytest.mark.slow
async def test_a_profile_and_watermarks_that_a_promoted_standby_lacks_are_appended_again(primary, served):
    await asyncio.to_thread(primary.copy_to_standby)
    await served.serve(within=0.5)
    await served.publish(served.records, [workload.body("agent_started", "worker-1")])
    await served.send_jobs([0])
    await served.shows("select kind from alerts", [("unconsumed",)])
    await fail_over(primary)

    await served.shows("select count(*) from events where kind in ('profile', 'sources')", [(2,)])
    await served.send_jobs([1])
    await served.shows("select distinct kind from alerts where msg_type = 'job'", [("unconsumed",)])


@pytest.mark.parametrize("name", first(1, ["http", "stomp"]))
async def test_what_cannot_be_read_again_after_a_failover_is_a_gap(primary, store, name, request):
    topic = f"/topic/{unique('t')}"
    broker = request.getfixturevalue("artemis") if name == "stomp" else None
    source = StompSource(stomp_settings(broker, topic), store) if broker else HttpSource(store)

    async def send(lines):
        if broker:
            await broker.publish(topic, lines)
        else:
            assert (await post(source, b"\n".join(lines))).is_success
        await settled(source)

    async def rewinds():
        with suppress(OSError):
            return [gap for gap in await gaps(store) if "lost its latest commits" in gap["reason"]]

    async with running(source):
        await send(numbered(2))
        await asyncio.to_thread(primary.stop)
        await asyncio.to_thread(primary.start)
        await send(numbered(1, 2))
        assert await rewinds() == [], "a restart loses nothing"
        await asyncio.to_thread(primary.copy_to_standby)
        await send(numbered(3, 3))
        lost_at = (await logged(store, 6))[3]["received_at"]
        before_failover = datetime.now(UTC)
        await fail_over(primary)
        await settled(source)
        [gap] = await until(rewinds)
        await send(numbered(1, 6))

    assert gap["started_at"] <= lost_at < before_failover < gap["ended_at"]
    assert await bodies(store) == [*numbered(3), *numbered(1, 6)]


@pytest.mark.slow
async def test_rows_that_a_promoted_standby_lacks_are_polled_again(primary, store, new_database):
    story = await Story(store).begin()
    async with source_database(new_database(migrated=False)) as theirs:
        await theirs.play(audited_run())
        sources = [
            MonitorSource(theirs.url, store, ProjectedWatchList()),
            PandaSource(theirs.url, store, ProjectedWatchList(), load_profile("swf")),
        ]

        async def poll():
            for source in sources * 2:
                await source.poll(everything=True)
                await story.projector.catch_up()
            views = await snapshot(store, without=["position"])
            return {name: views[name] for name in ("jobs", "tasks", "files", "participants")}

        await asyncio.to_thread(primary.copy_to_standby)
        before = await poll()
        await fail_over(primary)
        assert await story.rows("table jobs") == []
        after = await poll()
        for source in sources:
            source.remote.close()

    assert len(before["jobs"]) == 30
    assert after == before
