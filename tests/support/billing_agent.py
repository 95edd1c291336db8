"""A synthetic billing agent, run as a script: `billing_agent.py BUS HOST PORT NAME`.

It answers each `placed` with `billed`, and prints what it took. Its subscription is not durable, so it never sees
what came while it was away.
"""

import asyncio
import json
import sys
import threading

LOGIN = "admin"
AGENT = "billing-agent-1"


def answer(body, headers):
    if b"placed" not in body:
        return None
    print(repr((body, tuple(headers))), flush=True)
    return json.dumps({"type": "billed", "order": json.loads(body)["order"], "sender": AGENT}).encode()


def ready():
    print(repr("ready"), flush=True)


async def on_stomp(host, port, topic):
    import stomp

    class Listener(stomp.ConnectionListener):
        def on_receipt(self, frame):
            ready()

        def on_message(self, frame):
            if billed := answer(frame.body, [frame.headers.get(name) for name in ("trace", "persistent")]):
                connection.send(topic, billed)

    connection = stomp.Connection11([(host, port)], auto_decode=False)
    connection.set_listener("", Listener())
    connection.connect(LOGIN, LOGIN, wait=True, headers={"client-id": AGENT})
    connection.subscribe(topic, id="1", receipt="subscribed")
    threading.Event().wait()


async def on_kafka(host, port, topic):
    from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition

    async with (
        AIOKafkaConsumer(bootstrap_servers=f"{host}:{port}") as consumer,
        AIOKafkaProducer(bootstrap_servers=f"{host}:{port}") as producer,
    ):
        consumer.assign([partition := TopicPartition(topic, 1)])
        await consumer.position(partition)
        ready()
        async for record in consumer:
            if billed := answer(record.value, [record.key, *record.headers]):
                await producer.send_and_wait(topic, billed, partition=0)


async def on_rabbitmq(host, port, name):
    import aio_pika

    connection = await aio_pika.connect(host=host, port=port, login=LOGIN, password=LOGIN)
    channel = await connection.channel()
    exchange, queue = await channel.get_exchange(name), await channel.declare_queue(exclusive=True)
    await queue.bind(exchange, name)
    ready()
    async for message in queue.iterator(no_ack=True):
        properties = [message.type, message.correlation_id, message.priority, int(message.delivery_mode)]
        headers = {name: bytes(v) if isinstance(v, bytearray) else v for name, v in message.headers.items()}
        if billed := answer(message.body, [headers, *properties]):
            await exchange.publish(aio_pika.Message(billed), "billed")


async def on_nats(host, port, subject):
    import nats

    client = await nats.connect(f"{host}:{port}", user=LOGIN, password=LOGIN)
    subscription = await client.subscribe(subject)
    await client.flush()
    ready()
    async for message in subscription.messages:
        if billed := answer(message.data, [(message.headers or {}).get("trace")]):
            await client.publish(subject, billed)


if __name__ == "__main__":
    bus, host, port, name = sys.argv[1:]
    asyncio.run(globals()[f"on_{bus}"](host, int(port), name))
