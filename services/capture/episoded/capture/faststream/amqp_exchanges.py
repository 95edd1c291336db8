"""Finds out whether binding a queue to an exchange would take messages from others, or bring none.

AMQP describes an exchange only by refusing to declare it again in another way. Each refusal names one difference.
"""

import re
from typing import Any

from aiormq import exceptions
from aiormq.abc import AbstractConnection

from episoded.capture.faststream.settings import ALL_KEYS, TRACE, RabbitMQSettings

_DIFFERENCE = re.compile(r"inequivalent arg '([\w-]+)'.* but current is (?:the value )?'(.*?)'", re.DOTALL)
_COPYING_TYPES = ("direct", "topic", "fanout", "headers", "x-delayed-message", "x-recent-history")
_USE_TRACING = f"turn tracing on with `rabbitmqctl trace_on`, and record the exchange {TRACE} instead"


async def why_unfit(connection: AbstractConnection, settings: RabbitMQSettings, exchange: str) -> str | None:
    """None if it is fit, or if the login may not ask. Raises ChannelNotFoundEntity if it does not exist."""
    found = await _describe(connection, exchange)
    kind, takes_all = found.get("type", "topic"), settings.routing_keys == ALL_KEYS
    if kind not in _COPYING_TYPES:
        return f"the {kind} exchange {exchange} would give us other queues' messages; {_USE_TRACING}"
    if kind == "direct" and takes_all:
        return f"{exchange} is a direct exchange, where # matches nothing; list rabbitmq.routing_keys"
    if "alternate-exchange" in found and takes_all:
        return (
            f"taking all from {exchange} would leave nothing for its alternate exchange "
            f"{found['alternate-exchange']}; list rabbitmq.routing_keys, or {_USE_TRACING}"
        )
    return None


async def _describe(connection: AbstractConnection, exchange: str) -> dict[str, str]:
    channel = await connection.channel()
    await channel.exchange_declare(exchange, passive=True)
    found = {"type": "direct" if exchange == "amq.direct" else "topic"}
    while not exchange.startswith("amq."):  # the broker's own cannot be declared
        flags: dict[str, Any] = {
            name: found.get(name, default) == "true"
            for name, default in (("durable", "true"), ("auto_delete", "false"), ("internal", "false"))
        }
        try:
            await channel.exchange_declare(exchange, exchange_type=found["type"], **flags)
            break
        except exceptions.ChannelAccessRefused:
            return {}
        except exceptions.ChannelPreconditionFailed as error:
            difference = _DIFFERENCE.search(str(error))
            if not difference or found.get(difference[1]) == difference[2]:
                return found
            found[difference[1]] = difference[2]
            if difference[1] not in ("type", *flags):
                return found
            channel = await connection.channel()
    await channel.close()
    return found
