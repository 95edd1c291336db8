"""The STOMP source, for ActiveMQ Artemis and Classic."""

import asyncio
import ssl
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial

from episoded.capture.brokers.batches import Batches
from episoded.capture.brokers.connections import tls_context
from episoded.capture.brokers.settings import StompSettings
from episoded.capture.live.gaps import GapTracker
from episoded.capture.live.intake import Intake, State
from episoded.capture.live.lease import while_leased
from episoded.capture.live.reconnecting import Reconnector
from episoded.capture.live.tasks import at_most, race
from episoded.capture.stomp.checks import check_brokers, not_a_topic, unreachable
from episoded.capture.stomp.connection import BrokerError, StompConnection, open_connection
from episoded.capture.stomp.expiry import ExpiryWatch
from episoded.capture.stomp.notifications import why_unavailable
from episoded.capture.stomp.session import SubscriptionReader
from episoded.capture.stomp.subscriptions import Subscription, is_work_queue, wanted
from episoded.schemas.errors import InputError
from episoded.store.database import Pool

# After a crash, the gap starts at the last instant known to be recorded, so that time is saved this often.
CONFIRM_SECONDS = 5
_SUBSCRIBE_SECONDS = 60


@dataclass
class _Refusals:
    """The subscriptions that the broker has refused, by destination. Each refusal ends a connection."""

    durable: set[str] = field(default_factory=set)
    outright: dict[str, str] = field(default_factory=dict)
    pending: Subscription | None = None

    def note(self, error: BrokerError) -> bool:
        """Records the error, and returns True, if it is the answer to a SUBSCRIBE."""
        pending, self.pending = self.pending, None
        if pending and pending.durable:
            self.durable.add(pending.destination)
        elif pending:
            self.outright[pending.destination] = str(error)
        return pending is not None


