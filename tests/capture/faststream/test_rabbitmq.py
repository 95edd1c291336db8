from datetime import UTC, datetime

import pytest
from pamqp import encode

from episoded.capture.faststream.settings import TRACE
from episoded.capture.faststream.source import FastStreamSource
from episoded.consumption.resend.publishers.publisher import Outgoing, Refused
from episoded.consumption.resend.publishers.rabbitmq import connect
from episoded.schemas.errors import InputError
from tests.support.brokers import unique
from tests.support.sources import (
    an_append_is_waiting,
    appends_blocked,
    bodies,
    gaps,
    logged,
    logged_events,
    messages,
    numbered,
    rabbitmq_settings,
    running,
    settled,
    why_down,
)
from tests.support.waiting import until


@pytest.fixture
async def exchange(rabbitmq):
    name = unique("orders")
    await rabbitmq.create(name)
    return name


async def waiting_in(channel, queue):
    return (await channel.declare_queue(queue.name, passive=True)).declaration_result.message_count


@pytest.mark.parametrize("traced", [False, True])
async def test_workers_keep_their_messages_nobody_is_answered_and_properties_become_headers(
    rabbitmq, exchange, pool, traced
):
    # Tracing also sees the default exchange, which routes by the name of the queue.
    settings, through = rabbitmq_settings(rabbitmq, TRACE if traced else exchange), "" if traced else exchange
    source = FastStreamSource(settings, pool)
    sent_at = datetime(2026, 1, 1, tzinfo=UTC)
    async with rabbitmq.channel() as channel:
        work, replies = [await channel.declare_queue(unique(stem)) for stem in ("work", "replies")]
        await work.bind(exchange, work.name)
        async with running(source):
            properties = {"reply_to": replies.name, "correlation_id": "7", "content_type": "text/plain"}
            headers = {"tries": 2, "path": ["a"], "raw": bytearray(b"\xff"), "none": None}
            await rabbitmq.publish(
                through, [b"a", b"b"], work.name, headers=headers, timestamp=sent_at, **properties
            )
            assert (await work.get(no_ack=True)).body == b"a"
            await logged(pool, 2)
            await settled(source)
        assert (await waiting_in(channel, work), await waiting_in(channel, replies)) == (1, 0)
        await channel.queue_delete(settings.queue)
    first, _ = await messages(pool)
    assert (first["destination"], first["origin"]["exchange"]) == (work.name, through)
    assert first["broker_at"].replace(microsecond=0) == sent_at
    assert (
        first["headers"].items()
        >= {
            "reply_to": replies.name,
            "correlation_id": "7",
            "content-type": "text/plain",
            "tries": "2",
            "path": '["a"]',
            "raw": {"base64": "/w=="},
            "none": None,
        }.items()
    )


@pytest.mark.parametrize("traced", [False, True])
async def test_a_resend_reaches_a_worker_as_the_original_did_and_one_that_no_queue_takes_is_refused(
    rabbitmq, exchange, pool, traced
):
    settings = rabbitmq_settings(rabbitmq, TRACE if traced else exchange)
    properties = {
        "content_type": "a/b",
        "type": "order",
        "message_id": "m",
        "priority": 3,
        "delivery_mode": 1,
    }
    headers = {"tries": 2, "text": "2", "path": ["a"], "raw": bytearray(b"\xff"), "none": None, "app_id": "x"}
    async with rabbitmq.channel() as channel:
        work = await channel.declare_queue(unique("work"))
        await work.bind(exchange, "key")
        async with running(FastStreamSource(settings, pool)):
            await rabbitmq.publish(exchange, [b"\xff"], "key", headers=headers, user_id="admin", **properties)
            await logged(pool, 1)
        await channel.queue_delete(settings.queue)
        (original,) = await logged_events(pool)
        async with connect(settings) as publish:
            for destination in ("key", f"/queue/{work.name}", f"/exchange/{exchange}/key"):
                await publish(Outgoing.of(original, destination))
            for destination, cause in [
                ("unbound", "no queue takes"),
                ("/exchange/absent/key", "no exchange"),
            ]:
                with pytest.raises(Refused, match=cause):
                    await publish(Outgoing.of(original, destination))
        taken = [await work.get(no_ack=True) for _ in range(4)]
    assert [each.exchange for each in taken] == [exchange, exchange, "", exchange]
    for each in taken:
        assert (each.body, each.headers, each.user_id, each.app_id) == (b"\xff", headers, "admin", None)
        assert {name: getattr(each, name) for name in properties} == properties


async def test_a_binary_id_or_name_and_a_time_in_nanoseconds_do_not_stop_the_queue(
    rabbitmq, exchange, pool, monkeypatch
):
    class Binary(str):
        def encode(self, *_):
            return b"\xff1"

    async with running(FastStreamSource(rabbitmq_settings(rabbitmq, exchange), pool)):
        monkeypatch.setitem(encode.METHODS, "timestamp", lambda _: (1_767_225_600_500_000_000).to_bytes(8))
        await rabbitmq.publish(exchange, [b"odd", b"next"], Binary("k"), headers={Binary("name"): "v"})
        row, _ = await logged(pool, 2)
    assert (row["destination"], row["headers"]["\\xff1"]) == ("\\xff1", "v")
    assert row["broker_at"] == datetime(2026, 1, 1, 0, 0, 0, 500_000, tzinfo=UTC)


