"""What a gap may have hidden. Pure."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.capture.databases.rows import MONITOR


class Gap(NamedTuple):
    """A row of `gaps`."""

    source: str
    started_at: datetime
    ended_at: datetime | None
    reason: str
    healed: bool = False
    live: bool | None = True
    abandoned: bool = False
    position: int = 0

    def merged(self, later: "Gap") -> "Gap":
        """Two events about one gap, such as its opening and its end. The result does not depend on their order."""
        closed = [gap.ended_at for gap in (self, later) if gap.ended_at]
        ended_at = max(closed, default=None)
        return self._replace(
            ended_at=self.ended_at if self.abandoned else ended_at,
            reason=min(gap.reason for gap in (self, later) if gap.ended_at == ended_at),
            healed=self.healed or later.healed,
            live=self.live if self.live == later.live else None,
            position=later.position,
        )


def hiding(
    gaps: Iterable[Gap], start: datetime, end: datetime, *, live: bool, records_too: bool
) -> Iterator[Gap]:
    """The gaps in which something that crossed the bus from `start` to `end` may have gone unseen.

    A healed gap hides no message. It still hides agents' records, which matters only with `records_too`.
    """
    for gap in gaps:
        overlaps = gap.started_at <= end and (gap.ended_at is None or gap.ended_at >= start)
        on_the_bus = gap.source != MONITOR and gap.live in (None, live)
        if overlaps and on_the_bus and (records_too or not gap.healed):
            yield gap


def may_hide_the_end(gaps: Iterable[Gap], last_received_at: datetime, limit: timedelta, live: bool) -> bool:
    """Whether an episode's last messages may have gone unseen, in the silence that changed its status."""
    return any(hiding(gaps, last_received_at, last_received_at + limit, live=live, records_too=False))
