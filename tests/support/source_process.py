"""Runs one source, given its settings as JSON and a database URL, until its standard input closes."""

import asyncio
import json
import sys

import structlog

from episoded.capture.brokers.settings import KafkaSettings, StompSettings
from episoded.capture.faststream.settings import NatsSettings, RabbitMQSettings
from episoded.store.database import open_pool
from tests.support.waiting import until


async def main(fields, url):
    async with open_pool(url) as pool:
        if "bootstrap_servers" in fields:
            from episoded.capture.kafka.source import KafkaSource

            source = KafkaSource(KafkaSettings(**fields), pool)
        elif "exchanges" in fields or "streams" in fields:
            from episoded.capture.faststream.source import FastStreamSource

            source = FastStreamSource(
                (NatsSettings if "streams" in fields else RabbitMQSettings)(**fields), pool
            )
        else:
            from episoded.capture.stomp.source import StompSource

            source = StompSource(StompSettings(**fields), pool)
        stop = asyncio.Event()
        asyncio.get_running_loop().add_reader(sys.stdin, stop.set)
        capturing = asyncio.create_task(source.run(stop))
        await until(lambda: source.ready or capturing.done())
        print("ready", flush=True)
        await capturing


if __name__ == "__main__":
    structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))
    asyncio.run(main(json.loads(sys.argv[1]), sys.argv[2]))
