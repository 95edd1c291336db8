"""Acknowledging and muting, for the commands and for HTTP. Each action is an event in the log."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from episoded.consumption.alerts.operator_actions import Ack, Action, AlertMute, as_event
from episoded.daemon.wiring import Store
from episoded.schemas.errors import InputError
from episoded.store import log
from episoded.store.projector.checkpoints import read_live_checkpoints
from episoded.store.projector.follower import is_followed
from episoded.view.targets import Target, find_target

_PATIENCE_SECONDS = 20
_INCIDENT = "select summary from episoded.incidents where incident_id = $1"
_IS_MUTED = "select exists (select from episoded.alert_mutes where target = $1)"


class Subject(NamedTuple):
    """An alert or an incident that is acted on."""

    id: str
    summary: str
    alert_id: str
    """Of an incident, its first."""
    message_count: int = 0

    @property
    def is_incident(self) -> bool:
        return self.id != self.alert_id


async def find_subjects(store: Store, name: str) -> list[Subject]:
    """An episode stands for its open alerts."""
    target = await find_target(store.pool, name)
    if target.kind == "incident":
        summary = await store.pool.fetchval(_INCIDENT, target.id)
        return [Subject(target.id, summary, target.first_alert)]
    if rows := await store.pool.fetch(_alerts_of(target), target.id):
        return [Subject(**row) for row in rows]
    raise InputError(f'"{name}" is no alert, and no episode with an open one; `episoded alerts` lists them')


def _alerts_of(target: Target) -> str:
    only_open = "and state = 'open'" if target.kind == "episode" else ""
    return f"""
    select alert_id as id, summary, alert_id, message_count from episoded.alerts
    where {target.column} = $1 {only_open} order by alert_id
    """


async def acknowledge(store: Store, subjects: Sequence[Subject], who: str, why: str) -> None:
    acks = [
        Ack(
            alert_id=each.alert_id,
            who=who,
            why=why,
            message_count=each.message_count,
            whole_incident=each.is_incident,
        )
        for each in subjects
    ]
    await record(store, acks)


async def mute(store: Store, subjects: Sequence[Subject], length: timedelta, who: str, why: str) -> datetime:
    """Returns when it runs out. A length of zero lifts a mute."""
    if not length:
        subjects = [each for each in subjects if await store.pool.fetchval(_IS_MUTED, each.id)]
        if not subjects:
            raise InputError("that has no mute of its own; `episoded mute` lists the mutes")
    until = await time_after(store, length)
    mutes = [
        AlertMute(alert_id=each.alert_id, whole_incident=each.is_incident, until=until, who=who, why=why)
        for each in subjects
    ]
    await record(store, mutes)
    return until


async def time_after(store: Store, length: timedelta) -> datetime:
    """By the database's clock, which the views compare it with."""
    now: datetime = await store.pool.fetchval("select now()")
    return now + length


async def record(store: Store, actions: Sequence[Action]) -> None:
    await log.append(store.pool, [as_event(action, datetime.now(UTC)) for action in actions])
    await wait_for_views(store)


async def wait_for_views(store: Store) -> bool:
    """Returns whether the views show all that the log held. A daemon that is far behind is not waited for."""
    if not await is_followed(store.pool):
        await store.projector.catch_up()
        return True
    head = await log.head(store.pool)
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            while (await read_live_checkpoints(store.pool)).position < head:
                await asyncio.sleep(0.05)
    except TimeoutError:
        return False
    return True
