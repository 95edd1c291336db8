"""The daemon, on real brokers."""

import signal
from itertools import groupby

import httpx
import pytest

from tests.support.brokers import unique
from tests.support.jvm import free_ports
from tests.support.recordings import ALL_ALERTS, ALL_COUNTS, COUNTS, frames
from tests.support.story import rows, snapshot
from tests.support.waiting import until

# Several seconds, because these tests share two cores with a broker.
QUICK = """
extends = "swf"
[episodes]
drain = "1s"
stale_after = "4s"
[[expect]]
message = "stf_gen"
consumer = "data"
within = "3s"
workflows = ["stf_datataking"]
followed_by = { message = "stf_ready", match = { filename = "filename" } }
[[expect]]
message = "stf_ready"
consumer = "fastmon"
within = "3s"
followed_by = { message = "tf_file_registered", match = { stf_filename = "filename" } }
"""
EVERY_FRAME = [frame for letter in COUNTS for frame in frames(letter)]


@pytest.fixture
def quick(tmp_path):
    (tmp_path / "quick.toml").write_text(QUICK)
    return {"EPISODED_PROFILE": str(tmp_path / "quick.toml")}


async def assert_the_recordings_arrive(pool):
    async def settled():
        states = await rows(
            pool, "select sum(message_count), bool_or(status in ('running', 'draining')) from episodes"
        )
        return states == [(len(EVERY_FRAME), False)] and len(await open_alerts()) >= len(ALL_ALERTS)

    async def open_alerts():
        return await rows(pool, "select episode_id, kind, msg_type, consumer, message_count from alerts")

    await until(settled)
    assert dict(await rows(pool, "select episode_id, count(*) from messages group by 1")) == ALL_COUNTS
    assert set(await open_alerts()) == ALL_ALERTS
    assert await rows(pool, "select * from gaps") == await rows(pool, "select * from rejects") == []


async def test_the_recordings_come_through_kafka_and_outlive_their_topics(
    kafka, serve, story, database_url, quick
):
    prefix = unique("bus")
    topics = {
        name: f"{prefix}.{name.removeprefix('/topic/')}" for name in {f["destination"] for f in EVERY_FRAME}
    }
    for topic in topics.values():
        await kafka.create_topic(topic, partitions=3)
    settings = {"BOOTSTRAP_SERVERS": kafka.bootstrap, "PATTERN": rf"{prefix}\..*", "GROUP": prefix}
    daemon = serve(
        database_url, env=quick | {f"EPISODED_KAFKA__{key}": value for key, value in settings.items()}
    )
    async with kafka.producer() as producer:
        for frame in EVERY_FRAME:
            await producer.send(topics[frame["destination"]], frame["body"].encode())
    await assert_the_recordings_arrive(story.pool)
    assert daemon.stop() == 0

    for topic in topics.values():
        await kafka.delete_topic(topic)
    await story.projector.catch_up()
    before = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == before


async def test_the_recordings_come_through_artemis(artemis, serve, pool, database_url, quick):
    daemon = serve(
        database_url, env=quick | artemis.environment | {"EPISODED_STOMP__CLIENT_ID": unique("episoded")}
    )
    async with artemis.producer() as producer:
        for destination, together in groupby(EVERY_FRAME, key=lambda frame: frame["destination"]):
            await producer.publish(destination, [frame["body"] for frame in together])
    await assert_the_recordings_arrive(pool)
    assert daemon.stop(signal.SIGQUIT) == 0


@pytest.mark.slow
async def test_the_recordings_come_through_http_and_a_retry_adds_nothing(serve, pool, database_url, quick):
    daemon = serve(database_url, env=quick)
    for _ in range(2):
        assert daemon.post(EVERY_FRAME).status_code == 200
    await assert_the_recordings_arrive(pool)


@pytest.mark.slow
async def test_parts_may_run_as_separate_processes(serve, pool, database_url, quick):
    capture = serve(database_url, "--role", "capture", env=quick)
    capture.post(frames("d2"))
    assert await rows(pool, "select * from episodes") == []
    projector = serve(database_url, "--role", "projector")
    await until(lambda: rows(pool, "select from alerts where kind = 'run_stalled'"))
    assert projector.post(frames("a")).status_code in (404, 405)


def test_an_unreachable_broker_leaves_the_daemon_alive_but_not_ready(serve, database_url):
    daemon = serve(
        database_url, env={"ACTIVEMQ_HOST": "127.0.0.1", "ACTIVEMQ_PORT": str(free_ports(1)[0])}, ready=False
    )
    assert httpx.get(f"{daemon.address}/healthz").status_code == 200
    answer = httpx.get(f"{daemon.address}/readyz")
    assert (answer.status_code, list(answer.json()["troubles"])) == (503, ["stomp"])
    assert daemon.stop() == 0


def test_a_token_guards_all_but_the_health_routes(serve, database_url):
    daemon = serve(database_url, env={"EPISODED_TOKEN": "open-sesame"})
    assert daemon.post([{}]).status_code == 401
    assert daemon.post([{}], headers={"authorization": "Bearer wrong"}).status_code == 401
    assert daemon.post([{}], headers={"authorization": "Bearer open-sesame"}).status_code == 200
    assert daemon.post([{}], auth=("anyone", "open-sesame")).status_code == 200
    assert "open-sesame" not in daemon.output()


def test_with_no_token_other_sites_pages_are_kept_out(serve, database_url):
    daemon = serve(database_url, env={"EPISODED_PUBLIC_URL": "https://lab.example/episoded"})
    assert daemon.post([{}], headers={"origin": "https://other.example"}).status_code == 403
    assert daemon.post([{}], headers={"host": "other.example"}).status_code == 403
    assert daemon.post([{}], headers={"host": "lab.example"}).status_code == 200
    assert httpx.post(f"{daemon.address}/episoded/api/events", content="{}").status_code == 200
