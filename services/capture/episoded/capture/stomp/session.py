"""Turns one connection's messages into events, acknowledges them, and reports when it has caught up."""

import asyncio
from collections import defaultdict
from datetime import datetime, timedelta
from functools import partial

from episoded.capture.brokers.batches import Batches
from episoded.capture.live.tasks import at_most, from_milliseconds, now
from episoded.capture.stomp.connection import StompConnection
from episoded.capture.stomp.expiry import ExpiryWatch
from episoded.capture.stomp.frames import Frame
from episoded.capture.stomp.notifications import SUBSCRIPTION_PREFIX, Listener, subscribe_to_notifications
from episoded.capture.stomp.subscriptions import Subscription
from episoded.store.events import Event, Kind, delivery_key, storable

# If a subscription has a backlog and nothing unacknowledged, the broker sends a message well within this time.
QUIET_SECONDS = 0.4
_MOST_SEEN_KEYS = 20_000


def as_events(frames: list[Frame], received_at: datetime) -> list[Event]:
    events = []
    stamp, broker_at = None, None
    for frame in frames:
        headers, body = frame.headers, frame.body
        if headers.get("timestamp") != stamp:
            stamp = headers.get("timestamp")
            broker_at = from_milliseconds(stamp)
        # Artemis puts its consumer's number first, which changes with each connection.
        key = delivery_key("stomp", headers.get("message-id", "").rpartition(",")[2], stamp, body=body)
        destination = storable(headers.get("destination", ""))
        events.append(
            Event("stomp", Kind.MESSAGE, key, received_at, body, destination, frame.all_headers, broker_at)
        )
    return events


class SubscriptionReader:
    def __init__(self, connection: StompConnection, batches: Batches, expiries: ExpiryWatch) -> None:
        self._connection, self._batches, self._expiries = connection, batches, expiries
        self._subscriptions: dict[str, Subscription] = {}
        self._last_ids: dict[Subscription, str] = {}
        # The subscriptions to `x` for which there is also one to `/topic/x`.
        self._unprefixed: list[Subscription] = []
        self._seen_on: dict[bytes, Subscription] = {}
        self._listener: Listener | None = None
        self.subscribed_at: datetime | None = None
        # The arrival time of the last message that was sent before we subscribed.
        self.backlog_until = now()

    async def subscribe(self, subscription: Subscription) -> None:
        self._subscriptions[subscription.destination] = subscription
        await self._connection.request("SUBSCRIBE", subscription.headers(self._connection))

    async def listen_to_notifications(self, client_id: str) -> None:
        """They share the messages' connection, so its gaps and watermarks hold for them too."""
        self._listener = Listener(now(), client_id)
        await subscribe_to_notifications(self._connection, client_id)

    def finish_subscribing(self) -> datetime:
        self.subscribed_at = self.backlog_until = now()
        self._unprefixed = [
            each
            for each in self._subscriptions.values()
            if not each.is_queue and f"/topic/{each.destination}" in self._subscriptions
        ]
        self._acknowledge()
        return self.subscribed_at

    async def take(self, frames: list[Frame]) -> None:
        received_at = now()
        by_subscription: dict[str, list[Frame]] = defaultdict(list)
        for frame in frames:
            by_subscription[frame.headers.get("subscription", "")].append(frame)
        for name, own in by_subscription.items():
            if self._listener and name.startswith(SUBSCRIPTION_PREFIX):
                self._batches.add([self._listener.event(frame, received_at) for frame in own], lambda: None)
                continue
            events = as_events(own, received_at)
            if not (subscription := self._subscriptions.get(name)):
                # These were sent before we unsubscribed. The log ignores those that it already has.
                self._batches.add(events, lambda: None)
                continue
            self._expiries.note_lifetimes(own, received_at)
            subscription.received += len(events)
            last_id = own[-1].headers.get("message-id", "")
            self._batches.add(events, partial(self._committed, subscription, events, last_id))
            if self.subscribed_at and (events[0].broker_at or received_at) < self.subscribed_at:
                self.backlog_until = received_at
            if self._unprefixed:
                self._drop_redundant_subscriptions(subscription, events)
        await self._batches.wait_for_room()

    def _committed(self, subscription: Subscription, events: list[Event], last_id: str) -> None:
        subscription.committed(events)
        if gap := self._expiries.gap_after(events, now()):
            self._batches.add([gap], lambda: None)
        if not self._last_ids:
            asyncio.get_running_loop().call_soon(self._acknowledge)
        self._last_ids[subscription] = last_id

    def _acknowledge(self) -> None:
        """Sends one ACK for each subscription and batch, because an ACK covers all earlier messages."""
        if self.subscribed_at is None:
            return  # until then, a subscription may still turn out to be to a work queue
        last_ids, self._last_ids = self._last_ids, {}
        for subscription, message_id in last_ids.items():
            if subscription.destination in self._subscriptions:
                self._connection.send(
                    "ACK", {"subscription": subscription.destination, "message-id": message_id}
                )

    def _drop_redundant_subscriptions(self, subscription: Subscription, events: list[Event]) -> None:
        """If one message arrives on both `x` and `/topic/x`, this broker treats them as one, so `x` is not needed."""
        if len(self._seen_on) > _MOST_SEEN_KEYS:
            self._seen_on.clear()
        others = {self._seen_on.setdefault(event.key, subscription) for event in events} - {subscription}
        if any(other.name == subscription.name for other in others):
            for unprefixed in self._unprefixed:
                del self._subscriptions[unprefixed.destination]
                self._connection.send(
                    "UNSUBSCRIBE", {"id": unprefixed.destination, **unprefixed.durable_name(self._connection)}
                )
            self._unprefixed, self._seen_on = [], {}

    async def caught_up(self) -> datetime | None:
        """An idle subscription is recorded up to now. A busy one is recorded up to its messages' timestamps."""
        asked_at = now()
        idle = {
            each: each.received for each in self._subscriptions.values() if each.received == each.acknowledged
        }
        self._acknowledge()
        await self._connection.ping()
        await asyncio.sleep(QUIET_SECONDS)
        await self._connection.ping()
        async with at_most(QUIET_SECONDS):
            await self._batches.flush()
        reached = asked_at
        for subscription in self._subscriptions.values():
            if idle.get(subscription) == subscription.received:
                subscription.clock_ahead = timedelta()
            elif subscription.through is None:
                return None
            else:
                reached = min(reached, subscription.through)
        return reached
