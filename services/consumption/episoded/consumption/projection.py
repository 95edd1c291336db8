"""The projection that turns messages and receipts into verdicts and alerts."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from episoded.capture.parsing.names import as_name
from episoded.consumption.alerts import recount as alerts
from episoded.consumption.alerts.operator_actions import save_remarks
from episoded.consumption.rules.expectations import Stored
from episoded.consumption.verdicts import evidence, file_rows
from episoded.consumption.verdicts import saving as ledger
from episoded.consumption.verdicts.context import Stages
from episoded.consumption.verdicts.overdue import sweep
from episoded.consumption.verdicts.participants import Cast, update_casts
from episoded.episodes.projection import Changes
from episoded.schemas.records import AgentExited, AgentHeartbeat, AgentStarted
from episoded.store.database import Connection, columns
from episoded.store.events import Kind
from episoded.store.projector.projection import Batch

_PAGE = 5_000
_STORED = f"select {', '.join(Stored._fields)} from payloads where position = any($1::bigint[])"
_EARLIER_MESSAGES = """
select m.position from unnest($1::text[], $2::jsonb[]) as n (episode_id, types)
join messages m on m.episode_id = n.episode_id and (n.types is null or n.types ? m.msg_type) where m.position < $3
"""
# A late report shortens a drop that was known before this batch, so its former extent is in doubt too.
_DROPS = """
select least(d.started_at, case when d.position < $3 then coalesce((
           select least(p.at, p.received_at) from agent_reports p
           where (p.agent, p.namespace) = (d.agent, d.namespace) and p.at < d.at
             and p.what <> 'seen' and p.position < $3
           order by p.at desc limit 1), 'epoch') end), d.ended_at
from unnest($1::text[], $2::timestamptz[]) as n (namespace, since)
join drops d on d.namespace = n.namespace and d.ended_at >= n.since
"""
_STALE_BEFORE = """
select episode_id from episodes where status = 'stale' and last_at > $1::timestamptz - interval '2 days'
"""
_NEXT_DUE = f"""
select (select min(due_at) from queues where live) as due_at, exists (select from {alerts.TO_COUNT}) as uncounted
"""


@dataclass
class Judged:
    """Left for the projections that follow."""

    recounted: set[str]
    """Episodes whose alerts may have changed; '' stands for messages in none."""


class Judge:
    version = 1

    async def start_over(self, db: Connection) -> None:
        """All that it needs is in the batches."""

    async def apply(self, db: Connection, batch: Batch) -> datetime | None:
        changes = batch.take(Changes)
        clock, last = changes.clock, batch.events[-1]
        await save_remarks(db, batch.events)
        await _weigh(db, changes, batch.events[0].position)
        await _doubt(db, changes, batch.events[0].position)
        await file_rows.reopen_awaited(db, changes.joined, last)
        await sweep(db, clock, changes.profiles)
        await alerts.note_troubles(db, changes.concerned | await _stale_near_gaps(db, changes))
        recounted: set[str] = set()
        if last.kind in (Kind.WATERMARK, Kind.SETTLE):
            notify = last.kind == Kind.WATERMARK and not batch.replaying
            recounted = await alerts.recount_alerts(db, last, clock.importing, notify)
        batch.leave(Judged(recounted))
        row = (await db.fetch(_NEXT_DUE, clock.importing))[0]
        due_at: datetime | None = row["due_at"]
        if row["uncounted"]:
            soon = clock.latest_watermark + timedelta(microseconds=1)
            return min(soon, due_at or soon)
        return due_at


async def _weigh(db: Connection, changes: Changes, first_position: int) -> None:
    recast = await update_casts(db, changes.recast)
    stages = Stages(changes.profiles)
    await stages.load(db, recast)
    again = sorted(changes.moved | await _unsettled_by(db, recast, stages, first_position))
    # A page at a time, because a kind of agent may join an episode that is already long.
    for start in range(0, len(again), _PAGE):
        page = [Stored(*row) for row in await db.fetch(_STORED, again[start : start + _PAGE])]
        await evidence.weigh(db, stages, [], page, ())
    new = [message for message in changes.messages if message.position >= first_position]
    filed = await file_rows.answer_with_files(db, stages, changes.joined)
    await evidence.weigh(db, stages, new, [], changes.receipted, filed)
    await ledger.reopen_episodes(db, list(recast))
    await ledger.reopen_around(db, changes.unmatched)


async def _unsettled_by(
    db: Connection, recast: dict[str, tuple[Cast, Cast]], stages: Stages, before: int
) -> set[int]:
    """The stored messages whose obligations depend on a change of cast."""
    wanted = []
    for episode, (old, new) in recast.items():
        types = stages.of(episode, False).expectations.types_for(old.silent.keys() ^ new.silent.keys())
        if old.declared != new.declared:
            types = None
        if types != []:
            wanted.append((episode, types and dict.fromkeys(types)))
    return (
        {row[0] for row in await db.fetch(_EARLIER_MESSAGES, *columns(wanted), before)} if wanted else set()
    )


async def _doubt(db: Connection, changes: Changes, first_position: int) -> None:
    """Reopens the verdicts of periods in which we turn out to have been blind, or not to have been."""
    periods = [(gap.started_at, None) for gap in changes.gaps]
    since: dict[str, datetime] = {}
    for record, event in changes.records:
        if isinstance(record, AgentHeartbeat | AgentStarted | AgentExited):
            namespace = as_name(record.namespace) or ""
            since[namespace] = min(event.received_at, since.get(namespace, event.received_at))
    drops = await db.fetch(_DROPS, *columns(since.items()), first_position) if since else []
    await ledger.reopen_periods(db, [*periods, *((row[0], row[1]) for row in drops)])


async def _stale_near_gaps(db: Connection, changes: Changes) -> set[str]:
    if not changes.gaps:
        return set()
    return {row[0] for row in await db.fetch(_STALE_BEFORE, min(gap.started_at for gap in changes.gaps))}
