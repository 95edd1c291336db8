"""What every way into the log promises."""

import asyncio
import base64
import gzip
import io
import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import httpx
import pytest
from fastapi import FastAPI

from episoded.capture.faststream.source import FastStreamSource
from episoded.capture.files.recordings import read_events
from episoded.capture.http.source import HttpSource
from episoded.capture.kafka.source import KafkaSource
from episoded.capture.stomp.source import StompSource
from episoded.store import log
from tests.support.brokers import unique
from tests.support.marks import first
from tests.support.sources import (
    an_append_is_waiting,
    appends_blocked,
    bodies,
    gaps,
    kafka_settings,
    logged,
    messages,
    nats_settings,
    numbered,
    rabbitmq_settings,
    running,
    settled,
    status,
    stomp_settings,
)
from tests.support.waiting import until


class OverKafka:
    name = "kafka"

    def __init__(self, broker, pool):
        self.broker, self.pool, self.destination = broker, pool, unique("topic")
        self.settings = kafka_settings(broker, self.destination)

    @asynccontextmanager
    async def capture(self):
        async with running(KafkaSource(self.settings, self.pool)) as self.source:
            yield

    async def send(self, sent, headers=None):
        pairs = [(name, value.encode()) for name, value in (headers or {}).items()]
        await self.broker.publish(self.destination, sent, headers=pairs)


class OverStomp:
    name = "stomp"

    def __init__(self, broker, pool):
        self.broker, self.pool, self.destination = broker, pool, "/topic/" + unique("topic")
        self.settings = stomp_settings(broker, self.destination)

    @asynccontextmanager
    async def capture(self):
        async with running(StompSource(self.settings, self.pool)) as self.source:
            yield

    async def send(self, sent, headers=None):
        escaped = {name: value.replace(":", "\\c") for name, value in (headers or {}).items()}
        await self.broker.publish(self.destination, sent, escaped)


class OverFastStream:
    """The exchange and the routing key, or the stream and its subject, have one name."""

    def __init__(self, name, broker, pool):
        self.name, self.broker, self.pool, self.destination = name, broker, pool, unique("orders")
        self.settings = (nats_settings if name == "nats" else rabbitmq_settings)(broker, self.destination)

    @asynccontextmanager
    async def capture(self):
        await self.broker.create(self.destination)
        async with running(FastStreamSource(self.settings, self.pool)) as self.source:
            yield

    async def send(self, sent, headers=None):
        await self.broker.publish(self.destination, sent, headers=headers)


class AsFile:
    name, destination, source = "import", "/topic/recorded", None

    def __init__(self, pool):
        self.pool = pool

    @asynccontextmanager
    async def capture(self):
        yield

    async def send(self, sent, headers=None):
        frames = [
            {
                "received_at": datetime.now(UTC).isoformat(),
                "destination": self.destination,
                "headers": {"message-id": unique("id"), **(headers or {})},
                "body": None,
                "body_base64": base64.b64encode(body).decode(),
            }
            for body in sent
        ]
        await self.deliver("\n".join(map(json.dumps, frames)).encode())

    async def deliver(self, lines):
        await log.append(self.pool, list(read_events(io.BytesIO(lines), "import", datetime.now(UTC))))


class OverHttp(AsFile):
    name = "http"

    @asynccontextmanager
    async def capture(self):
        async with running(HttpSource(self.pool)) as self.source:
            yield

    async def deliver(self, lines):
        app = FastAPI()
        app.include_router(self.source.router)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
            (await client.post("/api/events", content=lines)).raise_for_status()


# Classic runs the same code as Artemis. RabbitMQ is slow to start, and has tests of its own.
QUICK, SLOW = ["kafka", "artemis", "nats", "http"], ["classic", "rabbitmq"]
live_only = pytest.mark.parametrize("way", first(len(QUICK), QUICK + SLOW), indirect=True)


