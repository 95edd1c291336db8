"""One Kafka consumer session, from joining the group to leaving it. It turns records into events.

It uses aiokafka's consumer directly, because FastStream's loop sleeps after an empty poll and hides the
errors that report lost records.
"""

import asyncio
import time
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

import orjson
from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, ConsumerRecord, TopicPartition
from aiokafka.errors import KafkaError, NoOffsetForPartitionError, OffsetOutOfRangeError

from episoded.capture.brokers.batches import Batches
from episoded.capture.brokers.settings import KafkaSettings
from episoded.capture.kafka.bookmarks import replaced
from episoded.capture.kafka.cluster import OWN_NAME, ClusterSnapshot
from episoded.capture.kafka.header_names import accept_any_header_name
from episoded.capture.kafka.progress import Progress
from episoded.capture.live.tasks import at_most, from_milliseconds, now, race
from episoded.store.events import Event, Kind, delivery_key, encode_headers, encode_value
from episoded.store.log import BATCH_BYTES, BATCH_EVENTS

POLL_MILLISECONDS = 500
STALLED_SECONDS = 90
_SMALL_FETCH, _PAUSE_SECONDS = 100, 0.02
# A timestamp of type 1 is the broker's own. Any other is whatever the producer chose.
_CLOCKS = {1: ',"log_append_time":true'}
_closing: set[asyncio.Task[None]] = set()


def as_events(records: list[ConsumerRecord], received_at: datetime) -> list[Event]:
    events = []
    stamp, broker_at = None, None
    for record in records:
        if record.timestamp != stamp:
            stamp, broker_at = record.timestamp, from_milliseconds(record.timestamp)
        topic, partition, offset, body = record.topic, record.partition, record.offset, record.value
        key = delivery_key("kafka", topic, partition, offset, stamp, body=body)
        headers = encode_headers(record.headers) if record.headers else "{}"
        record_key = "null" if record.key is None else orjson.dumps(encode_value(record.key)).decode()
        clock = _CLOCKS.get(record.timestamp_type, "")
        origin = f'{{"partition":{partition},"offset":{offset},"key":{record_key}{clock}}}'
        events.append(Event("kafka", Kind.MESSAGE, key, received_at, body, topic, headers, broker_at, origin))
    return events


