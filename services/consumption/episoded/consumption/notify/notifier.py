"""Logs each change of an alert, and empties the outbox, with a task for each destination."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

import structlog

from episoded.capture.live.intake import REFUSALS
from episoded.capture.live.tasks import Backoff, at_most
from episoded.consumption.notify import outbox, summaries, wording
from episoded.consumption.notify.destinations import Destination, destinations
from episoded.consumption.notify.facts import Facts, IncidentFacts
from episoded.consumption.notify.routes import Route
from episoded.consumption.rules.alerts import NOTICE_ONLY_KINDS
from episoded.store.database import UNAVAILABLE, Pool
from episoded.store.projector.follower import wait_for

logger = structlog.get_logger()
_POLL_SECONDS = 0.5
_RENEW_SECONDS = outbox.LEASE_SECONDS / 6
_TIMEOUT_SECONDS = 120


class Notifier:
    def __init__(self, pool: Pool, routes: Sequence[Route], public_url: str | None) -> None:
        """Raises InputError for a URL that cannot work."""
        self._pool, self._public_url = pool, public_url
        self._destinations = destinations(routes)
        self._fault: str | None = None
        self._registered = False

    async def run(self, stop: asyncio.Event) -> None:
        """After `stop`, it waits for the sends under way, which would otherwise be made again."""
        sending: dict[str, asyncio.Task[None]] = {}
        try:
            while not stop.is_set():
                due = await self._route_notices()
                for each in self._destinations:
                    if each.key in due and (each.key not in sending or sending[each.key].done()):
                        sending[each.key] = asyncio.create_task(self._send_all(each, stop))
                await wait_for(stop, _POLL_SECONDS)
            await asyncio.gather(*sending.values())
        finally:
            for task in sending.values():
                task.cancel()

    async def _route_notices(self) -> set[str]:
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                if not self._registered:
                    await summaries.register(self._pool, self._destinations)
                    self._registered = True
                done = await outbox.route_notices(self._pool, self._destinations)
        except Exception as error:
            self._log_failure(error)
            return set()
        self._fault = None
        for change, facts in done.changes:
            self._log(change, facts)
        for route, alert_id in done.abandoned:
            logger.error("gave up on a notice", route=route, alert_id=alert_id, days=outbox.GIVE_UP_DAYS)
        return done.due

    def _log_failure(self, error: Exception) -> None:
        """The error is not raised, because capture must go on. The notices stay in the database."""
        fault = f"{type(error).__name__}: {error}"
        if fault != self._fault:
            logger.error("cannot notify; retrying", cause=fault, exc_info=not isinstance(error, UNAVAILABLE))
        self._fault = fault

    def _log(self, change: str, facts: Facts) -> None:
        if facts.kind in NOTICE_ONLY_KINDS:
            logger.info("an idle agent is gone", detail=wording.plain(facts.summary))
            return
        write_log = logger.warning if change == "opened" and not facts.muted else logger.info
        fields = facts.model_dump(mode="json", exclude_defaults=True)
        if address := wording.link(facts, self._public_url):
            fields["link"] = address
        # A terminal shows log text as it is, so line breaks from the bus are taken out.
        write_log(
            f"alert {change}", **{k: wording.plain(v) if isinstance(v, str) else v for k, v in fields.items()}
        )

    async def _send_all(self, destination: Destination, stop: asyncio.Event) -> None:
        try:
            while not stop.is_set() and (notification := await outbox.claim(self._pool, destination)):
                failure = await self._send(destination, notification)
                await self._record_attempt(notification, failure)
                facts, about = notification.facts, {"route": destination.name, "change": notification.change}
                if isinstance(facts, Facts):
                    about["alert_id"] = facts.alert_id
                elif isinstance(facts, IncidentFacts):
                    about["incident_id"] = facts.incident_id
                else:
                    about["episode_id"] = wording.plain(facts.episode_id)
                if failure:
                    if notification.attempts == 1:
                        logger.warning("cannot send a notice; retrying", **about, cause=failure)
                    return
                logger.info("notice sent", **about, attempts=notification.attempts)
        except Exception as error:
            self._log_failure(error)

    async def _send(self, destination: Destination, notification: outbox.Notification) -> str | None:
        title, body = wording.compose(
            notification.facts, notification.change, self._public_url, destination.quote
        )
        outcome = destination.send(title, body, wording.tone(notification.facts, notification.change))
        while not (await asyncio.wait([outcome], timeout=_RENEW_SECONDS))[0]:
            with suppress(*REFUSALS):
                async with at_most(_RENEW_SECONDS):
                    await outbox.renew(self._pool, notification)
        return outcome.result()

    async def _record_attempt(self, notification: outbox.Notification, failure: str | None) -> None:
        """Retries through an outage of the database, because a notice that is not marked as sent is sent again."""
        backoff = Backoff()
        while True:
            with suppress(*UNAVAILABLE):
                async with asyncio.timeout(_RENEW_SECONDS):
                    return await outbox.record_attempt(self._pool, notification, failure)
            await backoff.pause()
