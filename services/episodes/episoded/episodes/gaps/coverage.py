"""What a gap may have hidden. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.capture.databases.rows import MONITOR

PROJECTOR = "projector"
"""The source of the gap that stands for an event which was set aside."""


class Gap(NamedTuple):
    """A row of `gaps`, or the period of a row of `set_aside`."""

    source: str
    started_at: datetime
    ended_at: datetime | None
    reason: str
    healed: bool = False
    live: bool | None = True
    abandoned: bool = False
    position: int = 0
    episode_id: str | None = None
    """If set, it hides only what concerns this episode."""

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
        on_the_bus = gap.source != MONITOR and gap.live in (None, live) and gap.episode_id is None
        if _overlaps(gap, start, end) and on_the_bus and (records_too or not gap.healed):
            yield gap


def set_aside_during(
    gaps: Iterable[Gap], start: datetime, end: datetime, episode_id: str | None
) -> str | None:
    """Names an event that was set aside and may concern the episode. No other evidence makes up for one."""
    for gap in gaps:
        if gap.source == PROJECTOR and gap.episode_id in (None, episode_id) and _overlaps(gap, start, end):
            return f"event {gap.position} could not be projected, and was set aside"
    return None


def may_hide_the_end(
    gaps: Sequence[Gap],
    last_received_at: datetime,
    limit: timedelta,
    live: bool,
    episode_id: str | None = None,
) -> bool:
    """Whether an episode's last messages may have gone unseen, in the silence that changed its status."""
    silence = last_received_at, last_received_at + limit
    return any(hiding(gaps, *silence, live=live, records_too=False)) or bool(
        set_aside_during(gaps, *silence, episode_id)
    )


def _overlaps(gap: Gap, start: datetime, end: datetime) -> bool:
    return gap.started_at <= end and (gap.ended_at is None or gap.ended_at >= start)
