import asyncio
import signal
import socket
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError
from structlog.testing import capture_logs

from episoded.capture.brokers.settings import StompSettings
from episoded.capture.stomp.source import StompSource
from episoded.schemas.errors import InputError
from episoded.store.log import BATCH_EVENTS
from tests.support.brokers import unique
from tests.support.jvm import HOST, free_ports
from tests.support.sources import (
    an_append_is_waiting,
    appends_blocked,
    bodies,
    gaps,
    in_a_process,
    logged,
    messages,
    numbered,
    running,
    settled,
    status,
    stomp_settings,
)
from tests.support.waiting import until

GUEST = {"user": "guest", "password": "guest"}


@pytest.mark.parametrize(
    ("seconds", "heartbeat", "batch_events"),
    [(2, 0.5, 200), pytest.param(15, 1, BATCH_EVENTS, marks=pytest.mark.slow)],
    indirect=["batch_events"],
)
async def test_appends_that_block_for_many_heartbeats_cost_no_connection(
    broker, topic, pool, seconds, heartbeat, batch_events
):
    sent = numbered(2 * batch_events + 1000)  # more than we hold, so the broker keeps a backlog
    async with running(
        StompSource(stomp_settings(broker, topic, heartbeat_seconds=heartbeat), pool)
    ) as source:
        async with appends_blocked(pool):
            sending = asyncio.create_task(broker.publish(topic, sent))
            await until(lambda: an_append_is_waiting(pool))
            await asyncio.sleep(seconds)  # the length of the fault
        await sending
        await settled(source)
        assert await bodies(pool) == sent
        assert await gaps(pool) == []


async def test_what_is_sent_while_we_are_stopped_reaches_us_on_another_host(broker, topic, pool, monkeypatch):
    settings = stomp_settings(broker, topic)
    async with running(StompSource(settings, pool)):
        stopped_at = datetime.now(UTC)
    [gap] = await gaps(pool)
    assert (gap["ended_at"], gap["reason"]) == (None, "episoded was stopped")
    sent_at = datetime.now(UTC)
    await broker.publish(topic, numbered(5))
    monkeypatch.setattr(socket, "gethostname", lambda: "elsewhere")
    async with running(StompSource(settings.model_copy(update={"host": "localhost"}), pool)) as source:
        await settled(source)
        rows = await messages(pool)
        [gap] = await gaps(pool)
    assert [row["body"] for row in rows] == numbered(5)
    assert stopped_at <= gap["started_at"] <= sent_at <= rows[-1]["received_at"] <= gap["ended_at"]


async def test_where_durable_subscriptions_are_refused_capture_goes_on_with_gaps(broker, topic, pool):
    settings = stomp_settings(broker, topic, **GUEST)
    passed, advice = (await StompSource(settings, pool).check())[-1]
    assert not passed
    assert "cannot subscribe durably" in advice
    async with running(StompSource(settings, pool)):
        await broker.publish(topic, [b"before"])
    await broker.publish(topic, [b"missed"])
    missed_at = datetime.now(UTC)
    async with running(StompSource(settings, pool)) as source:
        await broker.publish(topic, [b"after"])
        await settled(source)
        assert "durable subscriptions are refused" in (await status(pool))["detail"]
        [gap] = await gaps(pool)
    assert await bodies(pool) == [b"before", b"after"]
    assert gap["started_at"] < missed_at < gap["ended_at"]


async def test_a_forbidden_topic_is_a_lasting_gap_and_the_others_are_recorded(broker, topic, pool):
    forbidden = "/topic/forbidden.one"
    async with running(StompSource(stomp_settings(broker, topic, forbidden, **GUEST), pool)) as source:
        await broker.publish(topic, [b"allowed"])
        await settled(source)
        [gap] = await gaps(pool)
    assert await bodies(pool) == [b"allowed"]
    assert gap["ended_at"] is None
    assert "refuses forbidden.one" in gap["reason"]
    with pytest.raises(InputError, match=r"refuses forbidden\.one"):
        async with running(StompSource(stomp_settings(broker, forbidden, **GUEST), pool)):
            pass


