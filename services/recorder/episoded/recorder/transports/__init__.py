"""How records leave an agent."""

import os
import ssl
from collections.abc import Callable, Sequence
from urllib.parse import unquote, urlsplit

Transport = Callable[[Sequence[bytes]], object]
"""Takes a batch of records, each one JSON object, and returns once they are stored. It may be async.

If it raises, the batch is retried. Its `close` method, if it has one, is called at the end.
"""

RECORDS = "episoded.records"
_FORMS = "stomp://HOST:PORT, stomp+ssl://HOST:PORT, kafka://HOST:PORT or the daemon's http(s):// address"


class Refused(Exception):
    """The receiver will never accept this batch, so it must not be retried."""


def transport_for(url: str) -> Transport:
    """The transport that a URL names. Nothing connects until there is a record to send."""
    from episoded.recorder.transports.http import HttpTransport
    from episoded.recorder.transports.kafka import KafkaTransport
    from episoded.recorder.transports.stomp import StompTransport

    parts = urlsplit(url)
    path = unquote(parts.path).strip("/")
    if parts.hostname and parts.scheme in ("http", "https"):
        return HttpTransport(url, token=os.environ.get("EPISODED_TOKEN"))
    if parts.hostname and parts.scheme == "kafka":
        return KafkaTransport(parts.netloc, topic=path or RECORDS)
    if parts.hostname and parts.scheme in ("stomp", "stomp+ssl"):
        return StompTransport(
            parts.hostname,
            parts.port or 61613,
            login=parts.username and unquote(parts.username),
            passcode=parts.password and unquote(parts.password),
            tls=ssl.create_default_context() if parts.scheme == "stomp+ssl" else None,
            destination=f"/{path}" if path else f"/topic/{RECORDS}",
        )
    # The URL is not quoted, since it may hold a password.
    raise ValueError(f"the address for records must be {_FORMS}")
