"""A FastStream agent with the middleware. Its settings are JSON, the first argument."""

import asyncio
import json
import os
import sys

from faststream import FastStream
from faststream.kafka import KafkaBroker

from episoded.recorder import KafkaTransport, Recorder
from episoded.recorder.faststream import record

settings = json.loads(sys.argv[1])
broker = KafkaBroker(settings["bootstrap"], logger=None)
recorder = Recorder(
    settings["name"],
    namespace=settings["namespace"],
    transport=KafkaTransport(settings["bootstrap"], topic=settings["records"]),
    heartbeat_seconds=settings["heartbeat"],
)
app = FastStream(broker, lifespan=record(broker, recorder), logger=None)


@broker.subscriber(*settings["listen"], auto_offset_reset="earliest")
async def pack(order: dict):
    if (order["msg_type"], order["namespace"]) != ("order", settings["namespace"]) or settings.get(
        "do"
    ) == "ignore":
        return
    if settings.get("do") == "explode":
        raise ValueError(f"no box fits order {order['n']}")
    await broker.publish(order | {"msg_type": "parcel", "sender": settings["name"]}, settings["listen"][0])


@app.after_startup
def say_ready():
    print("ready", os.getpid(), flush=True)


asyncio.run(app.run())
