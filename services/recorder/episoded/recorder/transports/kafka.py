"""Sends records to a Kafka topic."""

import asyncio
import os
import socket
from collections.abc import Sequence
from typing import Any

from episoded.recorder.transports import RECORDS, Refused


class _Loop(asyncio.SelectorEventLoop):
    async def getaddrinfo(self, host: Any, port: Any, **options: Any) -> Any:
        # The usual look-up needs a thread pool, and those refuse work once the interpreter is exiting.
        return socket.getaddrinfo(host, port, **options)


class KafkaTransport:
    """Publishes with a producer and an event loop of its own. `options` go to `AIOKafkaProducer`."""

    def __init__(
        self, bootstrap_servers: str | Sequence[str], *, topic: str = RECORDS, **options: Any
    ) -> None:
        try:
            from aiokafka import AIOKafkaProducer
            from aiokafka.errors import MessageSizeTooLargeError
        except ModuleNotFoundError as error:
            raise ImportError("sending records to Kafka needs aiokafka: pip install aiokafka") from error

        self._make_producer = AIOKafkaProducer
        self._too_large = MessageSizeTooLargeError
        self._options = {
            "bootstrap_servers": bootstrap_servers,
            "acks": "all",
            "request_timeout_ms": 10_000,
            **options,
        }
        self._topic = topic
        # One key means one partition, which keeps an agent's records in order.
        self._key = os.urandom(8).hex().encode()
        self._loop: _Loop | None = None
        self._producer: Any = None

    def __call__(self, records: Sequence[bytes]) -> None:
        self._loop = self._loop or _Loop()
        try:
            self._loop.run_until_complete(self._publish(records))
        except self._too_large as error:
            raise Refused(str(error)) from error
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        loop, producer, self._loop, self._producer = self._loop, self._producer, None, None
        if loop is not None:
            try:
                if producer is not None:
                    loop.run_until_complete(asyncio.wait_for(producer.stop(), 5))
            finally:
                loop.close()

    async def _publish(self, records: Sequence[bytes]) -> None:
        if self._producer is None:
            self._producer = self._make_producer(**self._options)
            await self._producer.start()
        confirmations = [await self._producer.send(self._topic, record, self._key) for record in records]
        await asyncio.gather(*confirmations)
