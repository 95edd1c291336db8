"""Publishing to NATS JetStream.

This uses the client under FastStream, whose own `publish` adds two headers to every message.
"""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from episoded.capture.faststream.connecting import ANSWER_SECONDS, connected_nats
from episoded.capture.faststream.settings import NatsSettings
from episoded.consumption.resend.publishers.publisher import Outgoing, Publish, Refused

_SUBJECT = re.compile(r"[^\s.*>]+(\.[^\s.*>]+)*")


def send_headers(message: Outgoing) -> dict[str, str]:
    """The server's own headers would make it drop the copy as known or as out of sequence, or purge the stream."""
    headers = {
        name: (value or b"").decode(errors="replace")
        for name, value in message.headers
        if not name.lower().startswith("nats-")
    }
    for name, value in headers.items():
        if re.search(r"[\s:]", name) or re.search(r"[\r\n]", value):
            raise Refused(f"NATS cannot carry the header {name!r}")
    return headers


@asynccontextmanager
async def connect(settings: NatsSettings) -> AsyncIterator[Publish]:
    async with connected_nats(settings) as broker:
        # Imported late, so that a missing extra gets the advice of `connected_nats`.
        from nats import errors
        from nats.js.errors import APIError, NoStreamResponseError, NotFoundError

        jetstream = (await broker.connect()).jetstream(timeout=ANSWER_SECONDS)

        async def publish(message: Outgoing) -> None:
            subject, headers = message.destination, send_headers(message)
            if not _SUBJECT.fullmatch(subject):
                raise Refused(f"{subject} is not a subject that can be published to")
            # With no stream, plain subscribers would get the message, and nothing would confirm it.
            try:
                await jetstream.find_stream_name_by_subject(subject)
            except NotFoundError:
                raise Refused(f"no stream has the subject {subject}") from None
            except errors.Error as error:
                advice = "the login must be allowed to publish to $JS.API.STREAM.NAMES"
                raise Refused(f"cannot look up the stream of {subject} ({error}); {advice}") from None
            try:
                await jetstream.publish(subject, message.body or b"", headers=headers or None)
            except APIError as error:
                raise Refused(error.description or str(error)) from None
            except (NoStreamResponseError, errors.MaxPayloadError) as error:
                raise Refused(str(error)) from None

        yield publish
