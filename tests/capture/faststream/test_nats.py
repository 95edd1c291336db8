import asyncio
import json
from contextlib import suppress

import pytest
from nats.js import JetStreamContext
from nats.js.api import RetentionPolicy

from episoded.capture.faststream.source import FastStreamSource
from episoded.consumption.resend.publishers.nats import connect
from episoded.consumption.resend.publishers.publisher import Outgoing, Refused
from episoded.schemas.errors import InputError
from tests.support.brokers import unique
from tests.support.native_brokers import Nats
from tests.support.sources import (
    bodies,
    gaps,
    logged_events,
    nats_settings,
    numbered,
    running,
    settled,
    why_down,
)
from tests.support.waiting import until


async def read_all(settings, pool):
    async with running(FastStreamSource(settings, pool)) as source:
        await settled(source)
    return await bodies(pool)


@pytest.mark.parametrize("retention", [RetentionPolicy.LIMITS, RetentionPolicy.INTEREST])
async def test_workers_keep_their_messages(nats, pool, retention):
    await nats.create(stream := unique("orders"), retention=retention)
    async with nats.jetstream() as jetstream:
        worker = await jetstream.pull_subscribe(stream, "worker")
        await nats.publish(stream, numbered(3))
        assert await read_all(nats_settings(nats, stream), pool) == numbered(3)
        assert [message.data for message in await worker.fetch(3)] == numbered(3)


async def test_a_resend_is_not_dropped_as_known_and_one_that_no_stream_takes_is_refused(nats, pool):
    await nats.create(stream := unique("orders"), max_msgs=2, discard="new")
    await nats.publish(stream, [b"\xff"], {"trace": "7", "Nats-Msg-Id": "1"})
    await read_all(settings := nats_settings(nats, stream), pool)
    (original,) = await logged_events(pool)
    async with connect(settings) as publish:
        await publish(Outgoing.of(original, stream))
        for subject, cause in [
            (stream, "maximum messages"),
            ("absent", "no stream"),
            ("a b", "not a subject"),
        ]:
            with pytest.raises(Refused, match=cause):
                await publish(Outgoing.of(original, subject))
    await read_all(settings, pool)
    _, copy = await logged_events(pool)
    assert (copy.body, json.loads(copy.headers)) == (b"\xff", {"trace": "7"})


async def test_starting_from_now_passes_over_history_once_and_a_restart_skips_nothing(nats, pool):
    await nats.create(stream := unique("orders"))
    settings = nats_settings(nats, stream, start_from="now")
    await nats.publish(stream, [b"history"])
    assert await read_all(settings, pool) == []
    await nats.publish(stream, numbered(2500))
    assert await read_all(settings, pool) == numbered(2500)
    assert await gaps(pool) == []


async def test_only_messages_that_are_dropped_unread_since_the_first_start_are_a_gap(nats, pool):
    await nats.create(stream := unique("orders"), max_msgs=2)
    settings = nats_settings(nats, stream)
    await nats.publish(stream, numbered(4))
    assert await read_all(settings, pool) == numbered(2, start=2)
    assert await gaps(pool) == []
    await nats.publish(stream, numbered(5, start=4))
    assert (await read_all(settings, pool))[2:] == numbered(2, start=7)
    await nats.publish(stream, [b"purged"])
    async with nats.jetstream() as jetstream:
        await jetstream.purge_stream(stream)
    await read_all(settings, pool)
    assert [(gap["reason"], bool(gap["ended_at"])) for gap in await gaps(pool)] == [
        (f"the stream {stream} dropped messages {numbers} before they were read", True)
        for numbers in ("5 to 7", "10 to 10")
    ]


async def test_a_stream_is_waited_for_and_one_that_is_created_again_is_read_from_its_start(nats, pool):
    stream = unique("orders")
    async with running(FastStreamSource(nats_settings(nats, stream), pool), ready=False) as source:
        assert f"no stream {stream}" in await why_down(pool)
        assert [passed for passed, _ in await source.check()] == [True, False]
        for body in (b"old", b"new"):
            await nats.create(stream)
            await nats.publish(stream, [body])
            await settled(source)
            async with nats.jetstream() as jetstream:
                await jetstream.delete_stream(stream)
    assert await bodies(pool) == [b"old", b"new"]
    assert "was created again" in (await gaps(pool))[0]["reason"]


async def test_the_source_stops_although_the_client_swallows_the_cancellation(nats, pool, monkeypatch):
    ask, asked = JetStreamContext.consumer_info, asyncio.Event()

    async def swallowing(*arguments):
        if not asked.is_set():
            asked.set()
            with suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return await ask(*arguments)

    monkeypatch.setattr(JetStreamContext, "consumer_info", swallowing)
    await nats.create(stream := unique("orders"))
    async with running(FastStreamSource(nats_settings(nats, stream), pool)) as source:
        await asked.wait()
    assert not source.ready


async def test_a_server_with_tls_that_is_away_makes_the_source_unready_and_leaves_no_gap(tmp_path, pool):
    with Nats(tmp_path, tls=True) as server:
        await server.create("orders")
        with pytest.raises(InputError, match="is not trusted"):
            await read_all(nats_settings(server, "orders", tls=True), pool)
        settings = nats_settings(server, "orders", tls=True, ca_file=server.ca_file)
        async with running(FastStreamSource(settings, pool)) as source:
            await server.publish("orders", [b"before"])
            server.stop()
            await until(lambda: not source.ready)
            server.start()
            await server.publish("orders", [b"after"])
            await settled(source)
    assert (await bodies(pool), await gaps(pool)) == ([b"before", b"after"], [])


async def test_a_setting_that_cannot_work_or_would_take_messages_is_refused_in_one_line(nats, pool):
    await nats.create(stream := unique("jobs"), retention=RetentionPolicy.WORK_QUEUE)
    await nats.publish(stream, [b"job"])
    for mistake, cause in [
        ({}, "would take messages from its workers"),
        ({"password": "hunter2"}, "check nats.user and password"),
        ({"tls": True}, "does not offer TLS"),
    ]:
        source = FastStreamSource(nats_settings(nats, stream, **mistake), pool)
        with pytest.raises(InputError, match=cause) as raised:
            async with running(source):
                pass
        assert "hunter2" not in str(raised.value)
        assert (await source.check())[-1] == (False, str(raised.value))
    async with nats.jetstream() as jetstream:
        assert (await jetstream.stream_info(stream)).state.messages == 1
