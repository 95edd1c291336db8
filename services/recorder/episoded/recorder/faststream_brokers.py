"""What differs among FastStream's brokers. None of their libraries is imported: an agent has only its own."""

from abc import ABC, abstractmethod
from typing import Any


class Dialect(ABC):
    @abstractmethod
    def body(self, message: Any) -> bytes | None:
        """Of a message as the client library delivers it."""

    @abstractmethod
    def subscriptions(self, subscriber: Any) -> list[str]: ...

    def destination(self, command: Any) -> str:
        """As capture names it."""
        return str(command.destination)

    async def encode(self, command: Any, producer: Any) -> list[bytes]:
        """A middleware sees objects and not bytes, so they are encoded once more to be hashed."""
        messages = command.batch_bodies or [None]
        return [(await producer.codec.encode(each, producer.serializer))[0] for each in messages]


class _Kafka(Dialect):
    def body(self, message: Any) -> Any:
        return message.value

    def subscriptions(self, subscriber: Any) -> list[str]:
        return [subscriber.pattern.template] if subscriber.pattern else _topics(subscriber)


class _Confluent(Dialect):
    def body(self, message: Any) -> Any:
        return message.value()

    def subscriptions(self, subscriber: Any) -> list[str]:
        return _topics(subscriber)


class _Rabbit(Dialect):
    def body(self, message: Any) -> Any:
        return message.body

    def subscriptions(self, subscriber: Any) -> list[str]:
        return [subscriber.routing()]

    def destination(self, command: Any) -> str:
        return str(command.destination or command.exchange.name)

    async def encode(self, command: Any, producer: Any) -> list[bytes]:
        from aio_pika import Message

        if isinstance(command.body, Message):
            return [command.body.body]
        return await super().encode(command, producer)


class _Nats(Dialect):
    def body(self, message: Any) -> Any:
        # An entry of a key-value store has a `value`, and news of an object store has no body at all.
        return getattr(message, "data", None) or getattr(message, "value", None)

    def subscriptions(self, subscriber: Any) -> list[str]:
        subject = subscriber.subject.broker_address
        return [subject] if subject else list(subscriber.filter_subjects)


_DIALECTS = {"kafka": _Kafka(), "confluent": _Confluent(), "rabbit": _Rabbit(), "nats": _Nats()}


def dialect_of(broker: object) -> Dialect:
    for kind in type(broker).__mro__:
        match kind.__module__.split("."):
            case ["faststream", name, *_] if name in _DIALECTS:
                return _DIALECTS[name]
    raise TypeError(
        f"a {type(broker).__name__} cannot be recorded; use FastStream's Kafka, Confluent, RabbitMQ or NATS broker"
    )


def _topics(subscriber: Any) -> list[str]:
    return [topic.name for topic in subscriber.topics] + [each.topic for each in subscriber.partitions]