async def test_a_queue_is_refused_unless_it_is_marked_as_a_dedicated_copy(broker, pool, worker):
    work, copy = "/queue/" + unique("work"), "/queue/" + unique("copy")
    taken = worker(broker, work)
    with pytest.raises(ValidationError, match="takes messages from its workers"):
        stomp_settings(broker, work)
    async with running(StompSource(stomp_settings(broker, dedicated_queues=[copy]), pool)):
        await broker.publish(work, numbered(6))
        await broker.publish(copy, [b"copy"])
        await logged(pool, 1)
        await until(lambda: taken == numbered(6))
    assert await bodies(pool) == [b"copy"]


@pytest.mark.parametrize("prefix", ["", "/topic/"])
async def test_artemis_never_hands_us_a_queue_that_is_named_like_a_topic(artemis, pool, worker, prefix):
    name = unique("work")
    await artemis.publish(f"/queue/{name}", numbered(6))
    source = StompSource(stomp_settings(artemis, prefix + name), pool)
    with pytest.raises(InputError, match="is a queue on this broker"):
        async with running(source):
            pass
    assert not (await source.check())[-1][0]
    await artemis.publish(f"/queue/{name}", numbered(6, start=6))
    taken = worker(artemis, f"/queue/{name}")
    await until(lambda: taken == numbered(12))


async def test_on_classic_a_bare_name_means_the_topic_and_not_the_queue(classic, pool, worker):
    name = unique("both")
    async with running(StompSource(stomp_settings(classic, name), pool)):
        await classic.publish(f"/queue/{name}", [b"work"])
        await classic.publish(f"/topic/{name}", [b"news"])
        await logged(pool, 1)
        taken = worker(classic, f"/queue/{name}")
        await until(lambda: taken == [b"work"])
    assert await bodies(pool) == [b"news"]


@pytest.mark.parametrize("acceptor", ["port", "bare_port"])
async def test_on_artemis_both_spellings_of_a_topic_are_recorded_once(artemis, pool, acceptor):
    name, port = unique("epic"), getattr(artemis, acceptor)
    async with running(StompSource(stomp_settings(artemis, name, port=port), pool)) as source:
        for start, destination in enumerate([name, f"/topic/{name}"] * 2):
            await artemis.publish(destination, numbered(50, 50 * start), port=port)
            await logged(pool, 50 * (start + 1))
        await settled(source)
        assert await gaps(pool) == []
    assert await bodies(pool) == numbered(200)


async def test_a_second_daemon_stands_by_and_takes_over_when_the_first_stops(broker, topic, pool):
    settings = stomp_settings(broker, topic)
    second = StompSource(settings, pool)
    async with AsyncExitStack() as standing_by:
        async with running(StompSource(settings, pool)) as first:
            await standing_by.enter_async_context(running(second))
            await broker.publish(topic, numbered(20))
            await settled(first)
            assert second.ready
            assert await second.caught_up() is None
            assert (await status(pool))["state"] == "connected"
        await broker.publish(topic, numbered(20, start=20))
        await settled(second)
        assert await bodies(pool) == numbered(40)


@pytest.mark.parametrize(
    "fate", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)], ids=["killed", "frozen"]
)
async def test_a_daemon_lost_before_it_acknowledges_leaves_each_message_once_and_a_gap(
    broker, topic, pool, database_url, fate
):
    # With no notifications, the append that waits is that of the messages.
    settings = stomp_settings(broker, topic, heartbeat_seconds=1, notifications=False)
    async with in_a_process(settings, database_url) as other:
        async with appends_blocked(pool):
            await broker.publish(topic, numbered(20))
            await until(lambda: an_append_is_waiting(pool))
            other.send_signal(fate)
            lost_at = datetime.now(UTC)
        await logged(pool, 1)  # the server finishes the append that was waiting
        async with running(StompSource(settings, pool)) as source:
            await settled(source)
            [gap] = await gaps(pool)
    assert await bodies(pool) == numbered(20)
    assert gap["started_at"] < lost_at < gap["ended_at"]


