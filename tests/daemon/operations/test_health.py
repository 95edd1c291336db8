"""`status` and `/metrics`."""

import json
import re
from pathlib import Path

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from episoded.daemon.http.metrics import Metrics
from episoded.daemon.operations.health import read_health
from episoded.daemon.operations.status import describe
from episoded.daemon.settings import Settings
from episoded.daemon.wiring import Store
from episoded.store import log
from tests.support.daemon import episoded
from tests.support.recordings import recording
from tests.support.story import event, gap, message
from tests.support.waiting import until

RULES = Path(__file__).parents[3] / "deploy/prometheus/rules.yml"
REPORT = "insert into episoded_log.source_status values ($1, $2, $3, $4, now() - make_interval(secs => $5))"


@pytest.fixture
def store(story, database_url):
    return Store(Settings(database_capacity="100MB"), database_url, story.pool, story.projector, None)


async def lines(store):
    return {line.item: line for line in describe(await read_health(store))}


def samples(text):
    return {
        (sample.name.removeprefix("episoded_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


async def test_a_daemon_is_healthy_while_it_runs_and_measures_its_latency(serve, story, database_url):
    daemon = serve(database_url)
    await until(lambda: story.pool.fetchval("select lag = 0 from episoded_status.projector"))
    daemon.post([{"msg_type": "hello"}])

    def measured():
        found = samples(httpx.get(f"{daemon.address}/metrics").text)
        return found["latency_seconds_count",] and found

    found = await until(measured)
    assert found["source_up", "http"] == found["projector_up",] == found["latency_seconds_count",] == 1
    assert await story.pool.fetchval("select count(*) from episoded_log.sizes") == 1
    running = episoded("status", "--check", "--format", "json", url=database_url)
    assert json.loads(running.stdout)[0]["state"] == "healthy"
    daemon.stop()
    stopped = episoded("status", "--check", url=database_url, check=False)
    assert stopped.returncode == 1
    assert "source http: stopped; projector: stopped" in stopped.stdout


async def test_each_source_is_shown_as_it_was_last_heard(story, store):
    await story.begin(sources=["kafka", "stomp", "monitor", "panda"])
    await story.tell()
    for report in [
        ("kafka", "connected", "", 12, 0),
        ("stomp", "down", "login refused", None, 0),
        ("monitor", "connected", "", 3, 600),
        ("removed", "connected", "", 0, 600),
    ]:
        await story.pool.execute(REPORT, *report)
    found = await lines(store)
    assert {
        item: (line.state, line.lag, line.detail) for item, line in found.items() if "source" in item
    } == {
        "source kafka": ("connected", 12, ""),
        "source stomp": ("down", None, "login refused"),
        "source monitor": ("silent", None, "last heard 10 min ago"),
        "source panda": ("silent", None, "never heard from"),
    }


async def test_lag_gaps_rejects_and_alerts_are_counted_and_the_rules_name_real_metrics(story, store):
    await story.begin()
    await story.import_(recording("d"))
    await story.tell(gap(0, 30), gap(40, None), event(41, b"not json"), event(42, b"[]"))
    await log.append(story.pool, [message(50 + n, "hello") for n in range(3)])
    await story.pool.execute(REPORT, "kafka", "connected", "", 12, 0)
    found = await lines(store)
    assert (found["gaps"].state, found["gaps"].total, found["gaps"].healthy) == ("open", 2, False)
    assert (found["projector"].lag, found["rejects"].total, found["alerts"].total) == (3, 2, 2)

    text = (await Metrics(store).scrape()).body.decode()
    expected = {
        ("source_lag", "kafka"): 12,
        ("gaps", "kafka"): 2,
        ("gaps_open", "kafka"): 1,
        ("rejects",): 2,
        ("projector_lag",): 3,
        ("alerts", "unconsumed", "false", "alpha", "open"): 2,
    }
    assert {key: samples(text).get(key) for key in expected} == expected
    assert set(re.findall(r"episoded_\w+", RULES.read_text())) <= set(re.findall(r"# TYPE (\w+)", text))


async def test_the_forecast_divides_the_room_by_the_last_days_growth(story, store):
    assert "growth is known once" in (await lines(store))["disk"].detail
    used = await story.pool.fetchval("select pg_database_size(current_database())")
    store.settings = Settings(database_capacity=used + 15_000_000)
    sample = "insert into episoded_log.sizes values (now() - make_interval(days => $1), $2)"
    await story.pool.executemany(sample, [(1, used - 5_000_000), (20, 0)])
    health = await read_health(store)
    assert health.days_left == pytest.approx(3, rel=0.05)
    assert describe(health)[-1].state == "low"


async def test_a_server_that_root_started_is_not_taken_for_full(store):
    store.settings = Settings()
    assert (await read_health(store)).free_bytes != 0


async def test_a_scrape_says_that_the_database_is_away(store):
    store.pool.terminate()
    found = samples((await Metrics(store).scrape()).body.decode())
    assert found["database_up",] == 0
    assert ("projector_lag",) not in found


async def test_the_events_of_an_imported_archive_are_no_live_lag(story, store):
    await story.begin()
    await story.tell()
    await log.append(
        story.pool, [message(0, "note", source=name) for name in ("import:kafka", "backfill:monitor")]
    )
    projector = (await read_health(store)).projector
    assert (projector["lag"], projector["lag_seconds"]) == (2, 0)
    await log.append(story.pool, [message(1, "note")])
    assert (await read_health(store)).projector["lag_seconds"] > 0
