"""Turns one connection's messages into events, acknowledges them, and tells when it has caught up."""

import asyncio
from collections import defaultdict
from datetime import datetime, timedelta
from functools import partial

from episoded.capture.brokers.batches import Batches
from episoded.capture.live.tasks import at_most, from_milliseconds, now
from episoded.capture.stomp.connection import Link
from episoded.capture.stomp.frames import Frame
from episoded.capture.stomp.subscriptions import Subscription
from episoded.store.events import Event, Kind, delivery_key, storable

# A broker that holds messages for a subscription with an empty window sends one well within this.
QUIET_SECONDS = 0.4
_REMEMBERED_KEYS = 20_000


def as_events(frames: list[Frame], received_at: datetime) -> list[Event]:
    events = []
    stamp, broker_at = None, None
    for _, headers, body, all_headers in frames:
        if headers.get("timestamp") != stamp:
            stamp = headers.get("timestamp")
            broker_at = from_milliseconds(stamp)
        # Artemis puts its consumer's number first, which changes with each connection.
        key = delivery_key("stomp", headers.get("message-id", "").rpartition(",")[2], stamp, body=body)
        destination = storable(headers.get("destination", ""))
        events.append(
            Event("stomp", Kind.MESSAGE, key, received_at, body, destination, all_headers, broker_at)
        )
    return events


class Reader:
    def __init__(self, link: Link, batches: Batches) -> None:
        self._link, self._batches = link, batches
        self._subscriptions: dict[str, Subscription] = {}
        self._last_ids: dict[Subscription, str] = {}
        self._twins: list[Subscription] = []
        self._seen_on: dict[bytes, Subscription] = {}
        self.subscribed_at: datetime | None = None
        # When the last message came that was sent before we subscribed.
        self.backlog_until = now()

    async def subscribe(self, subscription: Subscription) -> None:
        self._subscriptions[subscription.destination] = subscription
        await self._link.request("SUBSCRIBE", subscription.headers(self._link))

    def finish_subscribing(self) -> datetime:
        self.subscribed_at = self.backlog_until = now()
        self._twins = [
            each
            for each in self._subscriptions.values()
            if not each.is_queue and f"/topic/{each.destination}" in self._subscriptions
        ]
        return self.subscribed_at

    async def take(self, frames: list[Frame]) -> None:
        received_at = now()
        by_subscription: dict[str, list[Frame]] = defaultdict(list)
        for frame in frames:
            by_subscription[frame.headers.get("subscription", "")].append(frame)
        for name, own in by_subscription.items():
            events = as_events(own, received_at)
            if not (subscription := self._subscriptions.get(name)):
                # Such as a twin's, sent before it was dropped: the log ignores what it has already.
                self._batches.add(events, lambda: None)
                continue
            subscription.received += len(events)
            last_id = own[-1].headers.get("message-id", "")
            self._batches.add(events, partial(self._committed, subscription, events, last_id))
            if self.subscribed_at and (events[0].broker_at or received_at) < self.subscribed_at:
                self.backlog_until = received_at
            if self._twins:
                self._look_for_copies(subscription, events)
        await self._batches.room()

    def _committed(self, subscription: Subscription, events: list[Event], last_id: str) -> None:
        subscription.committed(events)
        if not self._last_ids:
            asyncio.get_running_loop().call_soon(self._acknowledge)
        self._last_ids[subscription] = last_id

    def _acknowledge(self) -> None:
        """Once a batch: an acknowledgement covers all before it."""
        last_ids, self._last_ids = self._last_ids, {}
        for subscription, message_id in last_ids.items():
            if subscription.destination in self._subscriptions:
                self._link.send("ACK", {"subscription": subscription.destination, "message-id": message_id})

    def _look_for_copies(self, subscription: Subscription, events: list[Event]) -> None:
        """One message under both spellings shows that this broker strips prefixes, so one of each will do."""
        if len(self._seen_on) > _REMEMBERED_KEYS:
            self._seen_on.clear()
        others = {self._seen_on.setdefault(event.key, subscription) for event in events} - {subscription}
        if any(other.name == subscription.name for other in others):
            for twin in self._twins:
                del self._subscriptions[twin.destination]
                self._link.send("UNSUBSCRIBE", {"id": twin.destination, **twin.durable_name(self._link)})
            self._twins, self._seen_on = [], {}

    async def caught_up(self) -> datetime | None:
        """A quiet subscription has no backlog. A busy one has got as far as its messages' stamps."""
        asked_at = now()
        idle = {
            each: each.received for each in self._subscriptions.values() if each.received == each.acknowledged
        }
        self._acknowledge()
        await self._link.ping()
        await asyncio.sleep(QUIET_SECONDS)
        await self._link.ping()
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
