"""Records a FastStream agent on Kafka, RabbitMQ or NATS."""

import json
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import cache, partial
from types import TracebackType
from typing import Any

from faststream import BaseMiddleware
from faststream.exceptions import IgnoredException, NackMessage, RejectMessage, SubscriberNotFound
from faststream.message import SourceType

from episoded.recorder.faststream_brokers import Dialect, dialect_of
from episoded.recorder.receipt import Receipt, origin_of
from episoded.recorder.recorder import Recorder


def record(broker: Any, recorder: Recorder) -> Callable[..., Any]:
    """Add the middleware to the broker. Returns the application's lifespan, which reports start and exit."""
    dialect = dialect_of(broker)
    # It is the innermost middleware, so it sees bodies as they are sent, and errors before another swallows them.
    broker.add_middleware(partial(RecorderMiddleware, broker=broker, recorder=recorder, dialect=dialect))

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        recorder.subscribed(*(name for each in broker.subscribers for name in dialect.subscriptions(each)))
        async with recorder:
            yield

    return lifespan


class RecorderMiddleware(BaseMiddleware[Any, Any]):
    """A handler that publishes has acted, one that raises has failed, and any other has only received."""

    __slots__ = ("_broker", "_dialect", "_receipts", "_recorder")

    def __init__(
        self, msg: Any, /, *, context: Any, broker: Any, recorder: Recorder, dialect: Dialect | None = None
    ) -> None:
        super().__init__(msg, context=context)
        self._broker = broker
        self._dialect = dialect or dialect_of(broker)
        self._recorder = recorder
        self._receipts: list[Receipt] = []

    async def consume_scope(self, call_next: Callable[[Any], Awaitable[Any]], msg: Any) -> Any:
        if msg.source_type is SourceType.RESPONSE:
            # The answer to a request comes by a private channel, and belongs to the handler that asked.
            return await call_next(msg)
        # In a batch of several messages, it is not known which one caused a send.
        if len(self._begin()) == 1:
            self._receipts[0].become_current()
        return await call_next(msg)

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None = None,
        exc_val: BaseException | None = None,
        exc_tb: TracebackType | None = None,
    ) -> bool:
        # Receipts end here and not with the handler, because its return value is published in between.
        if len(self._receipts) == 1:
            self._receipts[0].cease_current()
        if exc_val is not None and _is_failure(exc_val):
            for receipt in self._receipts or self._begin():
                receipt.failed(exc_val)
        for receipt in self._receipts:
            receipt.finish()
        return False

    async def publish_scope(self, call_next: Callable[[Any], Awaitable[Any]], cmd: Any) -> Any:
        began = time.time()
        try:
            result = await call_next(cmd)
        except Exception as error:
            await self._record_sends(cmd, began, error)
            raise
        await self._record_sends(cmd, began, None)
        return result

    async def _record_sends(self, cmd: Any, began: float, error: Exception | None) -> None:
        try:
            destination = self._dialect.destination(cmd)
            for body in await self._dialect.encode(cmd, self._broker.config.producer):
                self._recorder.sent(destination, body, queue=False, at=began, error=error)
        except Exception:
            self._recorder.count_dropped(1)

    def _begin(self) -> list[Receipt]:
        # A batch is a plain tuple of records.
        for message in self.msg if type(self.msg) in (tuple, list) else [self.msg]:
            body = self._dialect.body(message) or b""
            receipt = self._recorder.consume(body, queue=False, outcome="received")
            # Namespaces share topics. Another namespace's message is not reported, since its receipt never begins.
            if not _is_for_other_namespace(body, self._recorder.namespace):
                receipt.begin()
            self._receipts.append(receipt)
        return self._receipts


def _is_for_other_namespace(body: Any, namespace: str | None) -> bool:
    # If the bytes contain the agent's own namespace, there is no need to parse them.
    if not namespace or (isinstance(body, bytes) and _namespace_pattern(namespace).search(body)):
        return False
    return origin_of(body)[0] not in (None, namespace)


@cache
def _namespace_pattern(namespace: str) -> re.Pattern[bytes]:
    return re.compile(rb'"namespace": ?' + re.escape(json.dumps(namespace).encode()))


def _is_failure(error: BaseException) -> bool:
    return isinstance(error, NackMessage | RejectMessage) or not isinstance(
        error, IgnoredException | SubscriberNotFound
    )
