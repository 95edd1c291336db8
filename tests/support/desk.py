"""Notifiers over a story, with the workflow's time under the test's control."""

import asyncio
import itertools
from datetime import UTC, datetime, timedelta

from episoded.consumption.alerts.operator_actions import Ack, Mute, as_event
from episoded.consumption.notify import notifier, outbox
from episoded.consumption.notify.destinations import destinations
from episoded.consumption.notify.routes import Route
from tests.support.story import message, profile_with, receipt, record, watermark
from tests.support.waiting import until

PROFILE = profile_with("""
[[expect]]
message = "stf_gen"
consumer = "data"
within = "10s"
required = true
""")
AGENT = "data-agent-me-2"
BUSY = """
select exists (select from episoded_log.notices where routed_at is null)
    or exists (select from episoded_log.grown_alerts)
    or exists (select from episoded_log.outbox where sent_at is null and not held)
"""


class Desk:
    def __init__(self, story):
        self.story, self.pool = story, story.pool
        self.stop, self.tasks = asyncio.Event(), []
        self.clock, self.routes = itertools.count(0, 20), []

    def start(self, *routes):
        self.routes = [Route(**route) for route in routes]
        running = notifier.Notifier(self.pool, self.routes, "https://example.org/flight/")
        self.tasks.append(asyncio.create_task(running.run(self.stop)))

    async def lose(self, namespace="alpha", filename="a.stf", error=None):
        now = next(self.clock)
        about = {"namespace": namespace, "execution_id": f"flow-{namespace}-1"}
        lost = message(now + 1, "stf_gen", filename=filename, **about)
        started = record(now, "agent_started", AGENT, namespace=namespace, hostname="daq7", pid=4242)
        failed = [receipt(now + 2, lost, AGENT, "failed", error=error)] if error else []
        await self.story.tell(started, lost, *failed, watermark(now + 15))
        return lost

    async def find(self, lost):
        now = next(self.clock)
        await self.story.tell(receipt(now, lost, AGENT), watermark(now + 1))

    async def mute(self, seconds, namespace="alpha", kind=None):
        now = datetime.now(UTC)
        mute = Mute(namespace=namespace, kind=kind, until=now + timedelta(seconds=seconds), who="me", why="")
        await self.story.tell(as_event(mute, now))

    async def acknowledge(self):
        ((alert_id, count),) = await self.story.rows("select alert_id, message_count from alerts")
        ack = Ack(alert_id=alert_id, who="me", why="", message_count=count)
        await self.story.tell(as_event(ack, datetime.now(UTC)))

    async def _wait_for_round(self):
        await self.pool.execute("select pg_advisory_xact_lock(hashtext('episoded notices'), 0)")

    async def idle(self):
        """Until a whole round has found nothing to send."""

        async def nothing_to_do():
            return not await self.pool.fetchval(BUSY)

        await until(nothing_to_do)
        await self._wait_for_round()
        await outbox.route_notices(self.pool, destinations(self.routes))
        # If a notifier held the lock instead, its round began late enough too.
        await self._wait_for_round()
        await until(nothing_to_do)
