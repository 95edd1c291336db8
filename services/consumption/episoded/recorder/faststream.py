"""Records a FastStream agent on Kafka."""

import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from types import TracebackType
from typing import Any

from faststream import BaseMiddleware
from faststream.exceptions import IgnoredException, NackMessage, RejectMessage, SubscriberNotFound
from faststream.kafka import KafkaBroker

from episoded.recorder.receipt import Receipt, being_handled, origin_of
from episoded.recorder.recorder import Recorder


def record(broker: KafkaBroker, recorder: Recorder) -> Callable[..., Any]:
    """Add the middleware to the broker. Returns the application's lifespan, which reports start and exit."""
    # Innermost, to see bodies as they are sent, and errors before another middleware swallows them.
    broker.add_middleware(partial(RecorderMiddleware, broker=broker, recorder=recorder))

    @asynccontextmanager
    async def lifespan() -> AsyncIterator[None]:
        recorder.subscribed(*_subscriptions(broker))
        async with recorder:
            yield

    return lifespan


class RecorderMiddleware(BaseMiddleware[Any, Any]):
    """A handler that publishes has acted, one that raises has failed, and any other has only received."""

    def __init__(self, msg: Any, /, *, context: Any, broker: KafkaBroker, recorder: Recorder) -> None:
        super().__init__(msg, context=context)
        self._broker = broker
        self._recorder = recorder
        self._receipts: list[Receipt] = []
        self._scope = ExitStack()

    async def consume_scope(self, call_next: Callable[[Any], Awaitable[Any]], msg: Any) -> Any:
        self._begin()
        return await call_next(msg)

    async def after_processed(
        self,
        exc_type: type[BaseException] | None = None,
        exc_val: BaseException | None = None,
        exc_tb: TracebackType | None = None,
    ) -> bool:
        # Receipts end here and not with the handler, because its return value is published in between.
        self._scope.close()
        if exc_val is not None and _is_failure(exc_val):
            for receipt in self._receipts or self._begin(as_cause=False):
                receipt.failed(exc_val)
        for receipt in self._receipts:
            receipt.finish()
        return False

    async def publish_scope(self, call_next: Callable[[Any], Awaitable[Any]], cmd: Any) -> Any:
        began = time.time()
        result = await call_next(cmd)
        try:
            bodies = await self._encoded(cmd)
        except Exception:
            self._recorder.count_dropped(1)
        else:
            for body in bodies:
                self._recorder.sent(cmd.destination, body, at=began)
        return result

    def _begin(self, *, as_cause: bool = True) -> list[Receipt]:
        # A batch is a plain tuple of records.
        for message in self.msg if type(self.msg) in (tuple, list) else [self.msg]:
            self._receipts.append(self._recorder.consume(message, outcome="received"))
            # Namespaces share topics. A receipt that never begins reports nothing.
            if not self._recorder.namespace or origin_of(message)[0] in (None, self._recorder.namespace):
                self._receipts[-1].begin()
        # Nothing says which message of a larger batch a send answers.
        if as_cause and len(self._receipts) == 1:
            self._scope.enter_context(being_handled(self._receipts[0]))
        return self._receipts

    async def _encoded(self, cmd: Any) -> list[bytes]:
        """The bytes that went out. A middleware sees only the objects, so they are encoded once more."""
        producer: Any = self._broker.config.producer
        bodies = [body for body in cmd.batch_bodies if body is not None]
        return [(await producer.codec.encode(body, producer.serializer))[0] for body in bodies]


def _is_failure(error: BaseException) -> bool:
    return isinstance(error, NackMessage | RejectMessage) or not isinstance(
        error, IgnoredException | SubscriberNotFound
    )


def _subscriptions(broker: Any) -> list[str]:
    names: list[str] = []
    for subscriber in broker.subscribers:
        names += subscriber.topic_names_for_subscribe
        names += [partition.topic for partition in subscriber.partitions]
        if subscriber.pattern:
            names.append(subscriber.pattern.template)
    return names