async def test_a_stop_and_a_deleted_queue_are_gaps_and_what_came_meanwhile_is_read(rabbitmq, exchange, pool):
    settings = rabbitmq_settings(rabbitmq, exchange)
    async with running(FastStreamSource(settings, pool)) as source:
        await rabbitmq.publish(exchange, numbered(3))
        await settled(source)
    await rabbitmq.publish(exchange, numbered(3, start=3))
    async with running(FastStreamSource(settings, pool)) as source:
        await settled(source)
        async with appends_blocked(pool), rabbitmq.channel() as channel:
            await rabbitmq.publish(exchange, [b"held"])
            await until(lambda: an_append_is_waiting(pool))
            await channel.queue_delete(settings.queue)
        await until(lambda: _has_gaps(pool, 2))
        await settled(source)
        await rabbitmq.publish(exchange, [b"last"])
        await settled(source)
        stopped, deleted = await gaps(pool)
    assert await bodies(pool) == [*numbered(6), b"held", b"last"]
    assert (stopped["reason"], bool(stopped["ended_at"])) == ("episoded was stopped", True)
    assert deleted["ended_at"]


async def _has_gaps(pool, count):
    return len(await gaps(pool)) >= count


async def test_a_key_that_is_no_longer_configured_is_no_longer_recorded(rabbitmq, pool):
    await rabbitmq.create(exchange := unique("direct"), "direct")
    settings = rabbitmq_settings(rabbitmq, exchange)
    for key in ("a", "b"):
        settings.routing_keys = [key]
        async with running(FastStreamSource(settings, pool)) as source:
            for sent_to in ("a", "b"):
                await rabbitmq.publish(exchange, [f"{sent_to} while {key}".encode()], sent_to)
            await settled(source)
    assert await bodies(pool) == [b"a while a", b"b while b"]


async def test_an_exchange_that_does_not_exist_is_waited_for_and_never_created(rabbitmq, pool):
    source = FastStreamSource(rabbitmq_settings(rabbitmq, exchange := unique("later")), pool)
    async with running(source, ready=False):
        assert f"no exchange '{exchange}'" in await why_down(pool)
        assert [passed for passed, _ in await source.check()] == [True, False]
        await rabbitmq.create(exchange, "fanout", durable=False)
        await settled(source)
        assert [passed for passed, _ in await source.check()] == [True, True]


async def test_tls_is_spoken(rabbitmq, exchange, pool):
    settings = rabbitmq_settings(
        rabbitmq, exchange, port=rabbitmq.tls_port, tls=True, ca_file=rabbitmq.ca_file
    )
    assert [passed for passed, _ in await FastStreamSource(settings, pool).check()] == [True, True]


async def test_a_setting_that_cannot_work_or_would_take_messages_is_refused_in_one_line(
    rabbitmq, exchange, pool
):
    await rabbitmq.create(direct := unique("direct"), "direct")
    await rabbitmq.create(
        backed := unique("backed"), durable=False, arguments={"alternate-exchange": "unrouted"}
    )
    for name, mistake, cause in [
        (exchange, {"password": "hunter2"}, "check rabbitmq.user and password"),
        (exchange, {"virtual_host": "other"}, "check rabbitmq.virtual_host"),
        (exchange, {"port": rabbitmq.tls_port, "tls": True}, "is not trusted"),
        (direct, {}, "list rabbitmq.routing_keys"),
        (backed, {}, "nothing for its alternate exchange unrouted"),
    ]:
        source = FastStreamSource(rabbitmq_settings(rabbitmq, name, **mistake), pool)
        with pytest.raises(InputError, match=cause) as raised:
            async with running(source):
                pass
        assert "hunter2" not in str(raised.value)
        assert (await source.check())[-1] == (False, str(raised.value))


@pytest.mark.slow
async def test_a_broker_that_is_killed_or_frozen_leaves_a_gap_and_no_message_twice(rabbitmq, exchange, pool):
    async with running(FastStreamSource(rabbitmq_settings(rabbitmq, exchange), pool)) as source:
        await rabbitmq.publish(exchange, numbered(100))
        await settled(source)
        rabbitmq.kill()
        await until(lambda: not source.ready)
        rabbitmq.start()
        await settled(source)
        with rabbitmq.frozen():
            await until(lambda: not source.ready)
        await rabbitmq.publish(exchange, numbered(100, start=100))
        await settled(source)
        assert [bool(gap["ended_at"]) for gap in await gaps(pool)] == [True, True]
    assert await bodies(pool) == numbered(200)
