"""Publishing over STOMP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from episoded.capture.brokers.connections import tls_context
from episoded.capture.brokers.settings import StompSettings
from episoded.capture.stomp.connection import BrokerError, StompConnection, open_connection
from episoded.consumption.resend.publishers.publisher import Outgoing, Publish, Refused

# These describe the first delivery. Sent again, some would make the broker drop the message as expired or as known.
_SET_BY_THE_BROKER = frozenset({
    "ack", "content-length", "destination", "expires", "message-id", "original-destination", "receipt", "redelivered",
    "subscription", "timestamp", "transaction", "JMSXDeliveryCount", "JMSXUserID", "scheduledJobId",
})  # fmt: skip
_BROKERS_PREFIXES = ("_AMQ_", "__AMQ_", "AMQ_SCHEDULED_")


def send_headers(message: Outgoing) -> dict[str, str]:
    """Of a repeated header, STOMP counts only the first."""
    given = {
        name: (value or b"").decode(errors="surrogateescape") for name, value in reversed(message.headers)
    }
    headers = {"destination": message.destination} | {
        name: given[name]
        for name, _ in message.headers
        if name not in _SET_BY_THE_BROKER and not name.startswith(_BROKERS_PREFIXES)
    }
    if message.is_redirected:
        headers.pop("destination-type", None)
    # A broker takes a message with no length for text, and hands it to Java clients as such.
    body = message.body or b""
    if "content-length" in given or b"\0" in body or not body.isascii():
        headers["content-length"] = str(len(body))
    return headers


@asynccontextmanager
async def connect(settings: StompSettings) -> AsyncIterator[Publish]:
    async with AsyncExitStack() as stack:
        connection = await _first_that_answers(stack, settings)
        running = asyncio.create_task(connection.run())

        async def publish(message: Outgoing) -> None:
            if running.done():
                raise Refused(f"the connection was lost before: {running.exception()}")
            sending = asyncio.create_task(
                connection.request("SEND", send_headers(message), message.body or b"")
            )
            try:
                await asyncio.wait([sending, running], return_when=asyncio.FIRST_COMPLETED)
                (sending if sending.done() else running).result()
            except BrokerError as error:
                raise Refused(str(error)) from None
            finally:
                sending.cancel()

        try:
            yield publish
        finally:
            running.cancel()
            await asyncio.gather(running, return_exceptions=True)


async def _first_that_answers(stack: AsyncExitStack, settings: StompSettings) -> StompConnection:
    context = tls_context(settings, "stomp")
    *others, last = settings.for_each_host()
    for host in others:
        with suppress(ConnectionError):
            return await stack.enter_async_context(open_connection(host, context))
    return await stack.enter_async_context(open_connection(last, context))