class StompSource:
    name = "stomp"

    def __init__(self, settings: StompSettings, pool: Pool) -> None:
        self._group = settings
        self._hosts = settings.for_each_host()
        self._settings = self._hosts[0]  # the host that is in use, or being tried
        self._intake = Intake(self.name, pool)
        self._batches = Batches(self._intake)
        self._context: ssl.SSLContext | None = None
        self._reader: SubscriptionReader | None = None
        self._expiries = ExpiryWatch(self._intake)
        self._gaps = GapTracker(self._intake)
        self._reconnector = Reconnector(self._intake, self._gaps.open_gap)
        self._some_refused = False

    @property
    def ready(self) -> bool:
        return self._intake.state in (State.CONNECTED, State.STANDBY)

    async def run(self, stop: asyncio.Event) -> None:
        self._context = tls_context(self._settings, self.name)
        capture = while_leased(self._intake, self._capture, self._stopping)
        await race(self._stopped(stop), capture, self._batches.run(), self._intake.keep_status())

    async def caught_up(self) -> datetime | None:
        async with at_most(3):
            return await self._confirm()
        return None

    async def check(self) -> list[tuple[bool, str]]:
        return await check_brokers(self._group)

    async def _stopped(self, stop: asyncio.Event) -> None:
        await stop.wait()
        async with at_most(1.5):
            await self._confirm()  # so that the gap starts now

    async def _stopping(self) -> None:
        await self._batches.flush()
        await self._gaps.open_gap("episoded was stopped")

    async def _capture(self) -> None:
        await self._gaps.take_over()
        await self._reconnector.run([partial(self._use_host, host) for host in self._hosts])

    async def _use_host(self, host: StompSettings) -> None:
        self._settings, refusals = host, _Refusals()
        while True:
            try:
                await self._connect(refusals)
            except OSError as error:
                if not (isinstance(error, BrokerError) and refusals.note(error)):
                    raise ConnectionError(unreachable(host, error)) from None

    async def _connect(self, refusals: _Refusals) -> None:
        async with open_connection(self._settings, self._context, self._settings.client_id) as connection:
            reader = SubscriptionReader(connection, self._batches, self._expiries)
            try:
                await race(self._record(connection, reader, refusals), connection.run(reader.take))
            except asyncio.CancelledError:
                async with at_most(1):
                    await self._batches.flush()  # so that the last batch is acknowledged, and not sent again
                raise
            finally:
                self._reader = None

    async def _record(
        self, connection: StompConnection, reader: SubscriptionReader, refusals: _Refusals
    ) -> None:
        async with asyncio.timeout(_SUBSCRIBE_SECONDS):
            everything = wanted(self._settings, connection)
            subscribed = []
            queues = await self._work_queues(connection, everything)
            for subscription in everything:
                if subscription not in queues and subscription.destination not in refusals.outright:
                    durable = subscription.durable and subscription.destination not in refusals.durable
                    refusals.pending = replace(subscription, durable=durable)
                    await reader.subscribe(refusals.pending)
                    subscribed.append(refusals.pending)
            refusals.pending = None
            # Nothing is acknowledged yet, so if a worker made a queue just now, its messages go back to it.
            if became_queues := await self._work_queues(connection, subscribed):
                raise ConnectionError(f"{became_queues[0].destination} became a queue while we subscribed")
        subscribed_at = reader.finish_subscribing()
        detail = await self._describe_subscriptions(everything, subscribed, queues, refusals)
        if self._settings.notifications:
            if await why_unavailable(self._settings, self._context):
                detail += "; the broker's notifications are not available (see `episoded doctor`)"
            else:
                await reader.listen_to_notifications(self._settings.client_id)
        await self._gaps.begin()
        self._reader = reader
        self._reconnector.connected(detail, incomplete=self._some_refused)
        while True:
            reached = await self._confirm()
            self._reconnector.is_stable()
            if reached and reached >= subscribed_at:
                await asyncio.sleep(CONFIRM_SECONDS)

    async def _work_queues(
        self, connection: StompConnection, wanted: list[Subscription]
    ) -> list[Subscription]:
        """Asked anew for each connection, because any worker may turn a topic's address into a queue."""
        topics = [] if connection.is_classic else [each for each in wanted if not each.is_queue]
        found = [
            each for each in topics if await is_work_queue(self._settings, self._context, each.destination)
        ]
        for each in found:
            if each.destination in self._settings.destinations and not self._reconnector.has_worked:
                raise InputError(not_a_topic(each.destination))
        return found

    async def _describe_subscriptions(
        self,
        everything: list[Subscription],
        subscribed: list[Subscription],
        queues: list[Subscription],
        refusals: _Refusals,
    ) -> str:
        """The detail that `status` shows. Also opens a gap if the broker refused a destination."""
        recorded = {each.name for each in subscribed}
        recorded -= {each.name for each in queues if each.destination in self._settings.destinations}
        unrecorded = {each.name: each for each in everything if each.name not in recorded}
        self._some_refused = bool(unrecorded)
        detail = f"{self._settings.address}, destinations: {len(recorded)}"
        if unrecorded:
            why = refusals.outright.get(next(iter(unrecorded.values())).destination, "it is a queue")
            refused = (
                f"the broker refuses {', '.join(unrecorded)} ({why}); grant access or edit stomp.destinations"
            )
            if not subscribed:
                raise InputError(refused)
            self._intake.logger.warning("some destinations are not recorded", detail=refused)
            await self._gaps.open_gap(refused, replace_reason=True)
            detail += f"; {refused}"
        if any(each.destination in refusals.durable for each in subscribed):
            detail += "; durable subscriptions are refused, so what is sent while episoded is away is lost"
        return detail

    async def _confirm(self) -> datetime | None:
        reader = self._reader
        reached = await reader.caught_up() if reader else None
        if reader is None or reader is not self._reader or reached is None:
            return None
        # The gap lasts until the backlog is read, because the receipts for those messages may have been lost.
        gap_is_over = reader.subscribed_at and reached >= reader.subscribed_at and not self._some_refused
        await self._gaps.reached(reached, reader.backlog_until if gap_is_over else None)
        return reached
