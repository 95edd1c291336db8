"""The source itself: what is the same for RabbitMQ and NATS."""

import asyncio
import time
from datetime import datetime

from episoded.capture.brokers.batches import Batches
from episoded.capture.faststream.connecting import require_extra
from episoded.capture.faststream.settings import FastStreamSettings, RabbitMQSettings
from episoded.capture.faststream.subscription import Look, Subscription, Transport
from episoded.capture.live.gaps import GapTracker
from episoded.capture.live.intake import Intake, State
from episoded.capture.live.lease import while_leased
from episoded.capture.live.reconnecting import Reconnector
from episoded.capture.live.tasks import at_most, now, race
from episoded.schemas.errors import InputError
from episoded.store.database import Pool

# After a crash, a gap starts at the last instant known to be recorded, so that time is saved this often.
CONFIRM_SECONDS = 5
_BEHIND_SECONDS = 0.05
_CATCH_UP_SECONDS = 0.7


class FastStreamSource:
    def __init__(self, settings: FastStreamSettings, pool: Pool) -> None:
        require_extra(settings)
        self.name, self._settings = settings.source, settings
        self._intake = Intake(self.name, pool)
        self._batches = Batches(self._intake)
        self._transport = _transport(settings, self._intake, self._batches)
        self._gaps = GapTracker(self._intake)
        self._reconnector = Reconnector(self._intake, self._outage)
        self._through: datetime | None = None
        self._wanted, self._progressed = asyncio.Event(), asyncio.Condition()

    @property
    def ready(self) -> bool:
        return self._intake.state in (State.CONNECTED, State.STANDBY)

    async def run(self, stop: asyncio.Event) -> None:
        capture = while_leased(self._intake, self._capture, self._stopping)
        await race(self._stopped(stop), capture, self._batches.run(), self._intake.keep_status())

    async def caught_up(self) -> datetime | None:
        if self._intake.state != State.CONNECTED:
            return None
        asked_at = now()
        self._wanted.set()
        async with at_most(_CATCH_UP_SECONDS), self._progressed:
            await self._progressed.wait_for(lambda: self._through and self._through >= asked_at)
        return self._through

    async def check(self) -> list[tuple[bool, str]]:
        try:
            return await self._transport.check()
        except (InputError, ConnectionError) as error:
            return [(False, str(error))]

    async def _stopped(self, stop: asyncio.Event) -> None:
        await stop.wait()
        await self.caught_up()  # so that a gap starts now, and little is read again

    async def _stopping(self) -> None:
        await self._outage("episoded was stopped")

    async def _outage(self, reason: str) -> None:
        if self._transport.outage_is_a_gap:
            await self._gaps.open_gap(reason)

    async def _capture(self) -> None:
        if self._transport.outage_is_a_gap:
            await self._gaps.take_over()
        await self._reconnector.run([self._connect])

    async def _connect(self) -> None:
        closed = asyncio.Event()
        await self._batches.flush()
        async with self._transport.subscribe(closed.set) as subscription:
            try:
                await race(self._keep_up(subscription), closed.wait())
            finally:
                async with at_most(1):
                    await self._batches.flush()  # so that the last batch is acknowledged
        raise ConnectionError(f"{self._settings.product} at {self._settings.address} closed the connection")

    async def _keep_up(self, subscription: Subscription) -> None:
        await self._gaps.begin()
        self._reconnector.connected(subscription.detail)
        while True:
            self._wanted.clear()
            goal_at, goal = now(), await self._look(subscription)
            save_at = time.monotonic() + CONFIRM_SECONDS
            while not goal.has_arrived():
                await asyncio.sleep(_BEHIND_SECONDS)
                await self._look(subscription, save=(is_due := time.monotonic() > save_at))
                save_at += CONFIRM_SECONDS * is_due
            await self._look(subscription, save=True)
            await self._gaps.reached(goal_at, now())
            async with self._progressed:
                self._through = goal_at
                self._progressed.notify_all()
            self._reconnector.is_stable()
            async with at_most(CONFIRM_SECONDS):
                await self._wanted.wait()

    async def _look(self, subscription: Subscription, save: bool = False) -> Look:
        """Bookmarks are taken first and saved last, so that they never pass a loss for which there is no gap."""
        bookmarks = subscription.bookmarks()
        look = await subscription.look()
        if look.loss:
            self._intake.logger.warning("messages may be lost", reason=look.loss)
            await self._gaps.open_gap(look.loss)
        if save:
            await self._batches.flush()
            await self._intake.save_state(bookmarks)
        return look


def _transport(settings: FastStreamSettings, intake: Intake, batches: Batches) -> Transport:
    if isinstance(settings, RabbitMQSettings):
        from episoded.capture.faststream.rabbitmq import RabbitMQTransport

        return RabbitMQTransport(settings, intake, batches)
    from episoded.capture.faststream.nats import NatsTransport

    return NatsTransport(settings, intake, batches)
