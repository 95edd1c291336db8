"""Works out the deadlines that have fallen due, oldest first, and concludes their verdicts."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.capture.clock import Clock
from episoded.capture.profiles import Profiles
from episoded.consumption import ledger
from episoded.consumption.cast import Cast, load_casts
from episoded.consumption.deadlines import Progress, deadlines
from episoded.consumption.obligation import COLUMNS, Obligation
from episoded.schemas.profile import ANY
from episoded.store.database import Connection

_PAGE = 5_000
_DUE = """
delete from queues where (live and due_at <= $1) or (not live and due_at <= $2)
returning namespace, consumer, within, live
"""
_PENDING = """
from obligations where (namespace, consumer, within, live) = ($1, $2, $3, $4) and verdict = 'pending'
"""
_OLDEST = f"select {', '.join(COLUMNS)} {_PENDING} and received_at <= $5 order by received_at limit {_PAGE}"
_REQUEUE = f"""
insert into queues select $1, $2, $3, $4, greatest(received_at + within, $5) {_PENDING} order by received_at limit 1
"""
_PROGRESS = """
select received_at, progress_at from obligations
where (namespace, consumer) = ($1, $2) and progress_at > $3 and progress_at <= $4 and received_at <= $5
"""
_GAPS = """
select started_at, ended_at, source, reason, healed from gaps
where coalesce(ended_at, 'infinity') >= $1 and started_at <= $2 and live = $3 order by started_at, source
"""
_DROPS = """
select started_at, ended_at, agent from drops
where namespace in ('', $3) and ended_at >= $1 and started_at <= $2 and grew order by started_at, agent
"""
_RECORDING = """
select distinct coalesce(declared_kind, kind) from lives
where witness = 'record' and namespace in ('', $3) and until >= $1 and born_at <= $2
"""


class Queue(NamedTuple):
    namespace: str
    consumer: str
    within: timedelta
    live: bool


class _Gap(NamedTuple):
    started_at: datetime
    ended_at: datetime | None
    source: str
    reason: str
    healed: bool


@dataclass
class _Doubts:
    """All that might have hidden evidence from us."""

    gaps: list[_Gap]
    drops: list[tuple[datetime, datetime, str]]
    casts: dict[str, Cast]
    recording_kinds: set[str]
    profiles: Profiles

    def about(self, each: Obligation, deadline: datetime) -> str | None:
        cast = self.casts.get(each.episode_id) or Cast()
        for gap in self.gaps:
            overlaps = gap.started_at <= deadline and (gap.ended_at or deadline) >= each.received_at
            if overlaps and not (gap.healed and each.follow_up):
                return f"the {gap.source} source was blind before the deadline: {gap.reason}"
        for started_at, ended_at, agent in self.drops:
            kind = cast.declared.get(agent) or self.profiles.in_force(each.live).kind(agent)
            if started_at <= deadline and ended_at >= each.received_at and each.consumer in (ANY, kind):
                return f"{agent} had to drop records at that time"
        if each.match_key:
            return None
        unsought = (
            "it lacks a field that ties a follow-up to it" if each.follow_up else "no follow-up is declared"
        )
        if silent := cast.silent_agent(each.consumer, each.sender):
            return f"{silent} records nothing, and {unsought}"
        recording = self.recording_kinds if each.consumer == ANY else self.recording_kinds & {each.consumer}
        if not each.episode_id and not recording:
            return f"it is in no episode, no such consumer is known to record, and {unsought}"
        return None


async def sweep(db: Connection, clock: Clock, profiles: Profiles) -> None:
    for row in await db.fetch(_DUE, clock.horizon(True), clock.horizon(False)):
        queue = Queue(*row)
        held_until = await _sweep_queue(db, queue, clock.horizon(queue.live), profiles)
        await db.execute(_REQUEUE, *queue, held_until)


async def _sweep_queue(
    db: Connection, queue: Queue, horizon: datetime, profiles: Profiles
) -> datetime | None:
    """Returns the first deadline that has not passed, if it met one."""
    while page := [Obligation(*row) for row in await db.fetch(_OLDEST, *queue, horizon - queue.within)]:
        due = await _deadlines(db, queue, page)
        doubts = await _doubts(db, queue, page, due[-1], profiles)
        concluded, held_until = [], None
        for each, deadline in zip(page, due, strict=True):
            if deadline <= horizon or each.evidence_at:
                each.conclude(deadline, None if each.evidence_at else doubts.about(each, deadline))
                concluded.append(each)
            else:
                held_until = held_until or deadline
        await ledger.replace(db, concluded, concluded)
        if held_until:
            return held_until
    return None


async def _deadlines(db: Connection, queue: Queue, page: list[Obligation]) -> list[datetime]:
    received = [each.received_at for each in page]
    progress: list[Progress] = []
    after, through = received[0], received[-1] + queue.within
    # Progress matters up to the last deadline, which it may itself push back.
    while True:
        rows = await db.fetch(_PROGRESS, queue.namespace, queue.consumer, after, through, received[-1])
        progress += [Progress(*row) for row in rows]
        due = list(deadlines(received, progress, queue.within))
        if due[-1] <= through:
            return due
        after, through = through, due[-1] + (due[-1] - received[-1])


async def _doubts(
    db: Connection, queue: Queue, page: list[Obligation], end: datetime, profiles: Profiles
) -> _Doubts:
    period = (page[0].received_at, end)
    episodes = {each.episode_id for each in page}
    return _Doubts(
        [_Gap(*row) for row in await db.fetch(_GAPS, *period, queue.live)],
        [(row[0], row[1], row[2]) for row in await db.fetch(_DROPS, *period, queue.namespace)],
        await load_casts(db, episodes),
        {row[0] for row in await db.fetch(_RECORDING, *period, queue.namespace)} if "" in episodes else set(),
        profiles,
    )
