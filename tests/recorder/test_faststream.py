"""The middleware, on a real Kafka."""

import json
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import pytest
from aiokafka import AIOKafkaConsumer
from faststream.exceptions import RejectMessage, SkipMessage
from faststream.kafka import KafkaBroker
from pydantic import BaseModel

from episoded.recorder import Recorder, current_receipt
from episoded.recorder.faststream import record
from tests.recorder.support import Sink, sha256
from tests.support.brokers import unique
from tests.support.waiting import until


class Parcel(BaseModel):
    label: str = "größe"
    packed_at: datetime = datetime(2030, 1, 1, tzinfo=UTC)


class Shop:
    def __init__(self, kafka):
        self.kafka, self.sink = kafka, Sink()
        self.orders, self.parcels = unique("orders"), unique("parcels")
        self.broker = KafkaBroker(kafka.bootstrap, logger=None)
        self.lifespan = record(self.broker, Recorder("packer", namespace="shop", transport=self.sink))

    def subscriber(self, **options):
        return self.broker.subscriber(self.orders, auto_offset_reset="earliest", **options)

    @asynccontextmanager
    async def running(self, bodies, **options):
        await self.kafka.publish(self.orders, bodies, **options)
        async with self.lifespan(), self.broker:
            await self.broker.start()
            yield

    async def outcomes(self, count):
        await until(lambda: sum("finished_at" in r for r in self.sink.receipts()) >= count)
        return {r["consumed_sha256"]: r["outcome"] for r in self.sink.receipts()}


@pytest.fixture
async def shop(kafka):
    shop = Shop(kafka)
    await kafka.create_topic(shop.orders)
    await kafka.create_topic(shop.parcels)
    return shop


async def test_each_way_out_of_a_handler_has_its_outcome_and_sends_carry_the_hash_on_the_wire(shop):
    @shop.subscriber()
    async def pack(order: dict):
        match order["do"]:
            case "send":
                await shop.broker.publish(Parcel(), shop.parcels)
                await shop.broker.publish_batch({"a": 1.0}, "text", topic=shop.parcels)
            case "claim":
                current_receipt().handled()
            case "skip":
                raise SkipMessage
            case "reject":
                raise RejectMessage
            case "raise":
                raise ValueError("no box")

    expected = {"send": "handled", "claim": "handled", "look": "received", "skip": "received"}
    expected |= {"reject": "failed", "raise": "failed"}
    bodies = {json.dumps({"do": do}): outcome for do, outcome in expected.items()} | {
        "not an order": "failed"
    }
    async with shop.running(['{"do": "look", "namespace": "other"}', *bodies]):
        assert await shop.outcomes(len(bodies)) == {sha256(body): outcome for body, outcome in bodies.items()}

    reader = AIOKafkaConsumer(
        shop.parcels, bootstrap_servers=shop.kafka.bootstrap, auto_offset_reset="earliest"
    )
    async with reader:
        on_the_wire = [sha256((await reader.getone()).value) for _ in range(3)]
    sends = shop.sink.of("message_sent")
    assert [r["sent_sha256"] for r in sends] == on_the_wire
    assert {r["caused_by_sha256"] for r in sends} == {sha256('{"do": "send"}')}
    assert shop.sink.of("agent_started")[0]["subscriptions"] == [shop.orders]
    assert shop.sink.of("agent_exited")[0]["exit_code"] == 0


async def test_a_published_return_value_counts_as_handled(shop):
    @shop.subscriber()
    @shop.broker.publisher(shop.parcels)
    async def pack(order: str):
        return "parcel"

    async with shop.running(["order"]):
        assert await shop.outcomes(1) == {sha256("order"): "handled"}
    [sent] = shop.sink.of("message_sent")
    assert (sent["destination"], sent["caused_by_sha256"]) == (shop.parcels, sha256("order"))


async def test_every_message_of_a_batch_has_a_receipt(shop):
    @shop.subscriber(batch=True)
    async def pack(orders: list):
        raise ValueError("no box")

    async with shop.running(["a", "b", "c"]):
        assert await shop.outcomes(3) == {sha256(body): "failed" for body in "abc"}


async def test_a_message_that_never_reaches_the_handler_for_a_bad_header_has_failed(shop):
    @shop.subscriber()
    async def pack(order: str):
        pass

    async with shop.running(["order"], headers=[("trace", b"\xff")]):
        assert await shop.outcomes(1) == {sha256("order"): "failed"}
    assert shop.sink.receipts()[0]["error"].startswith("UnicodeDecodeError")
