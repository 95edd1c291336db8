"""Loads, advances and saves the bookmarks of the partitions, and opens a gap where records were lost.

They are kept in PostgreSQL, not in the group's offsets: they must outlive a deleted topic, and a database that
is restored from a backup must read again what came since.
"""

import asyncio
import re
from collections.abc import Collection
from datetime import UTC, datetime

from aiokafka import TopicPartition

from episoded.capture.kafka.bookmarks import (
    UNREAD,
    Bookmark,
    Bookmarks,
    as_source_state,
    describe_loss,
    read_bookmarks,
    replaced,
)
from episoded.capture.kafka.cluster import Cluster, ClusterSnapshot
from episoded.capture.live.intake import Intake
from episoded.capture.live.tasks import now

SAVE_SECONDS = 0.1
_STARTED = "started "


class Progress:
    def __init__(self, intake: Intake, cluster: Cluster) -> None:
        self._intake, self._cluster = intake, cluster
        self.own: Bookmarks = {}
        self._unsaved: Bookmarks = {}
        self._last_stamps: dict[TopicPartition, float] = {}
        self._moved = asyncio.Event()
        self._rewinds = intake.rewinds

    @property
    def is_stale(self) -> bool:
        """The database has lost commits since `resume`, so the bookmarks in memory are ahead of the log."""
        return self._rewinds != self._intake.rewinds

    def deleted(self, saved: Bookmarks, snapshot: ClusterSnapshot) -> list[TopicPartition]:
        """The partitions that no longer exist.

        The bookmarks must be older than the snapshot, or a new topic would look deleted.
        """
        return [
            partition
            for partition, bookmark in saved.items()
            if partition not in snapshot
            and (bookmark.offset != UNREAD or bookmark.topic_id)
            and self._cluster.wants(partition.topic)
        ]

    async def pass_over_history(self, subscription: str) -> None:
        """Puts a bookmark at the end of each partition of the topics that no earlier subscription matched.

        A topic that was wanted before has only new records, even if it was created while episoded was down.
        """
        source_state = await self._intake.load_state()
        earlier = [key.removeprefix(_STARTED) for key in source_state if key.startswith(_STARTED)]
        if subscription in earlier:
            return
        saved, fresh, at = read_bookmarks(source_state), {}, now().timestamp()
        recorded = {partition.topic for partition in saved}
        for partition, info in (await self._cluster.snapshot()).items():
            if partition.topic in recorded or any(re.match(each, partition.topic) for each in earlier):
                continue
            if info.end is None:
                raise ConnectionError(f"{partition.topic}[{partition.partition}] has no leader")
            fresh[partition] = Bookmark(0, info.end, at, info.topic_id)
        await self._intake.save_state({**as_source_state(fresh), _STARTED + subscription: True})

    async def resume(self, assigned: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """Where to read each partition from. Whatever can no longer be read becomes a gap."""
        await self.save()
        rewinds = self._intake.rewinds
        saved = read_bookmarks(await self._intake.load_state())
        snapshot = await self._cluster.snapshot(with_first=True)
        fresh: Bookmarks = {}
        losses: dict[str, float] = {}
        for partition in [*self.deleted(saved, snapshot), *(each for each in assigned if each in snapshot)]:
            info = snapshot.get(partition)
            topic_id, first = (info.topic_id, info.first) if info else ("", None)
            start = UNREAD if first is None else first
            bookmark = saved.get(partition, Bookmark(0, UNREAD, now().timestamp(), ""))
            if loss := describe_loss(bookmark, info):
                losses[f"{partition.topic}[{partition.partition}] {loss}"] = bookmark.through
                fresh[partition] = Bookmark(bookmark.resets + 1, start, bookmark.through, topic_id)
            else:
                offset = start if bookmark.offset == UNREAD else bookmark.offset
                fresh[partition] = bookmark._replace(offset=offset, topic_id=topic_id or bookmark.topic_id)
            if info is None:
                fresh[partition] = fresh[partition]._replace(through=now().timestamp())
        if losses:
            reason = "; ".join(sorted(losses)[:3]) + (f"; and {len(losses) - 3} more" * (len(losses) > 3))
            self._intake.logger.warning("records may be lost", reason=reason)
            started_at = datetime.fromtimestamp(min(losses.values()), UTC)
            await self._intake.open_gap(started_at, reason, as_source_state(fresh), rewinds)
        elif fresh:
            await self._intake.save_state(as_source_state(fresh), rewinds=rewinds)
        if rewinds != self._rewinds:
            self._rewinds, self._unsaved, self._last_stamps = rewinds, {}, {}
        self.own = {partition: bookmark for partition, bookmark in fresh.items() if partition in snapshot}
        return {each: max(0, fresh[each].offset) if each in fresh else 0 for each in assigned}

    def advance(self, offsets: dict[TopicPartition, tuple[int, float]]) -> None:
        """Called after a commit, with each partition's next offset and the time of its last record."""
        for partition, (offset, at) in offsets.items():
            if bookmark := self.own.get(partition):
                self.own[partition] = self._unsaved[partition] = bookmark._replace(offset=offset)
                self._last_stamps[partition] = at
        self._moved.set()

    def confirm(self, snapshot: ClusterSnapshot, taken_at: datetime) -> None:
        """Advances `through`, where a later gap would start, for each topic that the snapshot shows to be the same."""
        for partition, bookmark in self.own.items():
            info = snapshot.get(partition)
            if info and info.end is not None and not replaced(bookmark, info):
                at = (
                    taken_at.timestamp()
                    if bookmark.offset >= info.end
                    else self._last_stamps.get(partition, 0)
                )
                confirmed = bookmark._replace(through=max(at, bookmark.through))
                self.own[partition] = self._unsaved[partition] = confirmed

    async def save(self) -> None:
        saving = dict(self._unsaved)
        if saving:
            await self._intake.save_state(as_source_state(saving), rewinds=self._rewinds)
        self._unsaved = {
            each: bookmark for each, bookmark in self._unsaved.items() if saving.get(each) != bookmark
        }

    async def keep_saved(self) -> None:
        while True:
            await self._moved.wait()
            self._moved.clear()
            await self.save()
            await asyncio.sleep(SAVE_SECONDS)
