"""What the observers of the two Kafka libraries share."""

from __future__ import annotations

import functools
import itertools
import os
import re
import time
from pathlib import Path
from typing import Any, NamedTuple

from . import KAFKA
from .causes import Delivery, cause, current
from .channel import Channel
from .polling import follow_loops

_LIBRARY_DEFAULT = re.compile(r"(aiokafka|faststream)-(producer-)?\d.*|rdkafka|confluent-kafka-consumer")
_transactions = itertools.count(1)


def announce(channel: Channel, client_id: str | None, group: str | None, broker: dict[str, Any]) -> None:
    channel.open()
    follow_loops()
    _clear_cause_at_async_queues()
    name = client_id if client_id and not _LIBRARY_DEFAULT.fullmatch(client_id) else None
    details = {"pid": os.getpid(), "name": name, "group": group, "broker": broker}
    channel.emit("kafka_client", time.time(), details, essential=True)


def absolute(path: Any) -> str | None:
    return str(Path(os.fsdecode(path)).absolute()) if path else None


def as_bytes(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode(errors="replace")
    return bytes(value) if isinstance(value, (bytes, bytearray, memoryview)) else b""


class Send(NamedTuple):
    topic: str
    began: float
    cause: Delivery | None
    transaction: str | None


class Producing:
    """Reports one producer's sends."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._transaction: str | None = None

    def begin_send(self, topic: str) -> Send:
        return Send(str(topic), time.time(), current(), self._transaction)

    def sent(self, send: Send, value: Any, error: str | None = None) -> None:
        headers = {"destination": send.topic, "transaction": send.transaction}
        number = send.cause and send.cause.number
        self._channel.emit("sent", KAFKA, headers, as_bytes(value), send.began, number, error)

    def begun(self) -> None:
        self._transaction = str(next(_transactions))

    def committed(self) -> None:
        self._channel.emit("commit", KAFKA, {"transaction": self._transaction}, None, essential=True)

    def aborted(self) -> None:
        self._channel.emit("abort", KAFKA, {"transaction": self._transaction}, essential=True)


@functools.lru_cache(None)
def _clear_cause_at_async_queues() -> None:
    import asyncio

    get = asyncio.Queue.get

    @functools.wraps(get)
    async def get_without_cause(self: Any) -> Any:
        item = await get(self)
        # A worker that a handler once started no longer works for that delivery.
        delivery = current()
        if delivery is not None and not delivery.in_handler:
            cause.set(None)
        return item

    asyncio.Queue.get = get_without_cause  # type: ignore[method-assign]
