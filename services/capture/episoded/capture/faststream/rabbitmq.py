"""Reads copies of RabbitMQ's messages from a queue of our own, which is bound to the exchanges."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress

from aio_pika.abc import AbstractIncomingMessage
from aiormq import exceptions
from aiormq.abc import AbstractChannel, AbstractConnection
from faststream.rabbit import Channel, RabbitBroker, RabbitQueue

from episoded.capture.brokers.batches import Batches
from episoded.capture.brokers.connections import cause_of, one_line
from episoded.capture.faststream.amqp_decoding import accept_any_message
from episoded.capture.faststream.amqp_events import SOURCE, DeliveryKeys, as_event
from episoded.capture.faststream.amqp_exchanges import why_unfit
from episoded.capture.faststream.connecting import ANSWER_SECONDS, connected_rabbitmq
from episoded.capture.faststream.settings import TRACE, RabbitMQSettings
from episoded.capture.faststream.subscription import AS_RECEIVED, UNACKNOWLEDGED, Look
from episoded.capture.live.intake import Intake, SourceState
from episoded.capture.live.tasks import now
from episoded.schemas.errors import InputError
from episoded.store import log

# An exchange that is deleted and declared again has lost our bindings, and nothing tells us.
_REBIND_SECONDS = 4
# By then the broker has stored an acknowledgement, and even its crash will not bring the message again.
_SETTLED_SECONDS = 300
# The position in the log after which a message may be delivered again.
_UNSETTLED = "unsettled after"
_BINDING = "binding "
_RECENT_KEYS = """
select key from episoded_log.events where position > $1 and source = $2 and kind = 'message'
order by position desc limit $3
"""


class RabbitMQTransport:
    outage_is_a_gap = True  # a broker that restarts drops the messages that are not persistent

    def __init__(self, settings: RabbitMQSettings, intake: Intake, batches: Batches) -> None:
        self._settings, self._intake, self._batches = settings, intake, batches
        accept_any_message()

    @asynccontextmanager
    async def subscribe(self, on_close: Callable[[], object]) -> AsyncIterator["_QueueReader"]:
        settings, intake = self._settings, self._intake
        async with connected_rabbitmq(settings, on_close) as broker:
            saved = await intake.load_state()
            since = saved[_UNSETTLED] if _UNSETTLED in saved else await intake.persist(log.head)
            bindings = {_BINDING + json.dumps([settings.queue, *each]): True for each in settings.bindings}
            await intake.save_state({_UNSETTLED: since, **bindings})
            recent = await intake.persist(
                lambda db: db.fetch(_RECENT_KEYS, since, SOURCE, 2 * UNACKNOWLEDGED)
            )
            keys = DeliveryKeys(row["key"] for row in recent)
            reader = _QueueReader(settings, intake, self._batches, keys, since)
            unwanted = [key for key in saved if key.startswith(_BINDING) and key not in bindings]
            with _explained(settings):
                async with asyncio.timeout(3 * ANSWER_SECONDS):
                    await reader.start(broker, [json.loads(key.removeprefix(_BINDING)) for key in unwanted])
            await intake.save_state({}, remove=unwanted)
            acknowledging = asyncio.create_task(reader.keep_acknowledging())
            try:
                yield reader
            finally:
                await asyncio.wait([acknowledging], timeout=0.01)  # for the last acknowledgement to leave
                acknowledging.cancel()

    async def check(self) -> list[tuple[bool, str]]:
        settings = self._settings
        results = [(True, f"connected to RabbitMQ at {settings.address}")]
        async with connected_rabbitmq(settings) as broker:
            for exchange in settings.exchanges:
                try:
                    with _explained(settings):
                        results.append(await _check_exchange(settings, broker, exchange))
                except (InputError, ConnectionError) as error:
                    results.append((False, str(error)))
        return results


class _QueueReader:
    def __init__(
        self, settings: RabbitMQSettings, intake: Intake, batches: Batches, keys: DeliveryKeys, since: int
    ) -> None:
        self._settings, self._intake, self._batches, self._keys = settings, intake, batches, keys
        self._unsettled_after = self._head = since
        self._head_read_at = time.monotonic()
        self.detail = f"{settings.address}, exchanges: {len(settings.exchanges)}"
        self._delivered = self._looks = self._last_empty_look = 0
        self._committed_tag, self._committed = 0, asyncio.Event()
        self._bound_at = 0.0
        self._channel: AbstractChannel

    async def start(self, broker: RabbitBroker, unwanted: list[list[str]]) -> None:
        """`unwanted` has the queue, exchange and key of each binding that earlier settings made."""
        for exchange in self._settings.exchanges:
            if problem := await why_unfit(await _connection(broker), self._settings, exchange):
                raise InputError(problem)
        # A robust queue would be declared again unseen, after a deletion that lost messages.
        arguments = {"x-queue-type": "classic"}
        queue = RabbitQueue(self._settings.queue, durable=True, robust=False, arguments=arguments)  # type: ignore[call-overload]
        channel = Channel(prefetch_count=UNACKNOWLEDGED)
        self._channel = await (
            await broker.config.channel_manager.get_channel(channel)
        ).get_underlay_channel()
        subscriber = broker.subscriber(queue, channel=channel, **AS_RECEIVED)
        subscriber(self._take)
        await subscriber.start()
        await self._bind()
        for name, exchange, key in unwanted:
            if name == self._settings.queue:
                await self._channel.queue_unbind(name, exchange, key)

    def bookmarks(self) -> SourceState:
        return {_UNSETTLED: self._unsettled_after}

    async def look(self) -> Look:
        if time.monotonic() - self._head_read_at > _SETTLED_SECONDS:
            self._unsettled_after, self._head = self._head, await self._intake.persist(log.head)
            self._head_read_at = time.monotonic()
        with _explained(self._settings):
            async with asyncio.timeout(ANSWER_SECONDS):
                if time.monotonic() - self._bound_at > _REBIND_SECONDS:
                    await self._bind()
                held = await self._channel.queue_declare(self._settings.queue, passive=True)
                # What had just left the queue may come after that answer, but comes before the next.
                await self._channel.queue_declare(self._settings.queue, passive=True)
        if not held.consumer_count:
            raise ConnectionError(f"RabbitMQ has ended our subscription to the queue {self._settings.queue}")
        await asyncio.sleep(0)  # each delivery is handled by a task of its own
        self._looks += 1
        look, last = self._looks, self._delivered + (held.message_count or 0)
        # A frozen process of ours still holds the messages that it was sent.
        alone = held.consumer_count == 1
        if alone and not held.message_count:
            self._last_empty_look = look
        return Look(lambda: self._last_empty_look >= look or (alone and self._delivered >= last))

    async def keep_acknowledging(self) -> None:
        with suppress(exceptions.AMQPError, OSError, exceptions.ChannelInvalidStateError):
            while True:
                await self._committed.wait()
                self._committed.clear()
                await self._channel.basic_ack(self._committed_tag, multiple=True)

    async def _take(self, message: AbstractIncomingMessage) -> None:
        def committed() -> None:
            self._committed_tag = message.delivery_tag or 0
            self._committed.set()

        if message.delivery_tag != self._delivered + 1:
            # An acknowledgement covers all earlier deliveries, so none may follow one that did not reach us.
            await self._channel.close()
            return
        self._batches.add([as_event(message, self._keys, now())], committed)
        self._delivered += 1

    async def _bind(self) -> None:
        self._bound_at = time.monotonic()
        for exchange, key in self._settings.bindings:
            await self._channel.queue_bind(self._settings.queue, exchange, key)


async def _connection(broker: RabbitBroker) -> AbstractConnection:
    transport = (await broker.connect()).transport
    if not transport:
        raise ConnectionError("the connection was closed")
    return transport.connection


async def _check_exchange(
    settings: RabbitMQSettings, broker: RabbitBroker, exchange: str
) -> tuple[bool, str]:
    connection = await _connection(broker)
    if problem := await why_unfit(connection, settings, exchange):
        return False, problem
    # A key that no message has shows the permission, and changes no routing.
    channel, queue = await connection.channel(), f"{settings.queue}-check-{time.monotonic_ns()}"
    await channel.queue_declare(queue, exclusive=True)
    await channel.queue_bind(queue, exchange, queue, arguments={queue: True})
    await channel.queue_delete(queue)
    advice = "; `rabbitmqctl trace_on` must be run after each start of a node" * (exchange == TRACE)
    return True, f"may bind to the exchange {exchange}{advice}"


@contextmanager
def _explained(settings: RabbitMQSettings) -> Iterator[None]:
    """Turns the client library's errors into ours."""
    try:
        yield
    except exceptions.ChannelAccessRefused as error:
        advice = f"grant read on the exchanges, and configure, write and read on {settings.queue}.*"
        raise InputError(f"RabbitMQ says {one_line(str(error), settings)}; {advice}") from None
    except exceptions.ChannelPreconditionFailed as error:
        raise InputError(f"RabbitMQ says {one_line(str(error), settings)}; change rabbitmq.queue") from None
    except exceptions.ChannelNotFoundEntity as error:
        raise ConnectionError(f"RabbitMQ says {one_line(str(error), settings)}") from None
    except (exceptions.AMQPError, exceptions.ChannelInvalidStateError, OSError) as error:
        cause = one_line(cause_of(error), settings)
        raise ConnectionError(f"lost RabbitMQ at {settings.address}: {cause}") from None
