"""Publishing to Kafka.

This uses aiokafka, the client under FastStream. FastStream's own `publish` adds two headers to every record, and
takes no header that is binary, null or repeated.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiokafka import AIOKafkaProducer
from aiokafka.errors import BrokerResponseError, KafkaError

from episoded.capture.brokers.settings import KafkaSettings
from episoded.capture.kafka.cluster import Cluster
from episoded.consumption.resend.publishers.publisher import Outgoing, Publish, Refused

_REQUEST_SECONDS = 10
# The broker's own limit is the one that counts.
_LARGEST_REQUEST = 2**27


@asynccontextmanager
async def connect(settings: KafkaSettings) -> AsyncIterator[Publish]:
    # Idempotence keeps the client's own retries from writing a record twice.
    producer = AIOKafkaProducer(
        bootstrap_servers=settings.bootstrap_servers,
        enable_idempotence=True,
        request_timeout_ms=_REQUEST_SECONDS * 1000,
        max_request_size=_LARGEST_REQUEST,
        **Cluster(settings).client_options,
    )

    async def publish(message: Outgoing) -> None:
        try:
            # Clients hash keys in different ways, so only the same partition keeps a key's records together.
            partition = None if message.is_redirected else message.origin.get("partition")
            if partition not in await producer.partitions_for(message.destination):
                partition = None
            body = b"" if message.body is None and message.key is None else message.body
            written = await producer.send(
                message.destination, body, message.key, partition, headers=message.headers
            )
        except KafkaError as error:
            raise Refused(_words(error)) from None
        try:
            await written
        except BrokerResponseError as error:
            if error.retriable:
                raise
            raise Refused(_words(error)) from None

    try:
        await producer.start()
        yield publish
    finally:
        await producer.stop()


def _words(error: KafkaError) -> str:
    return f"{error} {getattr(error, 'description', '')}".strip()
