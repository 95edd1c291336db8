"""Publishing to RabbitMQ, through FastStream."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from episoded.capture.faststream.connecting import connected_rabbitmq
from episoded.capture.faststream.settings import RabbitMQSettings
from episoded.consumption.resend.publishers.publisher import Outgoing, Publish, Refused

# These describe the first delivery. Sent again, some would make the broker or a consumer drop the message.
_SET_BY_THE_BROKER = (
    "x-death",
    "x-first-death-",
    "x-last-death-",
    "x-delivery-count",
    "x-deduplication-header",
    "timestamp_in_ms",
)
_PERSISTENT = 2


def address(message: Outgoing) -> tuple[str, str]:
    """The exchange and the routing key."""
    origin, destination = message.origin, message.destination
    if not message.is_redirected and "exchange" in origin:
        return origin["exchange"], origin["routing_key"]
    if destination.startswith("/exchange/"):
        exchange, _, key = destination.removeprefix("/exchange/").partition("/")
        return exchange, key
    if destination.startswith("/queue/"):
        return "", destination.removeprefix("/queue/")
    return origin.get("exchange", ""), destination


def properties(message: Outgoing, login: str) -> dict[str, Any]:
    """Capture keeps properties and headers together, as text. The origin says what each of them was."""
    origin = message.origin
    headers = {
        name: _as_sent(value, is_json=name in origin.get("json_headers", ()))
        for name, value in message.headers
        if not name.startswith(_SET_BY_THE_BROKER)
    }
    named = {name.replace("-", "_"): headers.pop(name, None) for name in origin.get("properties", ())}
    if named.get("user_id") != login:  # the broker refuses any other
        named.pop("user_id", None)
    if message.is_redirected:
        headers.pop("CC", None)  # further routing keys
    return named | {
        "headers": headers,
        "delivery_mode": origin.get("delivery_mode", _PERSISTENT),
        "priority": origin.get("priority"),
        "timestamp": datetime.now(UTC),
    }


def _as_sent(value: bytes | None, is_json: bool) -> Any:
    if value is None:
        return None
    with suppress(ValueError):
        return json.loads(value) if is_json else value.decode()
    return bytearray(value)


@asynccontextmanager
async def connect(settings: RabbitMQSettings) -> AsyncIterator[Publish]:
    async with connected_rabbitmq(settings) as broker:
        # Imported late, so that a missing extra gets the advice of `connected_rabbitmq`.
        from aio_pika import Message
        from aiormq import exceptions

        async def publish(message: Outgoing) -> None:
            exchange, key = address(message)
            copy = Message(message.body or b"", **properties(message, settings.user or "guest"))
            try:
                await broker.publish(copy, exchange=exchange or None, routing_key=key, mandatory=True)
            except exceptions.PublishError:
                raise Refused(
                    f"no queue takes the routing key {key!r} of the exchange {exchange!r}"
                ) from None
            except exceptions.DeliveryError:
                # This is no refusal, because the other queues of that exchange have taken it.
                raise ConnectionError("a queue rejected it, as a full one does") from None
            except (
                exceptions.ChannelAccessRefused,
                exceptions.ChannelNotFoundEntity,
                exceptions.ChannelPreconditionFailed,
            ) as error:
                raise Refused(str(error)) from None

        yield publish
