"""Watches aiokafka's consumers and producers. Bodies are taken as they are on the bus, whatever serializes them."""

from __future__ import annotations

import functools
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from .causes import Awaited, Delivery, cause, describe
from .channel import Channel
from .kafka import Producing, Send, absolute, announce
from .polling import Batch, Polling

_RAW = "_episoded_raw"
_serialized: ContextVar[Any] = ContextVar("episoded_serialized", default=None)
_awaited: ContextVar[Awaited | None] = ContextVar("episoded_awaited", default=None)


def observe(module: Any, channel: Channel) -> None:
    _remember_client_certificates()
    _observe_records(module.consumer.fetcher.PartitionRecords, channel)
    _observe_consumers(module.AIOKafkaConsumer, channel)
    _observe_fetches(module.AIOKafkaConsumer)
    _observe_producers(module.AIOKafkaProducer, channel)
    _observe_batches(module.AIOKafkaProducer)
    _observe_transactions(module.AIOKafkaProducer)


def _around(owner: Any, name: str) -> Callable[[Any], None]:
    """Replaces a method by the decorated function, which is given the original as its first argument."""
    original = getattr(owner, name)

    def replace(observed: Any) -> None:
        @functools.wraps(original)
        def method(*args: Any, **kwargs: Any) -> Any:
            return observed(original, *args, **kwargs)

        setattr(owner, name, method)

    return replace


def _remember_client_certificates() -> None:
    @_around(ssl.SSLContext, "load_cert_chain")
    def _(load: Any, context: Any, certfile: Any, keyfile: Any = None, password: Any = None) -> None:
        load(context, certfile, keyfile, password)
        text = password if isinstance(password, (str, bytes)) else None
        context._episoded_chain = absolute(certfile), absolute(keyfile), text


def _announce(channel: Channel, options: dict[str, Any]) -> None:
    context, servers = options.get("ssl_context"), options.get("bootstrap_servers", "localhost")
    broker = {
        "servers": f"{servers}" if isinstance(servers, str) else [f"{each}" for each in servers],
        "protocol": options.get("security_protocol", "PLAINTEXT"),
        "mechanism": options.get("sasl_mechanism") or "PLAIN",
        "user": options.get("sasl_plain_username"),
        "password": options.get("sasl_plain_password"),
        "tls": context and _tls(context),
    }
    announce(channel, options.get("client_id"), options.get("group_id"), broker)


def _tls(context: ssl.SSLContext) -> dict[str, Any]:
    return {
        "verify": context.verify_mode != ssl.CERT_NONE,
        "check_hostname": context.check_hostname,
        "ca_data": b"".join(context.get_ca_certs(binary_form=True)) or None,
        "chain": getattr(context, "_episoded_chain", (None, None, None)),
    }


def _observe_records(records_class: Any, channel: Channel) -> None:
    @_around(records_class, "_consumer_record")
    def _(deserialize: Any, records: Any, partition: Any, raw: Any) -> Any:
        try:
            record = deserialize(records, partition, raw)
        except Exception as error:
            polling = Polling(channel)
            polling.got(partition.topic, raw.value)
            polling.closing(error)
            raise
        if record.value is not raw.value:
            setattr(record, _RAW, raw.value)
        return record


def _observe_consumers(consumer_class: Any, channel: Channel) -> None:
    def subscribed(names: Any) -> None:
        with suppress(Exception):
            channel.emit("topics", sorted({f"{name}" for name in names}), essential=True)

    @_around(consumer_class, "__init__")
    def _created(create: Any, consumer: Any, *topics: str, **options: Any) -> None:
        create(consumer, *topics, **options)
        consumer._episoded = Polling(channel)
        with suppress(Exception):
            _announce(channel, options)
        subscribed(topics)

    @_around(consumer_class, "subscribe")
    def _subscribe(
        subscribe: Any, consumer: Any, topics: Any = (), pattern: Any = None, *a: Any, **k: Any
    ) -> None:
        subscribe(consumer, topics, pattern, *a, **k)
        subscribed(topics or [getattr(pattern, "pattern", pattern)])

    @_around(consumer_class, "assign")
    def _assign(assign: Any, consumer: Any, partitions: Any) -> None:
        assign(consumer, partitions)
        subscribed(partition.topic for partition in partitions)

    @_around(consumer_class, "stop")
    def _stop(stop: Any, consumer: Any) -> Any:
        consumer._episoded.closing(sys.exc_info()[1])
        cause.set(None)
        return stop(consumer)


