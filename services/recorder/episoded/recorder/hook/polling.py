"""Follows an agent that asks for its messages, and so has no handler to wrap.

A message is in hand until the agent goes on to the next of its batch, asks that consumer again, or closes it.
"""

from __future__ import annotations

import atexit
import functools
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from .causes import Delivery, cause, current
from .channel import Channel

_busy: set[Polling] = set()


class Polling:
    """The messages that one consumer last gave the agent."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._deliveries: list[Delivery] = []
        self.in_hand: Delivery | None = None

    @property
    def has_only_one(self) -> bool:
        return len(self._deliveries) == 1

    def asking(self) -> None:
        deliveries, self._deliveries, self.in_hand = self._deliveries, [], None
        _busy.discard(self)
        for delivery in deliveries:
            delivery.finish()

    def got(self, topic: str, body: bytes | None) -> Delivery:
        delivery = Delivery(self._channel)
        self._channel.emit("polled", delivery.number, time.time(), topic, body or b"")
        self._deliveries.append(delivery)
        self.in_hand = delivery if self.has_only_one else None
        _busy.add(self)
        return delivery

    def closing(self, error: BaseException | None) -> None:
        """After an error, what the agent did not get to stays unfinished, as it does after a kill."""
        if error is not None:
            ended = self.in_hand if isinstance(error, (Exception, SystemExit)) else None
            if ended is not None:
                ended.raised(error)
            self._deliveries = [ended] if ended else []
        self.asking()


class Batch(list):  # type: ignore[type-arg]
    """Makes each message the cause while a loop over the batch is at it."""

    def __init__(self, messages: list[Any], deliveries: list[Delivery | None], polling: Polling) -> None:
        super().__init__(messages)
        # By identity, because the agent may sort or shorten the list.
        self._deliveries = {id(each): (each, delivery) for each, delivery in zip(messages, deliveries)}  # noqa: B905
        self.polling = polling

    def __iter__(self) -> Iterator[Any]:
        for message in super().__iter__():
            delivery = self.polling.in_hand = self._deliveries.get(id(message), (None, None))[1]
            cause.set(delivery)
            yield message
            if delivery is not None:
                delivery.finish()
        if not self.polling.has_only_one:
            self.polling.in_hand = None
            cause.set(None)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A copy, or what goes to another process, is a plain list."""
        return list, (self[:],)


@functools.lru_cache(None)
def follow_loops() -> None:
    """Call it once the channel is open, so that at exit this runs before the channel is drained."""
    atexit.register(_close_all)
    report = threading.excepthook

    @functools.wraps(report)
    def notice_and_report(death: Any) -> Any:
        delivery = current()
        if delivery is not None and delivery.in_handler:
            delivery.raised(death.exc_value)
            delivery.finish()
        return report(death)

    threading.excepthook = notice_and_report


def _close_all() -> None:
    for polling in list(_busy):
        polling.closing(getattr(sys, "last_value", None))