@pytest.mark.slow
async def test_a_source_is_not_caught_up_while_the_broker_holds_a_backlog(broker, topic, pool):
    settings = stomp_settings(broker, topic)
    async with running(StompSource(settings, pool)):
        pass
    await broker.publish(topic, numbered(3 * BATCH_EVENTS))
    async with running(StompSource(settings, pool)) as source:
        await settled(source)
        assert len(await messages(pool)) == 3 * BATCH_EVENTS


@pytest.mark.parametrize("outage", ["freeze", pytest.param("kill", marks=pytest.mark.slow)])
async def test_a_broker_that_is_away_is_a_gap_and_capture_resumes(broker, topic, pool, outage):
    async with running(StompSource(stomp_settings(broker, topic, heartbeat_seconds=0.5), pool)) as source:
        await broker.publish(topic, [b"before"])
        await settled(source)
        try:
            getattr(broker, outage)()
            away_at = datetime.now(UTC)
            [gap] = await until(lambda: gaps(pool))
            assert gap["ended_at"] is None
            assert not source.ready
            assert await source.caught_up() is None
        finally:
            await asyncio.to_thread(broker.thaw if outage == "freeze" else broker.start)
        await until(lambda: source.ready)
        await broker.publish(topic, [b"after"])
        await settled(source)
        [gap] = await gaps(pool)
    assert await bodies(pool) == [b"before", b"after"]
    assert gap["started_at"] < away_at < gap["ended_at"]


async def test_a_relayed_message_that_carries_another_brokers_headers_is_recorded(broker, topic, pool):
    headers = {"subscription": "1", "message-id": "x", "timestamp": "1700000000000", "note": "a\\nb\\\\c"}
    async with running(StompSource(stomp_settings(broker, topic), pool)):
        await broker.publish(topic, [b"twin", b"twin"], headers)
        rows = await logged(pool, 2)
    assert [row["headers"]["note"] for row in rows] == ["a\nb\\c"] * 2


async def test_tls_is_spoken_and_the_check_disturbs_nothing(broker, topic, pool):
    settings = stomp_settings(broker, topic, port=broker.tls_port, tls=True, ca_file=broker.ca_file)
    async with running(StompSource(settings, pool)) as source:
        assert [passed for passed, _ in await source.check()] == [True, True]
        await broker.publish(topic, [b"secured"])
        await logged(pool, 1)
        assert await gaps(pool) == []


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"password": "hunter2"}, "refused the login of admin"),
        ({"ca_file": None}, "is not trusted"),
        ({"ca_file": "no-such.pem"}, "cannot read the CA file no-such.pem: no such file"),
    ],
)
async def test_a_wrong_setting_is_one_line_without_the_password(broker, topic, pool, mistake, cause):
    secured = {"port": broker.tls_port, "tls": True, "ca_file": broker.ca_file}
    source = StompSource(stomp_settings(broker, topic, **secured | mistake), pool)
    with pytest.raises(InputError, match=cause) as raised:
        async with running(source):
            pass
    assert "hunter2" not in str(raised.value)
    assert await source.check() == [(False, str(raised.value))]


async def test_plain_text_on_a_tls_port_points_at_the_setting(broker, topic, pool):
    [(passed, advice)] = await StompSource(stomp_settings(broker, topic, port=broker.tls_port), pool).check()
    assert not passed
    assert "check stomp.port and tls" in advice


async def test_an_unreachable_broker_is_one_log_line_and_an_open_gap(pool):
    [port] = free_ports(1)
    with capture_logs() as lines:
        async with running(StompSource(StompSettings(host=HOST, port=port), pool), ready=False) as source:
            [gap] = await until(lambda: gaps(pool))
            assert not source.ready
    assert gap["reason"] == f"no connection to the broker at {HOST}:{port}: connection refused"
    assert [line["detail"] for line in lines] == [gap["reason"]]
