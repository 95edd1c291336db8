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
from episoded.capture.stomp.connection import BrokerError, Link, open_link
from episoded.capture.stomp.gaps import Coverage
from episoded.capture.stomp.session import Reader
from episoded.capture.stomp.subscriptions import Subscription, is_work_queue, wanted
from episoded.schemas.errors import InputError
from episoded.store.database import Pool

# After a crash, the gap starts at the last instant known to be recorded, so that is kept this fresh.
CONFIRM_SECONDS = 5
_SUBSCRIBE_SECONDS = 60


@dataclass
class _Refusals:
    """What the broker has turned down, by destination. Each refusal ends a connection."""

    durable: set[str] = field(default_factory=set)
    outright: dict[str, str] = field(default_factory=dict)
    asking: Subscription | None = None

    def note(self, error: BrokerError) -> bool:
        """Whether the error was the answer to a subscription."""
        asking, self.asking = self.asking, None
        if asking and asking.durable:
            self.durable.add(asking.destination)
        elif asking:
            self.outright[asking.destination] = str(error)
        return asking is not None


class StompSource:
    name = "stomp"

    def __init__(self, settings: StompSettings, pool: Pool) -> None:
        self._settings = settings
        self._intake = Intake(self.name, pool)
        self._batches = Batches(self._intake)
        self._context: ssl.SSLContext | None = None
        self._reader: Reader | None = None
        self._work_queues: dict[str, bool] = {}
        self._has_worked = False
        self._backoff = Backoff()
        self._coverage = Coverage(self._intake)
        self._partly_blind = False

    @property
    def ready(self) -> bool:
        return self._intake.state in (State.CONNECTED, State.STANDBY)

    async def run(self, stop: asyncio.Event) -> None:
        self._context = tls_context(self._settings, self.name)
        await race(self._stopped(stop), self._take_turns(), self._batches.run(), self._intake.keep_status())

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

    async def _take_turns(self) -> None:
        turn = Lease(self._intake)
        try:
            while True:
                while not (held := await turn.take()):
                    if held is False:
                        self._intake.report(State.STANDBY, "another process is recording")
                    await asyncio.sleep(1)
                self._intake.state = None
                try:
                    await race(self._capture(), turn.keep())
                except asyncio.CancelledError:
                    async with at_most(2):
                        await self._batches.flush()
                        await self._coverage.go_blind("episoded was stopped")
                    raise
        finally:
            turn.give_up()

    async def _capture(self) -> None:
        await self._coverage.take_over()
        refusals = _Refusals()
        while True:
            try:
                await self._connect(refusals)
            except (OSError, InputError) as error:
                if isinstance(error, BrokerError) and refusals.note(error):
                    continue
                # Settings that worked once are not at fault, and other sources should carry on.
                if isinstance(error, InputError) and not self._has_worked:
                    raise
                reason = unreachable(self._settings, error) if isinstance(error, OSError) else str(error)
                self._intake.report(State.DOWN, reason)
                await self._coverage.go_blind(reason)
            refusals = _Refusals()
            await self._backoff.pause()

    async def _connect(self, refusals: _Refusals) -> None:
        async with open_link(self._settings, self._context, self._settings.client_id) as link:
            reader = Reader(link, self._batches)
            try:
                await race(self._record(link, reader, refusals), link.run(reader.take))
            except asyncio.CancelledError:
                async with at_most(1):
                    await self._batches.flush()  # acknowledged now, it need not be sent again
                raise
            finally:
                self._reader = None

    async def _record(self, link: Link, reader: Reader, refusals: _Refusals) -> None:
        async with asyncio.timeout(_SUBSCRIBE_SECONDS):
            everything = wanted(self._settings, link)
            taken = []
            for subscription in await self._without_work_queues(link, everything):
                if subscription.destination not in refusals.outright:
                    durable = subscription.durable and subscription.destination not in refusals.durable
                    refusals.asking = replace(subscription, durable=durable)
                    await reader.subscribe(refusals.asking)
                    taken.append(refusals.asking)
        refusals.asking = None
        subscribed_at = reader.finish_subscribing()
        detail = await self._account_for(everything, taken, refusals)
        await self._coverage.begin()
        self._reader, self._has_worked = reader, True
        self._intake.report(State.CONNECTED, detail)
        while True:
            reached = await self._confirm()
            self._backoff.reset()
            if reached and reached >= subscribed_at:
                await asyncio.sleep(CONFIRM_SECONDS)

    async def _without_work_queues(self, link: Link, everything: list[Subscription]) -> list[Subscription]:
        for each in everything:
            if not (link.is_classic or each.is_queue or each.destination in self._work_queues):
                found = await is_work_queue(self._settings, self._context, each.destination)
                if found and each.destination in self._settings.destinations:
                    raise InputError(not_a_topic(each.destination))
                self._work_queues[each.destination] = found
        return [each for each in everything if each.is_queue or not self._work_queues.get(each.destination)]

    async def _account_for(
        self, everything: list[Subscription], taken: list[Subscription], refusals: _Refusals
    ) -> str:
        """What `status` says of the connection. A destination that was refused is a gap while it lasts."""
        heard = {each.name for each in taken}
        unheard = {each.name: each for each in everything if each.name not in heard}
        self._partly_blind = bool(unheard)
        detail = f"{self._settings.address}, destinations: {len(heard)}"
        if unheard:
            why = refusals.outright.get(next(iter(unheard.values())).destination, "it is a queue")
            refused = (
                f"the broker refuses {', '.join(unheard)} ({why}); grant access or edit stomp.destinations"
            )
            if not taken:
                raise InputError(refused)
            self._intake.logger.warning("some destinations are not recorded", detail=refused)
            await self._coverage.go_blind(refused, restate=True)
            detail += f"; {refused}"
        if any(each.destination in refusals.durable for each in taken):
            detail += "; durable subscriptions are refused, so what is sent while episoded is away is lost"
        return detail

    async def _confirm(self) -> datetime | None:
        reader = self._reader
        reached = await reader.caught_up() if reader else None
        if reader is None or reader is not self._reader or reached is None:
            return None
        # The gap covers the backlog too, whose receipts may have been lost while it was kept.
        whole = reader.subscribed_at and reached >= reader.subscribed_at and not self._partly_blind
        await self._coverage.reached(reached, reader.backlog_until if whole else None)
        return reached
