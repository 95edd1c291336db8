"""How far each partition is recorded, and what was lost to retention or deletion.

This is kept in PostgreSQL, not in the group's offsets: it must outlive a deleted topic, and a database that
is restored from a backup must read again what came since.
"""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple

from aiokafka import TopicPartition

from episoded.capture.kafka.cluster import Cluster, Extent, Survey
from episoded.capture.live.intake import Intake, Memory
from episoded.capture.live.tasks import now

UNREAD = -1
SAVE_SECONDS = 0.1
_KEY = "partition "


class Bookmark(NamedTuple):
    """Later ones compare greater, here and as jsonb."""

    resets: int
    offset: int  # the next to read
    through: float  # all that the partition got before this time is in the log
    topic_id: str


Bookmarks = dict[TopicPartition, Bookmark]


def bookmarks(memory: Memory) -> Bookmarks:
    found = {}
    for key, value in memory.items():
        if key.startswith(_KEY):
            _, topic, number = key.split(" ")
            found[TopicPartition(topic, int(number))] = Bookmark(*value)
    return found


def _as_memory(marks: Bookmarks) -> Memory:
    return {f"{_KEY}{topic} {number}": list(mark) for (topic, number), mark in marks.items()}


def replaced(mark: Bookmark, extent: Extent) -> bool:
    return bool(mark.topic_id and extent.topic_id) and mark.topic_id != extent.topic_id


def lag(marks: Bookmarks, survey: Survey) -> int | None:
    """How many offsets the whole group has yet to record. None if some partition cannot tell."""
    total = 0
    for partition, extent in survey.items():
        mark = marks.get(partition)
        if extent.end is None or (mark and replaced(mark, extent)):
            return None
        total += max(0, extent.end - max(0, mark.offset if mark else 0))
    return total


def _loss(mark: Bookmark, extent: Extent | None) -> str | None:
    if extent is None:
        return "was deleted"
    if replaced(mark, extent):
        return "was deleted and created again"
    if extent.end is not None and mark.offset > extent.end:
        return f"was cut back from offset {mark.offset} to {extent.end}"
    if extent.first is not None and UNREAD < mark.offset < extent.first:
        return f"dropped offsets {mark.offset} to {extent.first - 1} before they were read"
    return None


class Progress:
    def __init__(self, intake: Intake, cluster: Cluster) -> None:
        self._intake, self._cluster = intake, cluster
        self.own: Bookmarks = {}
        self._unsaved: Bookmarks = {}
        self._last_stamps: dict[TopicPartition, float] = {}
        self._moved = asyncio.Event()

    def deleted(self, marks: Bookmarks, survey: Survey) -> list[TopicPartition]:
        """The bookmarks must be older than the survey, or a new topic would look deleted."""
        return [
            partition
            for partition, mark in marks.items()
            if partition not in survey
            and (mark.offset != UNREAD or mark.topic_id)
            and self._cluster.wants(partition.topic)
        ]

    async def resume(self, assigned: Collection[TopicPartition]) -> dict[TopicPartition, int]:
        """Where to read each partition from. Whatever can no longer be read becomes a gap."""
        await self.save()
        marks = bookmarks(await self._intake.recall())
        survey = await self._cluster.survey(with_first=True)
        fresh: Bookmarks = {}
        losses: dict[str, float] = {}
        for partition in [*self.deleted(marks, survey), *(each for each in assigned if each in survey)]:
            extent = survey.get(partition)
            topic_id, first, _ = extent or Extent("", None, None)
            start = UNREAD if first is None else first
            mark = marks.get(partition, Bookmark(0, UNREAD, now().timestamp(), ""))
            if loss := _loss(mark, extent):
                losses[f"{partition.topic}[{partition.partition}] {loss}"] = mark.through
                fresh[partition] = Bookmark(mark.resets + 1, start, mark.through, topic_id)
            else:
                offset = start if mark.offset == UNREAD else mark.offset
                fresh[partition] = mark._replace(offset=offset, topic_id=topic_id or mark.topic_id)
            if extent is None:
                fresh[partition] = fresh[partition]._replace(through=now().timestamp())
        if losses:
            reason = "; ".join(sorted(losses)[:3]) + (f"; and {len(losses) - 3} more" * (len(losses) > 3))
            self._intake.logger.warning("records may be lost", reason=reason)
            started_at = datetime.fromtimestamp(min(losses.values()), UTC)
            await self._intake.open_gap(started_at, reason, _as_memory(fresh))
        elif fresh:
            await self._intake.remember(_as_memory(fresh))
        self.own = {partition: mark for partition, mark in fresh.items() if partition in survey}
        return {each: max(0, fresh[each].offset) if each in fresh else 0 for each in assigned}

    def advance(self, offsets: dict[TopicPartition, tuple[int, float]]) -> None:
        """Each partition's next offset and last record's time, once the records are committed."""
        for partition, (offset, at) in offsets.items():
            if mark := self.own.get(partition):
                self.own[partition] = self._unsaved[partition] = mark._replace(offset=offset)
                self._last_stamps[partition] = at
        self._moved.set()

    def confirm(self, survey: Survey, taken_at: datetime) -> None:
        """Moves up the time at which a later gap would start, now that the topic is known to be the same."""
        for partition, mark in self.own.items():
            extent = survey.get(partition)
            if extent and extent.end is not None and not replaced(mark, extent):
                at = (
                    taken_at.timestamp() if mark.offset >= extent.end else self._last_stamps.get(partition, 0)
                )
                confirmed = mark._replace(through=max(at, mark.through))
                self.own[partition] = self._unsaved[partition] = confirmed

    async def save(self) -> None:
        saving = dict(self._unsaved)
        if saving:
            await self._intake.remember(_as_memory(saving))
        self._unsaved = {each: mark for each, mark in self._unsaved.items() if saving.get(each) != mark}

    async def keep_saved(self) -> None:
        while True:
            await self._moved.wait()
            self._moved.clear()
            await self.save()
            await asyncio.sleep(SAVE_SECONDS)
