"""How far a partition is recorded, and what comparing that with the cluster shows. Pure."""

from typing import NamedTuple

from aiokafka import TopicPartition

from episoded.capture.kafka.cluster import ClusterSnapshot, PartitionInfo
from episoded.capture.live.intake import SourceState

UNREAD = -1

_KEY = "partition "


class Bookmark(NamedTuple):
    """How far one partition is recorded. A later bookmark compares greater, in Python and as a jsonb array."""

    resets: int  # how often records were lost, after which the offset may be smaller
    offset: int  # the next to read
    through: float  # the log has every record that the partition received before this time
    topic_id: str


Bookmarks = dict[TopicPartition, Bookmark]


def read_bookmarks(source_state: SourceState) -> Bookmarks:
    found = {}
    for key, value in source_state.items():
        if key.startswith(_KEY):
            _, topic, number = key.split(" ")
            found[TopicPartition(topic, int(number))] = Bookmark(*value)
    return found


def as_source_state(saved: Bookmarks) -> SourceState:
    return {f"{_KEY}{topic} {number}": list(bookmark) for (topic, number), bookmark in saved.items()}


def replaced(bookmark: Bookmark, info: PartitionInfo) -> bool:
    """Whether the topic was deleted and created again."""
    return bool(bookmark.topic_id and info.topic_id) and bookmark.topic_id != info.topic_id


def lag(saved: Bookmarks, snapshot: ClusterSnapshot) -> int | None:
    """How many offsets the whole group has yet to record. None if that is unknown for some partition."""
    total = 0
    for partition, info in snapshot.items():
        bookmark = saved.get(partition)
        if info.end is None or (bookmark and replaced(bookmark, info)):
            return None
        total += max(0, info.end - max(0, bookmark.offset if bookmark else 0))
    return total


def describe_loss(bookmark: Bookmark, info: PartitionInfo | None) -> str | None:
    if info is None:
        return "was deleted"
    if replaced(bookmark, info):
        return "was deleted and created again"
    if info.end is not None and bookmark.offset > info.end:
        return f"was cut back from offset {bookmark.offset} to {info.end}"
    if info.first is not None and UNREAD < bookmark.offset < info.first:
        return f"dropped offsets {bookmark.offset} to {info.first - 1} before they were read"
    return None