def _observe_fetches(consumer_class: Any) -> None:
    """The cause is set as a method is called and not as it is awaited, which `wait_for` does in another task."""

    def asking(consumer: Any) -> Awaited:
        consumer._episoded.asking()
        awaited = _awaited.get() or Awaited()
        cause.set(awaited)
        return awaited

    def got(consumer: Any, record: Any) -> Delivery:
        polling: Polling = consumer._episoded
        return polling.got(record.topic, vars(record).pop(_RAW, record.value))

    @_around(consumer_class, "__anext__")
    def _next(anext: Any, consumer: Any) -> Any:
        async def fetch(awaited: Awaited) -> Any:
            _awaited.set(awaited)  # for the call of `getone` inside it
            try:
                return await anext(consumer)
            finally:
                _awaited.set(None)

        return fetch(asking(consumer))

    @_around(consumer_class, "getone")
    def _one(getone: Any, consumer: Any, *partitions: Any) -> Any:
        async def fetch(awaited: Awaited) -> Any:
            record = await getone(consumer, *partitions)
            awaited.delivery = got(consumer, record)
            return record

        return fetch(asking(consumer))

    @_around(consumer_class, "getmany")
    def _many(getmany: Any, consumer: Any, *partitions: Any, **options: Any) -> Any:
        async def fetch(awaited: Awaited) -> Any:
            batches = await getmany(consumer, *partitions, **options)
            for partition, records in batches.items():
                batches[partition] = Batch(
                    records, [got(consumer, each) for each in records], consumer._episoded
                )
            awaited.delivery = consumer._episoded.in_hand
            return batches

        return fetch(asking(consumer))


def _observe_producers(producer_class: Any, channel: Channel) -> None:
    @_around(producer_class, "__init__")
    def _created(create: Any, producer: Any, **options: Any) -> None:
        create(producer, **options)
        producer._episoded = Producing(channel)
        with suppress(Exception):
            _announce(channel, options)

    _around(producer_class, "_serialize")(_keep_serialized)

    @_around(producer_class, "send")
    async def _send(
        send: Any, producer: Any, topic: str, value: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        _serialized.set(value)
        sending = send(producer, topic, value, *args, **kwargs)
        return await _report(producer._episoded, topic, sending, lambda: [_serialized.get()])


def _keep_serialized(serialize: Any, *args: Any, **kwargs: Any) -> Any:
    key, value = serialize(*args, **kwargs)
    _serialized.set(value)
    return key, value


def _observe_batches(producer_class: Any) -> None:
    @_around(producer_class, "create_batch")
    def _create(create: Any, producer: Any) -> Any:
        batch = create(producer)
        batch._episoded_values = []
        _around(batch, "_serialize")(_keep_serialized)

        @_around(batch, "append")
        def _append(append: Any, **fields: Any) -> Any:
            metadata = append(**fields)
            if metadata is not None:
                batch._episoded_values.append(_serialized.get())
            return metadata

        return batch

    @_around(producer_class, "send_batch")
    async def _send(send: Any, producer: Any, batch: Any, topic: str, **options: Any) -> Any:
        sending = send(producer, batch, topic, **options)
        return await _report(
            producer._episoded, topic, sending, lambda: getattr(batch, "_episoded_values", [])
        )


async def _report(producing: Producing, topic: str, sending: Any, values: Callable[[], list[Any]]) -> Any:
    """Reports the sends once the broker has answered. `sending` gives the future of that answer."""
    send = producing.begin_send(topic)
    try:
        answer = await sending
    except Exception as error:
        _report_all(producing, send, values(), error)
        raise
    sent = values()
    # `exception()` would keep asyncio from logging an error that the agent never looks at.
    answer.add_done_callback(lambda _: _report_all(producing, send, sent, answer._exception))
    return answer


def _report_all(producing: Producing, send: Send, values: list[Any], error: BaseException | None) -> None:
    for value in values:
        producing.sent(send, value, describe(error) if error else None)


def _observe_transactions(producer_class: Any) -> None:
    def after(report: Callable[[Producing], None]) -> Any:
        async def observed(call: Any, producer: Any) -> None:
            await call(producer)
            report(producer._episoded)

        return observed

    _around(producer_class, "begin_transaction")(after(Producing.begun))
    _around(producer_class, "commit_transaction")(after(Producing.committed))
    _around(producer_class, "abort_transaction")(after(Producing.aborted))
