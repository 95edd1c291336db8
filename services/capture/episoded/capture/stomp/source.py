"""The STOMP source, for ActiveMQ Artemis and Classic."""

import asyncio
import ssl
from dataclasses import dataclass, field, replace
from datetime import datetime

from episoded.capture.brokers.batches import Batches
from episoded.capture.brokers.connections import tls_context
from episoded.capture.brokers.settings import StompSettings
from episoded.capture.live.intake import Intake, State
from episoded.capture.live.lease import Lease
from episoded.capture.live.tasks import Backoff, at_most, race
from episoded.capture.stomp.checks import check_broker, not_a_topic, unreachable
from episoded.capture.stomp.connection import BrokerError, StompConnection, open_connection
from episoded.capture.stomp.gaps import GapTracker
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
        self._settings = settings
        self._intake = Intake(self.name, pool)
        self._batches = Batches(self._intake)
        self._context: ssl.SSLContext | None = None
        self._reader: SubscriptionReader | None = None
        self._work_queues: dict[str, bool] = {}
        self._has_worked = False
        self._backoff = Backoff()
        self._gaps = GapTracker(self._intake)
        self._some_refused = False

    @property
    def ready(self) -> bool:
        return self._intake.state in (State.CONNECTED, State.STANDBY)

    async def run(self, stop: asyncio.Event) -> None:
        self._context = tls_context(self._settings, self.name)
        await race(
            self._stopped(stop), self._capture_while_leased(), self._batches.run(), self._intake.keep_status()
        )

    async def caught_up(self) -> datetime | None:
        async with at_most(3):
            return await self._confirm()
        return None

    async def check(self) -> list[tuple[bool, str]]:
        return await check_broker(self._settings)

    async def _stopped(self, stop: asyncio.Event) -> None:
        await stop.wait()
        async with at_most(1.5):
            await self._confirm()  # so that the gap starts now

    async def _capture_while_leased(self) -> None:
        lease = Lease(self._intake)
        try:
            while True:
                while not (held := await lease.acquire()):
                    if held is False:
                        self._intake.report(State.STANDBY, "another process is recording")
                    await asyncio.sleep(1)
                self._intake.state = None
                try:
                    await race(self._capture(), lease.keep())
                except asyncio.CancelledError:
                    async with at_most(2):
                        await self._batches.flush()
                        await self._gaps.open_gap("episoded was stopped")
                    raise
        finally:
            lease.release()

    async def _capture(self) -> None:
        await self._gaps.take_over()
        refusals = _Refusals()
        while True:
            try:
                await self._connect(refusals)
            except (OSError, InputError) as error:
                if isinstance(error, BrokerError) and refusals.note(error):
                    continue
                # Only settings that have never worked stop the daemon. Otherwise the other sources must keep running.
                if isinstance(error, InputError) and not self._has_worked:
                    raise
                reason = unreachable(self._settings, error) if isinstance(error, OSError) else str(error)
                self._intake.report(State.DOWN, reason)
                await self._gaps.open_gap(reason)
            refusals = _Refusals()
            await self._backoff.pause()

    async def _connect(self, refusals: _Refusals) -> None:
        async with open_connection(self._settings, self._context, self._settings.client_id) as connection:
            reader = SubscriptionReader(connection, self._batches)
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
            for subscription in await self._without_work_queues(connection, everything):
                if subscription.destination not in refusals.outright:
                    durable = subscription.durable and subscription.destination not in refusals.durable
                    refusals.pending = replace(subscription, durable=durable)
                    await reader.subscribe(refusals.pending)
                    subscribed.append(refusals.pending)
        refusals.pending = None
        subscribed_at = reader.finish_subscribing()
        detail = await self._describe_subscriptions(everything, subscribed, refusals)
        if self._settings.notifications:
            if await why_unavailable(self._settings, self._context):
                detail += "; the broker's notifications are not available (see `episoded doctor`)"
            else:
                await reader.listen_to_notifications(self._settings.client_id)
        await self._gaps.begin()
        self._reader, self._has_worked = reader, True
        self._intake.report(State.CONNECTED, detail)
        while True:
            reached = await self._confirm()
            self._backoff.reset()
            if reached and reached >= subscribed_at:
                await asyncio.sleep(CONFIRM_SECONDS)

    async def _without_work_queues(
        self, connection: StompConnection, everything: list[Subscription]
    ) -> list[Subscription]:
        for each in everything:
            if not (connection.is_classic or each.is_queue or each.destination in self._work_queues):
                found = await is_work_queue(self._settings, self._context, each.destination)
                if found and each.destination in self._settings.destinations:
                    raise InputError(not_a_topic(each.destination))
                self._work_queues[each.destination] = found
        return [each for each in everything if each.is_queue or not self._work_queues.get(each.destination)]

    async def _describe_subscriptions(
        self, everything: list[Subscription], subscribed: list[Subscription], refusals: _Refusals
    ) -> str:
        """The detail that `status` shows. Also opens a gap if the broker refused a destination."""
        recorded = {each.name for each in subscribed}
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
