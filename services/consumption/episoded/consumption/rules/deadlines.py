"""Deadlines that stretch while a consumer works through a backlog."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple


class Progress(NamedTuple):
    """The consumer was done with a message at this time."""

    message_received_at: datetime
    at: datetime


def deadlines(
    received: Iterable[datetime], progress: Iterable[Progress], within: timedelta
) -> Iterator[datetime]:
    """The deadline of each message, given in the order received.

    It is the first instant that is `within` past both the message and the consumer's last progress on earlier
    messages. Progress after that instant does not move it.
    """
    waiting = sorted(progress, reverse=True)
    # The periods, merged and in order, in which progress on the messages so far keeps a deadline open.
    starts: list[datetime] = []
    ends: list[datetime] = []
    for received_at in received:
        while waiting and waiting[-1].message_received_at <= received_at:
            start = waiting.pop().at
            end = start + within
            first, last = bisect_left(ends, start), bisect_right(starts, end)
            if first < last:
                start, end = min(start, starts[first]), max(end, ends[last - 1])
            starts[first:last], ends[first:last] = [start], [end]
        deadline = received_at + within
        index = bisect_right(starts, deadline)
        yield max(deadline, ends[index - 1]) if index else deadline
