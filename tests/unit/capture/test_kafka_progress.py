"""Where each Kafka partition is read from, and when records count as lost."""

from datetime import UTC, datetime

import pytest
import structlog
from aiokafka import TopicPartition

from episoded.capture.kafka.bookmarks import Bookmark, as_source_state, lag, read_bookmarks
from episoded.capture.kafka.cluster import PartitionInfo
from episoded.capture.kafka.progress import Progress

ORDERS = TopicPartition("orders", 0)
NOON, ONE = (datetime(2026, 3, 2, hour, tzinfo=UTC) for hour in (12, 13))
AT_TEN = Bookmark(resets=0, offset=10, through=NOON.timestamp(), topic_id="old")


class FakeIntake:
    logger = structlog.get_logger()
    rewinds = 0

    def __init__(self, saved):
        self.source_state, self.gaps = dict(as_source_state(saved)), []

    async def load_state(self):
        return self.source_state

    async def save_state(self, source_state, rewinds=None):
        self.source_state |= source_state

    async def open_gap(self, started_at, reason, source_state, rewinds):
        self.gaps.append((started_at, reason))
        await self.save_state(source_state)


class FakeCluster:
    def __init__(self, info):
        self._partitions = {ORDERS: info} if info else {}

    def wants(self, topic):
        return True

    async def snapshot(self, with_first):
        return self._partitions


def test_bookmarks_keep_their_stored_form():
    stored = {"partition orders 0": [0, 10, NOON.timestamp(), "old"]}
    assert as_source_state({ORDERS: AT_TEN}) == stored
    assert read_bookmarks(stored | {"through": "another key"}) == {ORDERS: AT_TEN}


def test_lag_is_unknown_without_a_leader_or_for_a_recreated_topic():
    assert lag({ORDERS: AT_TEN}, {ORDERS: PartitionInfo("old", 0, 15)}) == 5
    assert lag({}, {ORDERS: PartitionInfo("old", 0, 15)}) == 15
    assert lag({ORDERS: AT_TEN}, {ORDERS: PartitionInfo("old", None, None)}) is None
    assert lag({ORDERS: AT_TEN}, {ORDERS: PartitionInfo("new", 0, 15)}) is None


@pytest.mark.parametrize(("saved", "offset"), [({}, 4), ({ORDERS: AT_TEN}, 10)])
async def test_reading_starts_at_the_bookmark_or_else_at_the_oldest_record(saved, offset):
    intake = FakeIntake(saved)
    assert await Progress(intake, FakeCluster(PartitionInfo("old", 4, 20))).resume([ORDERS]) == {
        ORDERS: offset
    }
    assert intake.gaps == []


@pytest.mark.parametrize(
    ("info", "offset", "loss"),
    [
        (PartitionInfo("old", 12, 20), 12, "dropped offsets 10 to 11 before they were read"),
        (PartitionInfo("old", 0, 5), 0, "was cut back from offset 10 to 5"),
        (PartitionInfo("new", 0, 20), 0, "was deleted and created again"),
        (None, 0, "was deleted"),
    ],
)
async def test_lost_records_open_one_gap_from_the_last_recorded_time(info, offset, loss):
    intake = FakeIntake({ORDERS: AT_TEN})
    progress = Progress(intake, FakeCluster(info))
    for _ in range(2):
        assert await progress.resume([ORDERS]) == {ORDERS: offset}
    assert intake.gaps == [(NOON, f"orders[0] {loss}")]
    assert read_bookmarks(intake.source_state)[ORDERS] > AT_TEN


@pytest.mark.parametrize(
    ("later", "through"),
    [
        (PartitionInfo("old", 0, 15), ONE.timestamp()),
        (PartitionInfo("old", 0, 20), NOON.timestamp() + 60),
        (PartitionInfo("new", 0, 15), NOON.timestamp()),
    ],
    ids=["caught up", "behind", "re-created"],
)
async def test_a_partition_counts_as_recorded_only_as_far_as_the_cluster_confirms(later, through):
    intake = FakeIntake({ORDERS: AT_TEN})
    progress = Progress(intake, FakeCluster(PartitionInfo("old", 0, 15)))
    await progress.resume([ORDERS])
    progress.advance({ORDERS: (15, NOON.timestamp() + 60)})
    progress.confirm({ORDERS: later}, ONE)
    await progress.save()
    assert read_bookmarks(intake.source_state) == {ORDERS: AT_TEN._replace(offset=15, through=through)}
