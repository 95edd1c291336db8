"""Finds out whether the consumer group has recorded all that the cluster held at some time."""

import asyncio
import time
from datetime import datetime
from typing import NamedTuple

from episoded.capture.kafka.bookmarks import lag, read_bookmarks
from episoded.capture.kafka.cluster import Cluster, ClusterSnapshot
from episoded.capture.kafka.progress import Progress
from episoded.capture.kafka.session import PartitionReader
from episoded.capture.live.intake import STATUS_SECONDS, Intake, open_gaps
from episoded.capture.live.tasks import now

_CATCH_UP_SECONDS = 0.7


class _Goal(NamedTuple):
    """What the cluster held at an instant."""

    at: datetime
    snapshot: ClusterSnapshot


class CatchUpCheck:
    """Compares what the cluster holds with what the whole group has recorded."""

    def __init__(self, intake: Intake, cluster: Cluster, progress: Progress, reader: PartitionReader) -> None:
        self._intake, self._cluster, self._progress, self.reader = intake, cluster, progress, reader
        self.has_gaps = False
        self._unmet: _Goal | None = None
        self._saved_at = time.monotonic()
        self._lock = asyncio.Lock()

    async def refresh(self) -> _Goal:
        source_state = await self._intake.load_state()
        goal = _Goal(now(), await self._cluster.snapshot())
        saved = read_bookmarks(source_state)
        self.has_gaps = bool(open_gaps(source_state))
        self._intake.lag = lag(saved, goal.snapshot)
        self._progress.confirm(goal.snapshot, goal.at)
        if self.reader.positioned.is_set():
            self.reader.review(goal.snapshot, bool(self._progress.deleted(saved, goal.snapshot)))
        if time.monotonic() - self._saved_at > STATUS_SECONDS:
            self._saved_at = time.monotonic()
            await self._progress.save()
        return goal

    async def caught_up(self) -> datetime | None:
        async with self._lock:
            goal = await self.refresh()
            give_up = time.monotonic() + _CATCH_UP_SECONDS
            while not (met := await self._has_met(goal)) and time.monotonic() < give_up:
                await asyncio.sleep(0.05)
            if met:
                self._unmet = None
                return goal.at
            # Under constant load the group is always a little behind, so also test the goal of an earlier call.
            earlier, self._unmet = self._unmet, goal
            if earlier and await self._has_met(earlier):
                return earlier.at
            if earlier and _same_partitions(earlier.snapshot, goal.snapshot):
                self._unmet = earlier
            return None

    async def _has_met(self, goal: _Goal) -> bool:
        source_state = await self._intake.load_state()
        saved = read_bookmarks(source_state)
        if lag(saved, goal.snapshot) != 0 or self._progress.deleted(saved, goal.snapshot):
            return False
        self._progress.confirm(goal.snapshot, goal.at)
        await self._progress.save()
        # A gap ends only when every partition has caught up: a message whose receipt was lost may be in any of them.
        for gap in open_gaps(source_state):
            if gap.noticed_at <= goal.at:
                await self._intake.close_gap(gap, now())
        return True


def _same_partitions(earlier: ClusterSnapshot, later: ClusterSnapshot) -> bool:
    """Whether the end offsets of the earlier snapshot can still be reached."""
    return earlier.keys() == later.keys() and all(
        info.end is not None and info.topic_id == later[each].topic_id for each, info in earlier.items()
    )