class PartitionReader(ConsumerRebalanceListener):  # type: ignore[misc]
    def __init__(
        self, settings: KafkaSettings, client_options: dict[str, Any], progress: Progress, batches: Batches
    ) -> None:
        self._settings, self._progress, self._batches = settings, progress, batches
        self.positioned = asyncio.Event()
        self._must_seek = True
        self._rebalancing = self._behind = False
        self._positions: dict[TopicPartition, int] = {}
        self._moved_at = time.monotonic()
        self._published: dict[TopicPartition, int] = {}
        session_ms = int(settings.session_seconds * 1000)
        self._consumer = AIOKafkaConsumer(
            bootstrap_servers=settings.bootstrap_servers,
            group_id=settings.group,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            session_timeout_ms=session_ms,
            heartbeat_interval_ms=session_ms // 3,
            request_timeout_ms=session_ms + 20_000,
            consumer_timeout_ms=2000,
            fetch_max_wait_ms=1000,
            fetch_max_bytes=BATCH_BYTES,
            max_partition_fetch_bytes=BATCH_BYTES // 4,
            **client_options,
        )

    def on_partitions_revoked(self, _revoked: object) -> None:
        self._rebalancing = True

    def on_partitions_assigned(self, _assigned: object) -> None:
        self._rebalancing, self._must_seek = False, True

    async def run(self) -> None:
        try:
            self._subscribe()
            await self._consumer.start()
            # By default, records left unread for 0.1 s start a fetch of only the idle partitions, and
            # the busy ones must wait until it times out. The constructor does not pass this setting on.
            self._consumer._fetcher._prefetch_backoff = 5
            await race(self._read(), self._keep_published())
        finally:
            await self._leave()

    def review(self, snapshot: ClusterSnapshot, topics_deleted: bool) -> None:
        """Reacts to new, deleted and re-created topics, which the consumer would notice late or never."""
        consumer, own = self._consumer, self._progress.own
        known = {
            (topic, number)
            for topic in consumer.subscription()
            for number in consumer.partitions_for_topic(topic) or ()
        }
        if known != snapshot.keys():
            self._subscribe()  # which refreshes its metadata
        mine = {each: snapshot[each] for each in self._positions if each in snapshot}
        if topics_deleted or any(each not in own or replaced(own[each], mine[each]) for each in mine):
            self._must_seek = True
        self._behind = any((info.end or 0) > self._positions[each] for each, info in mine.items())

    def _subscribe(self) -> None:
        # Always by pattern, because asking for a topic by name creates it.
        self._consumer.subscribe(pattern=self._settings.subscription, listener=self)

    async def _read(self) -> None:
        while True:
            await self._batches.wait_for_room()
            if self._must_seek or self._progress.is_stale:
                await self._seek()
            try:
                fetched = await self._consumer.getmany(timeout_ms=POLL_MILLISECONDS, max_records=BATCH_EVENTS)
            except (OffsetOutOfRangeError, NoOffsetForPartitionError):
                self._must_seek = True
                await asyncio.sleep(0.05)
                continue
            except UnicodeDecodeError:
                accept_any_header_name()
                self._must_seek = True
                continue
            if self._must_seek or self._rebalancing:
                self._must_seek = True  # what was fetched is dropped, so it must be fetched again
            else:
                await self._add_to_batch(fetched)
            # With a backlog, `getmany` never waits, so yield here to let the current batch start to commit.
            # With none, each fetch would bring a record or two, and cost more than they do.
            is_light = sum(map(len, fetched.values())) < _SMALL_FETCH
            await asyncio.sleep(_PAUSE_SECONDS if is_light else 0)

    async def _seek(self) -> None:
        self._must_seek = False
        await self._batches.flush()
        self._positions = await self._progress.resume(self._consumer.assignment())
        for partition in self._consumer.assignment() & self._positions.keys():
            self._consumer.seek(partition, self._positions[partition])
        self._moved_at, self._published = time.monotonic(), {}
        self.positioned.set()

    async def _add_to_batch(self, fetched: dict[TopicPartition, list[ConsumerRecord]]) -> None:
        received_at = now()
        events: list[Event] = []
        moved = {}
        for partition in self._consumer.assignment() & self._positions.keys():
            # The position can be past the last record, because of transaction markers and aborted records.
            position = await self._consumer.position(partition)
            if position != self._positions[partition]:
                self._positions[partition] = position
                taken = as_events(fetched.get(partition, []), received_at)
                last_at = taken[-1].broker_at if taken else None
                moved[partition] = position, min(last_at, received_at).timestamp() if last_at else 0
                events += taken
        if moved:
            self._batches.add(events, partial(self._progress.advance, moved))
        if moved or not self._behind:
            self._moved_at = time.monotonic()
        elif time.monotonic() - self._moved_at > STALLED_SECONDS:
            raise ConnectionError(f"Kafka has sent nothing for {STALLED_SECONDS} s, though it holds more")

    async def _keep_published(self) -> None:
        while True:
            await asyncio.sleep(1)
            await self._publish_offsets()

    async def _publish_offsets(self) -> None:
        """Commits the group's offsets. They serve only Kafka's own tools, which compute lag from them."""
        if self._rebalancing:
            # A commit would wait for the join and then be refused as stale. aiokafka would join again, in a loop.
            return
        assigned = self._consumer.assignment()
        own = self._progress.own
        offsets = {
            each: bookmark.offset
            for each, bookmark in own.items()
            if each in assigned and bookmark.offset >= 0
        }
        if offsets and offsets != self._published:
            with suppress(KafkaError):
                await self._consumer.commit({each: (offset, OWN_NAME) for each, offset in offsets.items()})
                self._published = offsets

    async def _leave(self) -> None:
        try:
            async with at_most(2):
                await self._batches.flush()
                await self._progress.save()
                await self._publish_offsets()
        finally:
            # Closing goes on in the background. It is slow while the broker is down, and cancelling it would
            # leave a heartbeat running that keeps our partitions.
            closing = asyncio.create_task(self._close())
            _closing.add(closing)
            closing.add_done_callback(_closing.discard)
            await asyncio.wait([closing], timeout=1)

    async def _close(self) -> None:
        try:
            with suppress(Exception):
                await self._consumer.stop()
        finally:
            await self._consumer._client.close()  # `stop` skips this if a fetch was waiting to retry
