"""Watches confluent-kafka. Its classes are written in C and cannot be changed, so subclasses take their names."""

from __future__ import annotations

import functools
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

from .causes import Awaited, Delivery, cause, current, describe
from .channel import Channel
from .kafka import Producing, Send, absolute, announce
from .polling import Batch, Polling

_this_thread = threading.local()


def observe(module: Any, channel: Channel) -> None:
    for observed in (_consumer_class(module.Consumer, channel), _producer_class(module.Producer, channel)):
        original = getattr(module, observed.__name__)
        observed.__module__, observed.__qualname__ = original.__module__, original.__qualname__
        observed.__doc__ = original.__doc__
        setattr(module, observed.__name__, observed)
    _follow_polls_in_executors()


def _announce(channel: Channel, config: dict[str, Any]) -> None:
    def text(*names: str, default: str = "") -> str:
        return next((f"{config[name]}" for name in names if config.get(name) is not None), default)

    authorities = None if text("ssl.ca.location") == "probe" else absolute(text("ssl.ca.location"))
    is_folder = authorities is not None and Path(authorities).is_dir()
    certificate, key = absolute(text("ssl.certificate.location")), absolute(text("ssl.key.location"))
    broker = {
        # An address may begin with its protocol.
        "servers": [
            each.strip().rpartition("://")[2]
            for each in text("bootstrap.servers", "metadata.broker.list").split(",")
        ],
        "protocol": text("security.protocol", default="PLAINTEXT"),
        "mechanism": text("sasl.mechanism", "sasl.mechanisms", default="GSSAPI"),
        "user": text("sasl.username"),
        "password": text("sasl.password"),
        "tls": {
            "verify": text("enable.ssl.certificate.verification").lower() not in ("false", "f", "0"),
            "check_hostname": text("ssl.endpoint.identification.algorithm").lower() != "none",
            "ca_folder" if is_folder else "ca_file": authorities,
            "ca_data": text("ssl.ca.pem") or None,
            "chain": (certificate, key, text("ssl.key.password")),
        },
    }
    announce(channel, text("client.id"), text("group.id") or None, broker)


def _config(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**(args[0] if args and isinstance(args[0], dict) else {}), **kwargs}


def _consumer_class(original: Any, channel: Channel) -> type:
    def subscribed(names: Any) -> None:
        with suppress(Exception):
            channel.emit("topics", sorted({f"{name}" for name in names}), essential=True)

    class Consumer(original):  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            config = _config(args, kwargs)
            super().__init__(*args, **kwargs)
            self._episoded = Polling(channel)
            with suppress(Exception):
                _announce(channel, config)

        def subscribe(self, topics: Any, *args: Any, **kwargs: Any) -> None:
            super().subscribe(topics, *args, **kwargs)
            subscribed(topics)

        def assign(self, partitions: Any) -> None:
            super().assign(partitions)
            subscribed(partition.topic for partition in partitions)

        def poll(self, *args: Any, **kwargs: Any) -> Any:
            _asking(self._episoded)
            message = super().poll(*args, **kwargs)
            _got(self._episoded, message)
            return _given(self._episoded, message)

        def consume(self, *args: Any, **kwargs: Any) -> Any:
            _asking(self._episoded)
            messages = super().consume(*args, **kwargs)
            deliveries = [_got(self._episoded, message) for message in messages]
            return _given(self._episoded, Batch(messages, deliveries, self._episoded))

        def close(self) -> Any:
            self._episoded.closing(sys.exc_info()[1])
            cause.set(None)
            return super().close()

        if hasattr(original, "__exit__"):

            def __exit__(self, kind: Any, error: Any, trace: Any) -> Any:
                self._episoded.closing(error)
                cause.set(None)
                return super().__exit__(kind, error, trace)

    return Consumer


def _asking(polling: Polling) -> None:
    polling.asking()
    cause.set(None)


def _got(polling: Polling, message: Any) -> Delivery | None:
    if message is None or message.error():
        return None
    return polling.got(message.topic(), message.value())


def _given(polling: Polling, result: Any) -> Any:
    cause.set(polling.in_hand)
    if getattr(_this_thread, "is_awaited", False):
        _this_thread.polled = result, polling.in_hand
    return result


def _follow_polls_in_executors() -> None:
    """An asyncio agent polls in a pool's thread. What that returns becomes the cause in the task that awaits it."""
    submit: Any = ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def submit_and_await(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        asyncio = sys.modules.get("asyncio")
        if asyncio is None or asyncio._get_running_loop() is None:
            return submit(pool, function, *args, **kwargs)
        awaited = Awaited(current())

        def work() -> Any:
            _this_thread.is_awaited, _this_thread.polled = True, None
            before = cause.get()
            try:
                result = function(*args, **kwargs)
                if _this_thread.polled is not None and _this_thread.polled[0] is result:
                    awaited.delivery = _this_thread.polled[1]
                return result
            finally:
                _this_thread.is_awaited, _this_thread.polled = False, None
                cause.set(before)

        cause.set(awaited)
        return submit(pool, work)

    ThreadPoolExecutor.submit = submit_and_await  # type: ignore[method-assign]


def _producer_class(original: Any, channel: Channel) -> type:
    class Producer(original):  # type: ignore[misc]
        """A send is reported as it is queued, since the agent may never ask for its delivery report."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            config = _config(args, kwargs)
            super().__init__(*args, **kwargs)
            self._episoded, self._episoded_callback = Producing(channel), config.get("on_delivery")
            with suppress(Exception):
                _announce(channel, config)

        def produce(
            self,
            topic: str,
            value: Any = None,
            key: Any = None,
            partition: Any = -1,
            callback: Any = None,
            on_delivery: Any = None,
            *args: Any,
            **kwargs: Any,
        ) -> Any:
            send = self._episoded.begin_send(topic)
            own = callback or on_delivery or self._episoded_callback
            report = functools.partial(_delivery_report, self._episoded, send, own)
            try:
                result = super().produce(topic, value, key, partition, report, None, *args, **kwargs)
            except BufferError:
                raise  # the library's way to ask the agent to wait and try again
            except Exception as error:
                self._episoded.sent(send, value, describe(error))
                raise
            self._episoded.sent(send, value)
            return result

        if hasattr(original, "produce_batch"):

            def produce_batch(self, topic: str, messages: Any, *args: Any, **kwargs: Any) -> Any:
                send = self._episoded.begin_send(topic)
                result = super().produce_batch(topic, messages, *args, **kwargs)
                for message in messages:
                    error = message.get("_error")
                    self._episoded.sent(send, message.get("value"), None if error is None else str(error))
                return result

        def begin_transaction(self) -> None:
            super().begin_transaction()
            self._episoded.begun()

        def commit_transaction(self, *args: Any, **kwargs: Any) -> None:
            super().commit_transaction(*args, **kwargs)
            self._episoded.committed()

        def abort_transaction(self, *args: Any, **kwargs: Any) -> None:
            super().abort_transaction(*args, **kwargs)
            self._episoded.aborted()

    return Producer


def _delivery_report(producing: Producing, send: Send, callback: Any, error: Any, message: Any) -> None:
    # In a transaction, a send that fails keeps all from being committed.
    if error is not None and send.transaction is None:
        producing.sent(send, message.value(), error.str())
        if send.cause is not None:
            send.cause.fail(f"the send to {send.topic} failed: {error.str()}")
    if callback is not None:
        # Reports are served during the handling of later messages.
        token = cause.set(send.cause)
        try:
            callback(error, message)
        finally:
            cause.reset(token)
