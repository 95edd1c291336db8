"""The header in which a producer names a message's type. Pure."""

import re

import orjson

# type, msg_type, messageType, X-Event-Type, JMSType, and Spring's __TypeId__.
_NAMES_A_TYPE = re.compile(r"(?i)(x-)?((msg|message|event|jms)[-_.]?)?type|_*type_?id_*").fullmatch


def type_header(headers: str | None) -> str | None:
    """From the JSON object of an event's headers."""
    if not headers or "type" not in headers.lower():
        return None
    return min(
        (str(value) for name, value in orjson.loads(headers).items() if _NAMES_A_TYPE(name)), default=None
    )
