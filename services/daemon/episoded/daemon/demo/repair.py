"""Plays the operator on shift: sees the incident, restarts the agent, and resends what it lost."""

import asyncio
from collections.abc import Callable
from typing import Any

from episoded.daemon.demo.script import Script
from episoded.daemon.operations.resend import Resender
from episoded.daemon.terminal.progress import say
from episoded.daemon.terminal.resend_report import say_cautions
from episoded.schemas.errors import InputError
from episoded.store.database import Pool
from episoded.view.targets import Target

_SECONDS_TO_RESTART, _SECONDS_TO_RESEND = 5, 20
_POLL_SECONDS = 0.2
# Once the run's last message is out, and no verdict on the sampler is pending, the count of losses is final.
_INCIDENT = """
select i.incident_id, i.summary from episoded.alerts a join episoded.incidents i using (incident_id)
join episoded.episodes e using (episode_id)
where episode_id = $1 and a.kind = 'unconsumed' and a.consumer = 'sampler' and e.end_announced_at is not null
  and not exists (select from episoded.accounts where episode_id = $1 and consumer = 'sampler' and pending > 0)
"""
_RECOVERED = """
select alert_id from episoded.alerts
where episode_id = $1 and kind = 'unconsumed' and consumer = 'sampler' and state = 'resolved'
"""


class Operator:
    """With no `resender`, it leaves the resend to the user."""

    def __init__(self, script: Script, pool: Pool, address: str, resender: Resender | None) -> None:
        self._script, self._pool, self._address, self._resender = script, pool, address, resender

    async def repair(self, restart: Callable[[], object]) -> None:
        speed = self._script.speed
        incident_id, summary = await self._until(_INCIDENT)
        say(f"An incident is open: {summary}. See {self._address}/incidents/{incident_id}")
        await asyncio.sleep(_SECONDS_TO_RESTART / speed)
        restart()
        pause = _SECONDS_TO_RESEND / speed
        otherwise = f", or wait {pause:.0f} s for the demo to do it" if self._resender else ""
        say(f"The sampler is back, without the files that it missed. Press Resend on that page{otherwise}.")
        recovered = asyncio.create_task(self._until(_RECOVERED))
        try:
            while not (await asyncio.wait([recovered], timeout=pause))[0]:
                if self._resender:
                    await self._resend(self._resender, Target("incident", incident_id))
        finally:
            recovered.cancel()
        say("The sampler has consumed the lost files, and the incident is resolved.")

    async def _resend(self, resender: Resender, target: Target) -> None:
        plan = await resender.plan(target, None)
        if not plan.messages:
            return
        say(f"Resending {', '.join(each.filename or each.message_id for each in plan.messages)}.")
        say_cautions(plan)
        sender = resender.sender("demo", "the sampler is back")
        try:
            await resender.send(sender, target, None, {each.position for each in plan.messages})
        except InputError as error:  # the user has just pressed the button
            say(f"Not resent: {error}.")

    async def _until(self, query: str) -> Any:
        while (row := await self._pool.fetchrow(query, self._script.execution)) is None:
            await asyncio.sleep(_POLL_SECONDS)
        return row