@pytest.fixture(params=first(len(QUICK) + 1, ["import", *QUICK, *SLOW]))
def way(request, pool):
    if request.param in ("http", "import"):
        return (OverHttp if request.param == "http" else AsFile)(pool)
    if request.param in ("rabbitmq", "nats"):
        return OverFastStream(request.param, request.getfixturevalue(request.param), pool)
    return (OverKafka if request.param == "kafka" else OverStomp)(
        request.getfixturevalue(request.param), pool
    )


async def test_any_bytes_are_kept_as_sent_in_order_and_equal_bodies_are_two_events(way, pool):
    sent = [
        *numbered(300),
        b"",
        bytes(range(256)),
        gzip.compress(b"{}"),
        b'{"a": "\\u0000", "b": NaN, "c": "\\ud800"}',
        "\n\n caf\u00e9 \r\n".encode(),
        b"[" * 10_000,
        b'{"large": "%s"}' % (b"x" * 900_000),
        b'{"twin": true}',
        b'{"twin": true}',
    ]
    async with way.capture():
        before = datetime.now(UTC)
        await way.send(sent)
        rows = await logged(pool, len(sent))
    assert await bodies(pool) == sent
    assert {(row["source"], row["destination"]) for row in rows} == {(way.name, way.destination)}
    for row in rows:
        assert before <= row["received_at"] <= datetime.now(UTC)
        assert before.replace(microsecond=0) <= row["broker_at"] <= datetime.now(UTC)


async def test_cloudevents_keep_their_headers_in_binary_and_structured_mode(way, pool):
    binary = {"ce_specversion": "1.0", "ce_id": "7", "ce_source": "urn:daq:1", "ce_type": "d\u00e9but"}
    structured = {"content-type": "application/cloudevents+json"}
    envelope = b'{"specversion": "1.0", "id": "8", "source": "urn:daq:1", "type": "t", "data": {}}'
    async with way.capture():
        await way.send([b"{}"], binary)
        await way.send([envelope], structured)
        one, other = await logged(pool, 2)
    assert binary.items() <= one["headers"].items()
    assert structured.items() <= other["headers"].items()
    assert other["body"] == envelope


@live_only
async def test_a_restart_adds_nothing_twice_and_the_status_follows(way, pool):
    async def says(state):
        row = await status(pool)
        return row and row["state"] == state and row["seen_at"]

    async with way.capture():
        await until(lambda: says("connected"))
        await way.send(numbered(50))
        await logged(pool, 50)
        assert await gaps(pool) == []
    assert await says("stopped")
    assert not way.source.ready
    assert await way.source.caught_up() is None
    async with way.capture():
        await way.send(numbered(50, start=50))
        await settled(way.source)
        assert await bodies(pool) == numbered(100)


@live_only
async def test_a_source_is_not_caught_up_with_a_message_that_is_not_committed(way, pool):
    async with way.capture():
        await way.send([b"first"])
        await settled(way.source)
        async with appends_blocked(pool):
            sending = asyncio.create_task(way.send([b"second"]))
            await until(lambda: an_append_is_waiting(pool))
            held_at = datetime.now(UTC)
            instant = await way.source.caught_up()
            assert instant is None or instant < held_at
        await sending
        await settled(way.source)
        assert len(await messages(pool)) == 2


@live_only
async def test_a_source_catches_up_while_traffic_never_pauses(way, pool):
    # The flow is told to end, because NATS's client can swallow a cancellation.
    sent, enough = 0, asyncio.Event()

    async def flow():
        nonlocal sent
        while not enough.is_set():
            await way.send(numbered(20, start=sent))
            sent += 20

    async with way.capture():
        flowing = asyncio.create_task(flow())
        await logged(pool, 100)
        sent_before = sent
        await settled(way.source)
        assert (await bodies(pool))[:sent_before] == numbered(sent_before)
        assert not flowing.done()
        enough.set()
        await flowing
