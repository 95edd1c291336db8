"""Carries out a plan: one message at a time, each logged before and after it is published."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime

from pydantic import BaseModel, Field

from episoded.capture.brokers.connections import cause_of
from episoded.consumption.alerts.operator_actions import Resend, as_event
from episoded.consumption.resend.publishers.publisher import Connect, Outgoing, Publish, Refused
from episoded.consumption.rules.resends import CONSUMED_SINCE, Outcome, Planned
from episoded.episodes.bodies.reading import read_body
from episoded.schemas.errors import InputError
from episoded.store import log
from episoded.store.database import UNAVAILABLE, Connection, Pool
from episoded.store.events import Event

ANSWER_SECONDS = 30
_LOCK = "select {}(hashtext('episoded resend'), 0)"
_IF_STILL_LOST = """
select * from episoded_log.events where position = $1
and exists (select from obligations where message = $2 and verdict in ('unconsumed', 'failed'))
"""


class Result(BaseModel):
    sent: list[Planned] = Field([], description="The broker has confirmed these.")
    unknown: list[Planned] = Field([], description="It did not answer, so these may or may not have gone.")
    not_sent: list[Planned] = Field(
        [], description="The one that it refused, and all after it, to keep the order."
    )
    skipped: list[Planned] = []
    error: str | None = Field(None, description="Why the resend stopped early.")


@asynccontextmanager
async def sole_resend(pool: Pool) -> AsyncIterator[Connection]:
    """Hold this from planning to the end, or two operators could send the same messages."""
    async with pool.acquire() as db:
        if not await db.fetchval(_LOCK.format("pg_try_advisory_lock")):
            raise InputError(
                "another resend is under way; wait for it to end, and then look at the plan again"
            )
        try:
            yield db
        finally:
            if not db.is_closed():
                await db.execute(_LOCK.format("pg_advisory_unlock"))


class Sender:
    """`result` is kept current, so that it can be shown after an interruption too."""

    def __init__(self, brokers: Mapping[str, Connect], rate: float, who: str, why: str) -> None:
        self._brokers, self._pause, self._who, self._why = brokers, 1 / rate, who, why
        self._id = uuid.uuid4().hex[:12]
        self._number, self._next_at = 0, 0.0
        self.result = Result()

    async def send(
        self, db: Connection, messages: Sequence[Planned], advance: Callable[[int, int], None]
    ) -> None:
        """`db` holds the lock, so a resend that loses it can log nothing more, and stops."""
        result = self.result
        result.not_sent = list(messages)
        async with AsyncExitStack() as stack:
            publishers = {}
            for name in sorted({each.broker or "" for each in messages}):
                try:
                    async with asyncio.timeout(ANSWER_SECONDS):
                        publishers[name] = await stack.enter_async_context(self._brokers[name]())
                except Exception as error:  # each client library has errors of its own
                    result.error = f"cannot connect to {name}: {cause_of(error)}"
                    return
            try:
                while result.not_sent and not result.error:
                    await self._send_next(db, publishers[result.not_sent[0].broker or ""])
                    advance(len(messages) - len(result.not_sent), len(messages))
            except UNAVAILABLE as error:
                result.error = f"the database went away ({cause_of(error)})"

    async def _send_next(self, db: Connection, publish: Publish) -> None:
        result, item = self.result, self.result.not_sent[0]
        await asyncio.sleep(self._next_at - time.monotonic())
        original = await db.fetchrow(_IF_STILL_LOST, item.event, item.position)
        if original is None:
            item.note = CONSUMED_SINCE
            result.skipped.append(result.not_sent.pop(0))
            return
        event = Event(**original)
        message = Outgoing.of(_enclosed_in(event) if item.is_enclosed else event, item.destination or "")
        self._number += 1
        await self._log(db, item, Outcome.UNKNOWN)
        result.unknown.append(result.not_sent.pop(0))
        self._next_at = time.monotonic() + self._pause
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                await publish(message)
        except Refused as refusal:
            item.note = result.error = f"{item.broker} refused {item.message_id}: {refusal}"
            result.not_sent.insert(0, result.unknown.pop())
            await self._log(db, item, Outcome.REFUSED, str(refusal))
        except Exception as error:
            item.note = result.error = f"{item.broker} did not confirm {item.message_id}: {cause_of(error)}"
            await self._log(db, item, Outcome.UNKNOWN, cause_of(error))
        else:
            result.sent.append(result.unknown.pop())
            await self._log(db, item, Outcome.SENT)

    async def _log(self, db: Connection, item: Planned, outcome: Outcome, error: str | None = None) -> None:
        action = Resend(
            resend_id=self._id,
            number=self._number,
            message_id=item.message_id,
            episode_id=item.episode_id,
            destination=item.destination or "",
            outcome=outcome,
            error=error,
            who=self._who,
            why=self._why,
        )
        await log.append(db, [as_event(action, datetime.now(UTC))])


def _enclosed_in(record: Event) -> Event:
    fields = read_body(record).payload
    return record._replace(body=fields["body"].encode(), headers=None, origin=None)
