"""The broker's announcements of its clients: Artemis's notifications and Classic's advisories."""

import asyncio
import ssl
from datetime import datetime
from typing import NamedTuple

import orjson

from episoded.capture.brokers.settings import StompSettings
from episoded.capture.live.tasks import at_most, race
from episoded.capture.stomp.connection import ANSWER_SECONDS, BrokerError, StompConnection, open_connection
from episoded.capture.stomp.frames import Frame
from episoded.store.events import Event, Kind, delivery_key, storable

ARTEMIS_ADDRESS = "activemq.notifications"
CLASSIC_CONNECTIONS = "/topic/ActiveMQ.Advisory.Connection"
CLASSIC_CONSUMERS = "/topic/ActiveMQ.Advisory.Consumer."
SUBSCRIPTION_PREFIX = "notifications "  # no destination has a space, so no other subscription has such an id
# With a plugin, Artemis also announces every delivery, and each of our own pings is a session. Our own
# subscription is let through, because it marks the start of a period of listening.
_ARTEMIS_SELECTOR = (
    "_AMQ_NotifType = 'CONSUMER_CREATED' OR (_AMQ_Client_ID <> '{client_id}' "
    "AND _AMQ_NotifType IN ('SESSION_CREATED', 'SESSION_CLOSED', 'CONSUMER_CLOSED'))"
)
_FIRST_ANNOUNCEMENT_SECONDS = 3


class Listener(NamedTuple):
    """One unbroken period of listening. It is saved as the `origin` of each notification."""

    since: datetime
    client_id: str

    def event(self, frame: Frame, received_at: datetime) -> Event:
        key = delivery_key("stomp", self.since.isoformat(), frame.all_headers, body=frame.body)
        origin = orjson.dumps({"listening_since": self.since, "client_id": self.client_id}).decode()
        destination = storable(frame.headers.get("destination", ""))
        return Event(
            "stomp",
            Kind.NOTIFICATION,
            key,
            received_at,
            frame.body,
            destination,
            frame.all_headers,
            None,
            origin,
        )


async def subscribe_to_notifications(connection: StompConnection, client_id: str) -> None:
    """Never durably: they would pile up in the broker while we are away."""
    if connection.is_classic:
        wanted = [{"destination": CLASSIC_CONNECTIONS}, {"destination": f"{CLASSIC_CONSUMERS}>"}]
    else:
        selector = _ARTEMIS_SELECTOR.format(client_id=client_id)
        wanted = [{"destination": ARTEMIS_ADDRESS, "subscription-type": "MULTICAST", "selector": selector}]
    for headers in wanted:
        await connection.request("SUBSCRIBE", {"id": SUBSCRIPTION_PREFIX + headers["destination"], **headers})


async def why_unavailable(settings: StompSettings, context: ssl.SSLContext | None) -> str | None:
    """What would make the broker send notifications, or None if it does. Both kinds announce the trial itself.

    The trial has a connection of its own, because a refusal ends a connection, and a Classic broker that lacks
    XStream fails while it delivers an advisory.
    """
    announced = asyncio.Event()

    async def take(_: list[Frame]) -> None:
        announced.set()

    async def listen(connection: StompConnection) -> None:
        async with at_most(ANSWER_SECONDS):
            await subscribe_to_notifications(connection, settings.client_id)
            async with at_most(_FIRST_ANNOUNCEMENT_SECONDS):
                await announced.wait()

    async with open_connection(settings, context) as connection:
        user = settings.user or "the anonymous user"
        try:
            await race(listen(connection), connection.run(take))
        except BrokerError as error:
            grant = (
                "read and admin on the topics ActiveMQ.Advisory.>"
                if connection.is_classic
                else f"consume, createNonDurableQueue and deleteNonDurableQueue on {ARTEMIS_ADDRESS}"
            )
            return f"the broker refuses its notifications ({error}); grant {user} {grant}"
    if announced.is_set():
        return None
    remedy = (
        "turn on advisorySupport, and put XStream and Jettison on its class path"
        if connection.is_classic
        else f"set its management-notification-address to {ARTEMIS_ADDRESS}"
    )
    return f"the broker sends no notifications; {remedy}"
