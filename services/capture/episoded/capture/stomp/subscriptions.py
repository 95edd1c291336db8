"""What to subscribe to, in the dialects of Artemis and Classic, and how far each subscription has got."""

import asyncio
import ssl
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from episoded.capture.brokers.settings import StompSettings
from episoded.capture.live.tasks import race
from episoded.capture.stomp.connection import ANSWER_SECONDS, BrokerError, Link, open_link
from episoded.store.events import Event
from episoded.store.log import BATCH_BYTES, BATCH_EVENTS

NOTHING = {"selector": "1 = 0"}  # a subscription with this takes no message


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

    def headers(self, link: Link) -> dict[str, str]:
        headers = {"id": self.destination, "destination": self.destination, "ack": "client"}
        if link.is_classic:
            headers["activemq.prefetchSize"] = str(2 * BATCH_EVENTS)
        else:
            headers["consumer-window-size"] = str(BATCH_BYTES)
            headers["subscription-type"] = "ANYCAST" if self.is_queue else "MULTICAST"
        return headers | self.durable_name(link)

    def durable_name(self, link: Link) -> dict[str, str]:
        header = "activemq.subscriptionName" if link.is_classic else "durable-subscription-name"
        return {header: self.destination} if self.durable else {}

    def committed(self, events: list[Event]) -> None:
        """Messages come in the broker's order, so none that it got before these is still to come."""
        self.acknowledged += len(events)
        if stamps := [event.broker_at for event in events if event.broker_at]:
            # The earliest, because a sender may have set a stamp itself.
            self.clock_ahead = max(self.clock_ahead, min(stamps) - events[0].received_at)
            self.through = min(stamps) - self.clock_ahead


def wanted(settings: StompSettings, link: Link) -> list[Subscription]:
    """On Classic, a name with no prefix would be a queue. On Artemis, `x` and `/topic/x` are one address or
    two, depending on its acceptor, and senders use either."""
    names = dict.fromkeys(destination.removeprefix("/topic/") for destination in settings.destinations)
    topics = [
        Subscription(prefix + name, name, durable=settings.durable)
        for prefix in (["/topic/"] if link.is_classic else ["/topic/", ""])
        for name in names
    ]
    queues = [
        Subscription(
            f"/queue/{name.removeprefix('/queue/')}" if link.is_classic else name, name, is_queue=True
        )
        for name in dict.fromkeys(settings.dedicated_queues)
    ]
    return topics + queues


async def is_work_queue(settings: StompSettings, context: ssl.SSLContext | None, destination: str) -> bool:
    """Artemis attaches a subscriber to an address's queue if it has anycast routing, whatever was asked for.

    It refuses a durable subscription with no client id only on a true topic.
    """
    headers = {
        "id": "probe",
        "destination": destination,
        "ack": "client",
        "subscription-type": "MULTICAST",
        "durable-subscription-name": "probe",
        **NOTHING,
    }
    async with open_link(settings, context) as link:
        try:
            await ask(link, "SUBSCRIBE", headers)
        except BrokerError:
            return False
    return True


async def ask(link: Link, command: str, headers: dict[str, str]) -> None:
    """One request, on a link that nothing else is reading."""
    async with asyncio.timeout(ANSWER_SECONDS):
        await race(link.request(command, headers), link.run())
