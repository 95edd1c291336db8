"""Reads JetStream streams, each through a temporary consumer of our own.

How far a stream is recorded is kept in PostgreSQL, as for Kafka. So nothing stays behind on the server, and a
database that is restored from a backup reads again what came since.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import orjson
from faststream.nats import NatsBroker
from nats import errors
from nats.aio.msg import Msg
from nats.js import JetStreamContext, api
from nats.js.errors import NotFoundError, ServiceUnavailableError

from episoded.capture.brokers.batches import Batches
from episoded.capture.brokers.connections import cause_of, one_line
from episoded.capture.faststream.connecting import ANSWER_SECONDS, connected_nats
from episoded.capture.faststream.settings import NatsSettings
from episoded.capture.faststream.subscription import AS_RECEIVED, UNACKNOWLEDGED, Look
from episoded.capture.live.intake import Intake, SourceState
from episoded.capture.live.tasks import now, raise_if_cancelled
from episoded.schemas.errors import InputError
from episoded.store.events import Event, Kind, delivery_key, encode_headers, storable

_SOURCE = "nats"


class NatsTransport:
    outage_is_a_gap = False  # sequence numbers show exactly what was removed unread

    def __init__(self, settings: NatsSettings, intake: Intake, batches: Batches) -> None:
        self._settings, self._intake, self._batches = settings, intake, batches

    @asynccontextmanager
    async def subscribe(self, on_close: Callable[[], object]) -> AsyncIterator["_Streams"]:
        settings, saved = self._settings, await self._intake.load_state()
        async with connected_nats(settings, on_close) as broker:
            jetstream = (await broker.connect()).jetstream(timeout=ANSWER_SECONDS)
            readers = [_StreamReader(name, jetstream, self._batches) for name in settings.streams]
            with _explained(settings):
                for reader in readers:
                    await reader.start(broker, saved, from_now=settings.start_from == "now")
            acknowledging = [asyncio.create_task(reader.keep_acknowledging()) for reader in readers]
            try:
                yield _Streams(settings, readers)
            finally:
                for task in acknowledging:
                    task.cancel()

    async def check(self) -> list[tuple[bool, str]]:
        results = [(True, f"connected to NATS at {self._settings.address}")]
        async with connected_nats(self._settings) as broker:
            jetstream = (await broker.connect()).jetstream(timeout=ANSWER_SECONDS)
            for name in self._settings.streams:
                try:
                    with _explained(self._settings):
                        info = await _stream_info(jetstream, name)
                    results.append((True, f"found the stream {name}, with {info.state.messages:,} messages"))
                except (InputError, ConnectionError) as error:
                    results.append((False, str(error)))
        return results


class _Streams:
    def __init__(self, settings: NatsSettings, readers: list["_StreamReader"]) -> None:
        self._settings, self._readers = settings, readers
        self.detail = f"{settings.address}, streams: {len(readers)}"

    def bookmarks(self) -> SourceState:
        return {each.key: each.bookmark for each in self._readers}

    async def look(self) -> Look:
        with _explained(self._settings):
            ends = [(each, await each.last_sequence()) for each in self._readers]
        losses = [each.losses.pop(0) for each in self._readers if each.losses]
        for each in self._readers:
            each.losses.clear()
        return Look(lambda: all(each.sequence >= end for each, end in ends), "; ".join(losses) or None)


class _StreamReader:
    def __init__(self, stream: str, jetstream: JetStreamContext, batches: Batches) -> None:
        self._stream, self._jetstream, self._batches = stream, jetstream, batches
        self.key = f"stream {stream}"
        self.sequence = 0
        """The last that was added to a batch, or found to be gone."""
        self.losses: list[str] = []
        self._resets, self._created, self._consumer = 0, "", ""
        self._deliveries, self._is_broken = 0, False
        # A stream may have had holes long before we came. Those are no gap in what we watched.
        self._history_ends = 0
        self._committed: asyncio.Queue[Msg] = asyncio.Queue()

    @property
    def bookmark(self) -> list[Any]:
        """A later one compares greater, as a jsonb array."""
        return [self._resets, self.sequence, self._created, self._history_ends]

    async def start(self, broker: NatsBroker, saved: SourceState, from_now: bool) -> None:
        info = await _stream_info(self._jetstream, self._stream)
        self._created = str(info.created)
        first_time = [0, info.state.last_seq if from_now else 0, self._created, info.state.last_seq]
        self._resets, self.sequence, created, self._history_ends = saved.get(self.key, first_time)
        if created != self._created or self.sequence > info.state.last_seq:
            self.losses.append(f"the stream {self._stream} was created again, or cut back")
            self._resets, self.sequence, self._history_ends = self._resets + 1, 0, 0
        inbox = (await broker.connect()).new_inbox()
        subscriber = broker.subscriber(inbox, **AS_RECEIVED)
        subscriber(self._take)
        await subscriber.start()
        config = api.ConsumerConfig(
            description="episoded",
            deliver_subject=inbox,
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=self.sequence + 1,
            ack_policy=api.AckPolicy.ALL,
            max_ack_pending=UNACKNOWLEDGED,
        )
        self._consumer = (await self._jetstream.add_consumer(self._stream, config)).name

    async def last_sequence(self) -> int:
        state = (await _stream_info(self._jetstream, self._stream)).state
        # This also fails if the stream was deleted and created again.
        consumer = await self._jetstream.consumer_info(self._stream, self._consumer)
        if self._is_broken:
            raise ConnectionError(f"a delivery from the stream {self._stream} did not reach us")
        assert consumer.delivered
        if not consumer.num_pending and consumer.delivered.consumer_seq == self._deliveries:
            self._pass_over(state.last_seq)
        return state.last_seq

    async def keep_acknowledging(self) -> None:
        with suppress(errors.Error):
            while True:
                message = await self._committed.get()
                if self._committed.empty():
                    await message.ack()
                    raise_if_cancelled()

    async def _take(self, message: Msg) -> None:
        await self._batches.wait_for_room()
        numbers, stamp = message.metadata.sequence, message.metadata.timestamp
        self._is_broken |= numbers.consumer != self._deliveries + 1
        if self._is_broken:
            return
        events = []
        if numbers.stream > self.sequence:
            key = delivery_key(_SOURCE, self._stream, numbers.stream, stamp.isoformat(), body=message.data)
            headers = encode_headers((message.headers or {}).items())
            origin = orjson.dumps({"stream": self._stream, "sequence": numbers.stream}).decode()
            subject = storable(message.subject)
            events = [Event(_SOURCE, Kind.MESSAGE, key, now(), message.data, subject, headers, stamp, origin)]
            self._pass_over(numbers.stream - 1)
            self.sequence = numbers.stream
        self._batches.add(events, lambda: self._committed.put_nowait(message))
        self._deliveries += 1

    def _pass_over(self, last: int) -> None:
        """The stream no longer has the messages after ours, up to this one."""
        first = max(self.sequence, self._history_ends) + 1
        if first <= last:
            self.losses.append(
                f"the stream {self._stream} dropped messages {first} to {last} before they were read"
            )
        self.sequence = max(self.sequence, last)


async def _stream_info(jetstream: JetStreamContext, name: str) -> api.StreamInfo:
    try:
        info = await jetstream.stream_info(name)
    except NotFoundError:
        raise ConnectionError(f"NATS has no stream {name} yet; create it, or check nats.streams") from None
    if info.config.retention == api.RetentionPolicy.WORK_QUEUE:
        raise InputError(
            f"the stream {name} is a work queue, and reading it would take messages from its workers; "
            "have it republish into another stream, and record that one"
        )
    return info


@contextmanager
def _explained(settings: NatsSettings) -> Iterator[None]:
    """Turns the client library's errors into ours."""
    try:
        yield
        raise_if_cancelled()
    except ServiceUnavailableError:
        raise ConnectionError(f"JetStream is not available at {settings.address}; is it enabled?") from None
    except errors.TimeoutError:
        raise ConnectionError(
            f"NATS at {settings.address} does not answer; if that lasts, let the user publish to "
            "$JS.API.STREAM.INFO.*, $JS.API.CONSUMER.> and $JS.ACK.>, and subscribe to _INBOX.>"
        ) from None
    except errors.Error as error:
        cause = one_line(cause_of(error), settings)
        raise ConnectionError(f"lost NATS at {settings.address}: {cause}") from None
