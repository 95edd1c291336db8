"""Whole daemons under a slow pattern, heavy work, a stuck projector and a clock that is set."""

import asyncio
import json
import threading

import asyncpg
import httpx
import pytest

from episoded.consumption.notify.health import HealthNotifier
from episoded.consumption.notify.routes import Route
from episoded.daemon.http.metrics import Metrics
from episoded.daemon.operations.health import read_health
from episoded.daemon.operations.stalls import StallWatch
from episoded.daemon.operations.status import problems_in
from episoded.daemon.settings import Settings
from episoded.daemon.wiring import Store, projections
from episoded.store import log
from episoded.store.projector.thread import FollowerThread
from tests.store.test_advancing import Troubled
from tests.support import workload
from tests.support.daemon import episoded
from tests.support.fake_clock import FakeClock
from tests.support.story import gap, message, rows
from tests.support.waiting import until
from tests.support.webhook import Webhook


def post(daemon, *bodies):
    daemon.post({"body": body.decode()} for body in bodies).raise_for_status()


def troubles(daemon):
    answer = httpx.get(f"{daemon.address}/readyz", timeout=30)
    assert answer.status_code == (503 if answer.json()["troubles"] else 200)
    return answer.json()["troubles"]


def status(url):
    return {line["item"]: line for line in json.loads(episoded("status", "--format", "json", url=url).stdout)}


async def shows(pool, query, expected):
    async def agrees():
        return await rows(pool, query) == expected

    await until(agrees)


async def test_a_pattern_that_backtracks_is_cut_short_and_named(serve, pool, database_url, tmp_path):
    profile, slow = tmp_path / "profile.toml", "^(a|aa)+$"
    profile.write_text(f"[agents]\nkinds = ['^((?:\\w+-?)+)-agent', '{slow}']")
    daemon = serve(database_url, env={"EPISODED_PROFILE": str(profile)})
    senders = ["w" * 48, "a" * 60 + "b", "a" * 60 + "b", "data-agent"]
    post(daemon, *(workload.body("note", name, execution_id="one", n=n) for n, name in enumerate(senders)))
    await shows(pool, "select message_count, (select count(*) from set_aside) from episodes", [(2, 2)])
    line = status(database_url)["set aside"]
    assert (line["healthy"], slow in line["detail"]) == (False, True)
    assert daemon.stop() == 0

    profile.write_text("[agents]\nkinds = ['^(a+)$']")
    episoded("rebuild", "--profile", profile, url=database_url)
    assert await rows(pool, "select message_count, (select count(*) from set_aside) from episodes") == [
        (4, 0)
    ]


async def test_a_batch_that_never_yields_leaves_the_event_loop_free(pool, database_url):
    busy, release = threading.Event(), threading.Event()

    async def spin(db, events):
        busy.set()
        while not release.is_set():
            pass

    def make():
        real = projections()
        return real._replace(of_the_log=[*real.of_the_log[:-1], Troubled(real.of_the_log[-1], spin)])

    following = asyncio.create_task(FollowerThread(database_url, make, lambda _: None).run())
    try:
        await log.append(pool, [message(0, "note")])
        await until(busy.is_set)
        assert await log.append(pool, [message(1, "note")]) == 1
        following.cancel()
        await asyncio.wait([following])
        assert following.cancelled()
    finally:
        release.set()


async def test_a_stuck_projector_is_unhealthy_and_a_route_that_asks_is_told(story, database_url):
    store = Store(Settings(), database_url, story.pool, story.projector, None)

    async def read_problems():
        return {
            key: text for key, text in problems_in(await read_health(store)).items() if "projector" in key
        }

    follower = FollowerThread(database_url, projections, lambda _: None)
    watch = StallWatch(store, lambda: follower.fault, seconds=1.5)
    blocker = await asyncpg.connect(database_url)
    await blocker.execute("begin; lock episoded_state.checkpoints in share mode")
    await log.append(story.pool, [message(0, "note", source="import")])
    with Webhook() as asking, Webhook() as other:
        routes = [Route(url=asking.url(), health=True), Route(url=other.url())]
        tasks = [asyncio.create_task(each.run()) for each in (follower, watch)]
        try:
            await until(lambda: story.pool.fetchval("select count(*) from episoded_log.stalls"))
            asking.statuses.append(500)
            notifiers = [HealthNotifier(story.pool, routes, read_problems, 0.05) for _ in range(2)]
            tasks += [asyncio.create_task(each.run()) for each in notifiers]
            await until(lambda: asking.taken)
            assert "projector: stalled" in asking.taken[0]["message"]
            assert (
                "episoded_projector_stalled_seconds 0.0" not in (await Metrics(store).scrape()).body.decode()
            )
            await blocker.close()
            await until(lambda: len(asking.taken) > 1)
            assert "episoded_projector_stalled_seconds 0.0" in (await Metrics(store).scrape()).body.decode()
        finally:
            blocker.terminate()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
    assert asking.changes == ["episoded is unhealthy", "episoded is healthy again"]
    assert other.tries == []


