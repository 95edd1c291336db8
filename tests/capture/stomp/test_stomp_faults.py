import asyncio
import time
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from episoded.capture.brokers.settings import StompSettings
from episoded.capture.stomp import source as source_module
from episoded.capture.stomp.source import StompSource
from episoded.schemas.errors import InputError
from tests.support.brokers import unique
from tests.support.jvm import HOST, free_ports
from tests.support.sources import (
    an_append_is_waiting,
    appends_blocked,
    bodies,
    gaps,
    logged,
    numbered,
    running,
    settled,
    status,
    stomp_settings,
)
from tests.support.waiting import until


@asynccontextmanager
async def relay(broker, port):
    """The broker on another port. Gives a function that drops every connection."""
    writers = []

    async def copy(reader, writer):
        try:
            while data := await reader.read(2**16):
                writer.write(data)
        except ConnectionError:
            pass
        writer.close()

    async def serve(from_client, client):
        from_broker, to_broker = await asyncio.open_connection(broker.host, broker.port)
        writers.extend([client, to_broker])
        await asyncio.gather(copy(from_client, to_broker), copy(from_broker, client))

    def drop():
        for writer in writers:
            writer.transport.abort()

    server = await asyncio.start_server(serve, HOST, port)
    try:
        yield drop
    finally:
        server.close()
        drop()


async def test_a_topic_that_became_a_work_queue_is_a_gap_and_no_job_is_taken(artemis, pool, worker):
    name, other, [port] = unique("jobs"), "/topic/" + unique("other"), free_ports(1)
    source = StompSource(stomp_settings(artemis, f"/topic/{name}", other, port=port), pool)
    async with relay(artemis, port) as drop, running(source):
        taken = worker(artemis, f"/queue/{name}")
        await artemis.publish(f"/queue/{name}", numbered(1))
        await until(lambda: taken)
        drop()

        async def is_incomplete():
            return (row := await status(pool)) and row["incomplete"]

        await until(is_incomplete)
        await artemis.publish(f"/queue/{name}", numbered(20, start=1))
        await artemis.publish(other, [b"news"])
        await until(lambda: taken == numbered(21))
        await settled(source)
        [gap] = await gaps(pool)
    assert await bodies(pool) == [b"news"]
    assert gap["ended_at"] is None
    assert f"{name} (it is a queue)" in gap["reason"]


async def test_a_queue_made_just_after_the_trial_keeps_its_jobs(artemis, pool, worker, monkeypatch):
    name, is_work_queue, made = unique("jobs"), source_module.is_work_queue, []

    async def make_a_queue_afterwards(settings, context, destination):
        answer = await is_work_queue(settings, context, destination)
        if destination == name and not made:
            made.append(True)
            await artemis.publish(f"/queue/{name}", numbered(20))
        return answer

    monkeypatch.setattr(source_module, "is_work_queue", make_a_queue_afterwards)
    with pytest.raises(InputError, match="is a queue on this broker"):
        async with running(StompSource(stomp_settings(artemis, f"/topic/{name}"), pool)):
            pass
    taken = worker(artemis, f"/queue/{name}")
    await until(lambda: sorted(taken) == sorted(numbered(20)))


@pytest.mark.parametrize("outlasted", [True, False])
async def test_a_lag_that_may_have_outlasted_an_expiry_is_a_gap(broker, topic, pool, batch_events, outlasted):
    sent = numbered(10 * batch_events if outlasted else 10)
    async with running(StompSource(stomp_settings(broker, topic), pool)) as source:
        async with appends_blocked(pool):
            expires = time.time() + (1.5 if outlasted else 600)
            sending = asyncio.create_task(broker.publish(topic, sent, {"expires": int(expires * 1000)}))
            await until(lambda: an_append_is_waiting(pool))
            await until(lambda: not outlasted or time.time() > expires + 0.5)
        await sending
        await settled(source)
        found = await gaps(pool)
    if not outlasted:
        assert (found, await bodies(pool)) == ([], sent)
        return
    expired_at = datetime.fromtimestamp(expires, UTC)
    [gap] = found
    assert gap["started_at"] < expired_at < gap["ended_at"]
    assert "may have expired" in gap["reason"]


async def test_of_a_pair_of_brokers_the_live_one_is_recorded_and_a_failover_is_a_gap(
    artemis, classic, topic, pool
):
    primary, backup = free_ports(2)
    settings = stomp_settings(artemis, topic, hosts=[f"{HOST}:{backup}", f"{HOST}:{primary}"])
    source = StompSource(settings, pool)
    async with AsyncExitStack() as recording:
        async with relay(artemis, primary):
            assert all(passed for passed, _ in await source.check())
            await recording.enter_async_context(running(source))
            await artemis.publish(topic, [b"before"])
            await logged(pool, 1)
            assert await gaps(pool) == []
        await until(lambda: not source.ready)
        assert [passed for passed, _ in await source.check()] == [False, False]
        async with relay(classic, backup):
            await until(lambda: source.ready)
            await classic.publish(topic, [b"after"])
            await settled(source)
            [gap] = await gaps(pool)
    assert await bodies(pool) == [b"before", b"after"]
    assert gap["ended_at"]


@pytest.mark.parametrize("host", ["tcp://a:1", "a:0", "a:70000", "a b"])
def test_a_malformed_host_is_refused(host):
    with pytest.raises(ValidationError, match="host or host:port"):
        StompSettings(hosts=[host])
