"""What to subscribe to, in the dialects of Artemis and Classic, and how far each subscription has got."""

import asyncio
import ssl
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from episoded.capture.brokers.settings import StompSettings
from episoded.capture.live.tasks import race
from episoded.capture.stomp.connection import ANSWER_SECONDS, BrokerError, StompConnection, open_connection
from episoded.store.events import Event
from episoded.store.log import BATCH_BYTES, BATCH_EVENTS

MATCH_NOTHING = {"selector": "1 = 0"}  # a subscription with this header receives no message


@dataclass(eq=False)
class Subscription:
    destination: str
    name: str  # the same for both spellings of a topic
    is_queue: bool = False
    durable: bool = False
    received: int = 0
    acknowledged: int = 0
    through: datetime | None = None
    clock_ahead: timedelta = field(default_factory=timedelta)

    def headers(self, connection: StompConnection) -> dict[str, str]:
        headers = {"id": self.destination, "destination": self.destination, "ack": "client"}
        if connection.is_classic:
            headers["activemq.prefetchSize"] = str(2 * BATCH_EVENTS)
        else:
            headers["consumer-window-size"] = str(BATCH_BYTES)
            headers["subscription-type"] = "ANYCAST" if self.is_queue else "MULTICAST"
        return headers | self.durable_name(connection)

    def durable_name(self, connection: StompConnection) -> dict[str, str]:
        header = "activemq.subscriptionName" if connection.is_classic else "durable-subscription-name"
        return {header: self.destination} if self.durable else {}

    def committed(self, events: list[Event]) -> None:
        """Advances `through`. Messages arrive in the broker's order, so no earlier one is still to come."""
        self.acknowledged += len(events)
        if stamps := [event.broker_at for event in events if event.broker_at]:
            # The earliest, because a sender may have set a stamp itself.
            self.clock_ahead = max(self.clock_ahead, min(stamps) - events[0].received_at)
            self.through = min(stamps) - self.clock_ahead


def wanted(settings: StompSettings, connection: StompConnection) -> list[Subscription]:
    """The subscriptions that the settings ask for.

    On Classic, a topic needs its prefix, or it would be a queue. On Artemis, `x` and `/topic/x` are one
    address or two, depending on the acceptor, and senders use either, so both are subscribed to.
    """
    names = dict.fromkeys(destination.removeprefix("/topic/") for destination in settings.destinations)
    topics = [
        Subscription(prefix + name, name, durable=settings.durable)
        for prefix in (["/topic/"] if connection.is_classic else ["/topic/", ""])
        for name in names
    ]
    queues = [
        Subscription(
            f"/queue/{name.removeprefix('/queue/')}" if connection.is_classic else name, name, is_queue=True
        )
        for name in dict.fromkeys(settings.dedicated_queues)
    ]
    return topics + queues


async def is_work_queue(settings: StompSettings, context: ssl.SSLContext | None, destination: str) -> bool:
    """Whether Artemis would serve this destination from a queue that workers read.

    It does so for any address with anycast routing, whatever the subscriber asks for. The test is a durable
    subscription with no client id, which Artemis refuses only on a real topic.
    """
    headers = {
        "id": "probe",
        "destination": destination,
        "ack": "client",
        "subscription-type": "MULTICAST",
        "durable-subscription-name": "probe",
        **MATCH_NOTHING,
    }
    async with open_connection(settings, context) as connection:
        try:
            await ask(connection, "SUBSCRIBE", headers)
        except BrokerError:
            return False
    return True


async def ask(connection: StompConnection, command: str, headers: dict[str, str]) -> None:
    """One request, on a connection that nothing else is reading."""
    async with asyncio.timeout(ANSWER_SECONDS):
        await race(connection.request(command, headers), connection.run())
