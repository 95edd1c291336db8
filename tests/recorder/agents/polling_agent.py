"""An agent that knows nothing of episoded, written in each usual way. Its settings are JSON, the first argument."""

import asyncio
import json
import logging
import sys
from contextlib import suppress

settings = json.loads(sys.argv[1])
ORDERS, PARCELS, CLIENT = settings["orders"], settings["parcels"], settings["client"]


def parcels_for(order):
    if order["do"] == "log":
        logging.error("no tape")
    if order["do"] == "raise":
        raise ValueError("no box")
    sizes = {"send": 1, "overfill": 2_000_000}
    return [{"parcel": "x" * sizes[order["do"]]}] if order["do"] in sizes else []


def aiokafka_clients(**producing):
    import aiokafka
    from aiokafka.helpers import create_ssl_context

    client = CLIENT | ({"ssl_context": create_ssl_context(**settings["tls"])} if "tls" in settings else {})
    producer = aiokafka.AIOKafkaProducer(
        **client, **producing, value_serializer=lambda v: json.dumps(v).encode()
    )
    reading = {"group_id": ORDERS, "auto_offset_reset": "earliest", "value_deserializer": json.loads}
    return aiokafka.AIOKafkaConsumer(ORDERS, **client, **reading), producer


async def aiokafka_loop():
    from aiokafka.errors import MessageSizeTooLargeError

    consumer, producer = aiokafka_clients()
    async with producer, consumer:
        while True:
            record = await asyncio.wait_for(anext(consumer), 60)
            for parcel in parcels_for(record.value):
                with suppress(MessageSizeTooLargeError):
                    await producer.send_and_wait(PARCELS, parcel)


async def aiokafka_batches():
    consumer, producer = aiokafka_clients(transactional_id=ORDERS)
    async with producer, consumer:
        while True:
            for records in (await consumer.getmany(timeout_ms=100)).values():
                for record in records:
                    for parcel in parcels_for(record.value):
                        await producer.begin_transaction()
                        batch = producer.create_batch()
                        batch.append(key=None, value={"parcel": parcel["parcel"][:9]}, timestamp=None)
                        await producer.send_batch(batch, PARCELS, partition=0)
                        fits = record.value["do"] == "send"
                        await (producer.commit_transaction() if fits else producer.abort_transaction())


def confluent_clients():
    from confluent_kafka import Consumer, Producer

    consumer = Consumer(CLIENT | {"group.id": ORDERS, "auto.offset.reset": "earliest"})
    consumer.subscribe([ORDERS])
    return consumer, Producer(CLIENT)


def answer(producer, message):
    from confluent_kafka import KafkaException

    for parcel in parcels_for(json.loads(message.value())):
        with suppress(KafkaException):
            producer.produce(PARCELS, json.dumps(parcel), on_delivery=lambda error, _: print("report", error))
        producer.flush()


async def confluent_batches():
    consumer, producer = confluent_clients()
    while True:
        for message in consumer.consume(10, 0.1):
            answer(producer, message)


async def confluent_in_a_thread():
    consumer, producer = confluent_clients()
    try:
        while True:
            if message := await asyncio.to_thread(consumer.poll, 0.1):
                answer(producer, message)
    finally:
        consumer.close()


asyncio.run(globals()[settings["way"]]())
