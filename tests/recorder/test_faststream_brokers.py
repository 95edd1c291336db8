"""The middleware on FastStream's Confluent, RabbitMQ and NATS brokers, each a real one."""

import subprocess
import sys

import aio_pika
import pytest
from faststream.confluent import KafkaBroker
from faststream.nats import JStream, NatsBroker, PullSub
from faststream.rabbit import ExchangeType, RabbitBroker, RabbitExchange

from episoded.recorder import Recorder
from episoded.recorder.faststream import record
from tests.recorder.support import Sink, sha256
from tests.support.brokers import unique
from tests.support.waiting import until


class Shop:
    def __init__(self, broker):
        self.broker, self.sink, self.parcels_on_the_wire = broker, Sink(), []
        self.orders, self.parcels = unique("orders"), unique("parcels")
        self.lifespan = record(broker, Recorder("packer", namespace=None, transport=self.sink))

    async def play(self, orders, parcels, send_parcel, ask=False):
        """Checks receipts, causes and hashes."""

        @orders
        async def pack(order: str):
            if order == "raise":
                raise ValueError("no box")
            if order == "send":
                await send_parcel()
            return "an answer"

        @parcels
        async def ship():
            self.parcels_on_the_wire.append(self.broker.context.get_local("message").body)

        async with self.lifespan(), self.broker:
            await self.broker.start()
            for order in ("look", "raise", "send"):
                await self.broker.publish(order, self.orders)
            if ask:
                assert (await self.broker.request("look", self.orders, timeout=60)).body == b"an answer"
            await until(lambda: sum("finished_at" in each for each in self.sink.receipts()) >= 4 + ask)

        [parcel] = self.parcels_on_the_wire
        parcel = parcel[0] if isinstance(parcel, list) else parcel
        outcomes = [("look", "received"), ("raise", "failed"), ("send", "handled"), (parcel, "received")]
        assert sorted((each["consumed_sha256"], each["outcome"]) for each in self.sink.receipts()) == sorted(
            (sha256(body), outcome) for body, outcome in outcomes + [("look", "handled")] * ask
        )
        [sent] = (each for each in self.sink.of("message_sent") if each["destination"] == self.parcels)
        assert (sent["sent_sha256"], sent["caused_by_sha256"]) == (sha256(parcel), sha256("send"))
        assert self.orders in self.sink.of("agent_started")[0]["subscriptions"]
        assert not any(each.get("dropped_records") for each in self.sink.records)


async def test_confluent(kafka):
    shop = Shop(KafkaBroker(kafka.bootstrap, logger=None))
    for topic in (shop.orders, shop.parcels):
        await kafka.create_topic(topic)
    reading = {"auto_offset_reset": "earliest"}
    await shop.play(
        shop.broker.subscriber(shop.orders, group_id=shop.orders, **reading),
        shop.broker.subscriber(shop.parcels, group_id=shop.parcels, batch=True, **reading),
        lambda: shop.broker.publish({"größe": 1.0}, shop.parcels),
    )


async def test_rabbitmq(rabbitmq):
    url = f"amqp://{rabbitmq.user}:{rabbitmq.password}@127.0.0.1:{rabbitmq.port}"
    shop = Shop(RabbitBroker(url, logger=None))
    exchange = RabbitExchange(shop.parcels, ExchangeType.FANOUT)
    await shop.play(
        shop.broker.subscriber(shop.orders),
        shop.broker.subscriber(unique("shipping"), exchange),
        lambda: shop.broker.publish(aio_pika.Message(b"\xff"), exchange=exchange),
        ask=True,
    )


async def test_nats(nats):
    shop = Shop(NatsBroker(f"nats://{nats.user}:{nats.password}@127.0.0.1:{nats.port}", logger=None))
    batches = PullSub(batch_size=1, timeout=0.2, batch=True)
    await shop.play(
        shop.broker.subscriber(shop.orders),
        shop.broker.subscriber(shop.parcels, stream=JStream(shop.parcels), durable="ship", pull_sub=batches),
        lambda: shop.broker.publish({"größe": 1.0}, shop.parcels, stream=shop.parcels),
        ask=True,
    )


def test_another_broker_is_refused_at_once():
    with pytest.raises(TypeError, match="use FastStream's Kafka, Confluent, RabbitMQ or NATS broker"):
        record(object(), Recorder("packer", namespace=None, transport=Sink()))


def test_the_middleware_needs_no_brokers_library():
    program = "import sys, episoded.recorder.faststream; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"aiokafka", "confluent_kafka", "aio_pika", "nats"} & set(loaded)