@pytest.mark.slow
async def test_a_daemon_with_a_stuck_projector_is_not_ready_tells_a_route_and_obeys_sigterm(
    serve, database_url
):
    with Webhook() as hook:
        daemon = serve(
            database_url, env={"EPISODED_NOTIFY": json.dumps([{"url": hook.url(), "health": True}])}
        )
        blocker = await asyncpg.connect(database_url)
        await blocker.execute("begin; lock episoded_state.messages in share mode")
        post(daemon, workload.job(1))
        await until(lambda: "projector" in troubles(daemon))
        assert status(database_url)["projector"]["state"] == "stalled"
        await until(lambda: any("projector: stalled" in each["message"] for each in hook.taken))
        assert daemon.stop() == 0
        await blocker.close()


async def test_a_daemon_is_not_ready_while_a_source_is_blind(serve, pool, database_url):
    daemon = serve(database_url)
    await log.append(pool, [gap(0, None, "http")])
    assert await until(lambda: troubles(daemon)) == {"http": "blind: away"}
    await log.append(pool, [gap(0, 5, "http")])
    await until(lambda: not troubles(daemon))


def fake_clock(folder):
    clock = FakeClock(folder / "faketime")
    clock.variables["EPISODED_PROFILE"] = str(workload.profile_file(folder, within=3))
    return clock


async def only_a_real_loss_is_raised(daemon, pool, episode):
    taken, lost = workload.job(1, episode), workload.job(2, episode)
    post(daemon, taken, lost)
    await shows(pool, f"select count(*) from verdicts where episode_id = '{episode}'", [(2,)])
    post(daemon, workload.receipt(taken))
    alerts = f"select kind, message_count from alerts where episode_id = '{episode}' and state = 'open'"
    await shows(pool, alerts, [("unconsumed", 1)])
    assert await rows(pool, f"select status from episodes where episode_id = '{episode}'") == [("running",)]


@pytest.mark.parametrize(
    "step", [pytest.param(2 * 86400, id="ahead"), pytest.param(-86400, id="back", marks=pytest.mark.slow)]
)
async def test_alerting_is_right_during_and_after_a_step_of_the_clock(
    serve, pool, database_url, tmp_path, step
):
    clock = fake_clock(tmp_path)
    daemon = serve(database_url, env=clock.variables)
    post(daemon, workload.body("begin", "runner-1", execution_id="before"))
    clock.set(step)
    await until(lambda: "the system's clock was set" in daemon.output())
    await only_a_real_loss_is_raised(daemon, pool, "during")
    clock.set(0)
    await only_a_real_loss_is_raised(daemon, pool, "after")
    assert await rows(pool, "select distinct status from episodes") == [("running",)]
    assert await rows(pool, "select from gaps") == []
    assert troubles(daemon) == {}


@pytest.mark.slow
async def test_a_daemon_that_starts_with_its_clock_ahead_is_unhealthy_until_that_is_corrected(
    serve, pool, database_url, tmp_path
):
    clock = fake_clock(tmp_path)
    clock.set(2 * 86400)
    daemon = serve(database_url, env=clock.variables, ready=False)
    post(daemon, workload.job(0, "ahead"), workload.receipt(workload.job(1)))
    await shows(pool, "select count(*) from alerts", [(1,)])
    assert "clock" in troubles(daemon)
    assert status(database_url)["clock"]["state"] == "ahead"
    assert "episoded_watermark_ahead_seconds 172" in httpx.get(f"{daemon.address}/metrics").text

    clock.set(0)
    await until(lambda: not troubles(daemon))
    await only_a_real_loss_is_raised(daemon, pool, "corrected")
    assert daemon.stop() == 0
    episoded("rebuild", url=database_url)
    assert await rows(pool, "select status from episodes where episode_id = 'corrected'") == [("running",)]
