"""The `consumption` projection: the order of its steps. Each step loads rows, calls a rule, and saves."""

from collections.abc import Collection
from datetime import datetime, timedelta
from importlib.resources import files
from typing import NamedTuple

from episoded.consumption import tables
from episoded.consumption.accounts.integrity import update_integrity
from episoded.consumption.accounts.update import update_accounts
from episoded.consumption.alerts.fault_totals import note_faults
from episoded.consumption.alerts.idle_agents import (
    note_lost_agents,
    tell_of_idle_agents,
)
from episoded.consumption.alerts.operator_actions import save_operator_actions
from episoded.consumption.alerts.recount import (
    READY,
    any_open_alert_is_dirty,
    load_alerts,
    mark_dirty,
    recount_alerts,
)
from episoded.consumption.alerts.run_faults import update_run_faults
from episoded.consumption.alerts.settled import note_settled
from episoded.consumption.archive.remnants import save_remnant
from episoded.consumption.archive.summaries import apply_summary
from episoded.consumption.revisions import find_revisions
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.interruptions import update_interruptions
from episoded.consumption.verdicts.participants import (
    update_participants,
)
from episoded.consumption.verdicts.update import update_verdicts
from episoded.episodes.archive.format import all_remnants, episodes_in
from episoded.episodes.changes import Changes
from episoded.episodes.clock import Clock
from episoded.episodes.gaps.storage import episodes_in_gaps, load_gaps_of_episodes
from episoded.episodes.revisions import Timeline
from episoded.store.database import Connection
from episoded.store.events import Kind
from episoded.store.projector.batches import Batch
from episoded.store.sql.statements import Statement

_WAITING = Statement(f"""
select least((select min(due_at) from deadline_queues where live),
             (select min(deadline) from missing_ranges where waiting_for = 'deadline' and live)) as deadline,
       exists (select from {READY}) as any_dirty, exists (select from idle_losses where pending) as any_lost_agent
""")
_WITH_LOSSES = Statement("""
select distinct episode_id from obligations where deadline >= :start and received_at <= :end and verdict = 'unconsumed'
""")
_NOTE_CHANGES = Statement("""
insert into episode_changes select unnest(cast(:episodes as text[])), :position
on conflict (episode_id) do update set position = excluded.position
""")


class _Waiting(NamedTuple):
    """What needs a watermark."""

    deadline: datetime | None
    any_dirty: bool
    any_lost_agent: bool

    def next_due(self, clock: Clock) -> datetime | None:
        """Dirty episodes and lost agents need any watermark that is later than the last one."""
        if self.any_dirty or self.any_lost_agent:
            soon = clock.latest_watermark + timedelta(microseconds=1)
            return min(soon, self.deadline or soon)
        return self.deadline


class ConsumptionProjection:
    name = "consumption"
    version = 3
    tables = tables.TABLES
    views = files("episoded.consumption") / "views"

    async def start_over(self, db: Connection) -> None:
        async for remnant in all_remnants(db):
            await save_remnant(db, remnant)

    async def apply(self, db: Connection, batch: Batch) -> datetime | None:
        changes, last = batch.result(Changes), batch.events[-1]
        await save_operator_actions(db, batch.other_than_messages)
        archived = changes.archived
        if archived.summary:
            await apply_summary(db, archived.summary)
        with_changed_members = await archived.without(
            db, changes.with_changed_members | changes.links.with_changed_execution
        )
        participants = await update_participants(db, with_changed_members, changes)
        contexts = EpisodeContexts(changes.profiles)
        episodes = changes.episodes | await episodes_in_gaps(db, changes.gaps)
        gaps = await load_gaps_of_episodes(db, episodes) if changes.overview.has_gaps else []

        accounts = await update_accounts(db, changes, episodes, gaps, contexts)
        interrupted = await update_interruptions(db, changes, episodes, gaps)
        verdicts = await update_verdicts(
            db,
            batch,
            contexts,
            participants,
            interrupted_messages=interrupted,
            with_changed_gaps=accounts.with_changed_gaps,
        )
        await note_faults(db, verdicts.faults)
        runs = await update_run_faults(
            db, episodes | verdicts.dirty_episodes, changes.overview.last_ended_session
        )
        await update_integrity(
            db,
            await archived.without(db, accounts.episodes | verdicts.episodes) - {""},
            contexts,
            changes.overview,
        )
        if batch.is_merged:
            alerts = await load_alerts(db, changes.with_changed_members)
            timeline = Timeline(batch, changes.clock_before)
            batch.revisions.update(find_revisions(timeline, changes, participants, verdicts, runs, alerts))
            batch.revisions |= accounts.revisions | ({None} if interrupted else set())
            if await any_open_alert_is_dirty(db):
                batch.revisions.add(batch.events[0].position)

        await mark_dirty(
            db,
            verdicts.dirty_episodes | runs.dirty_episodes | accounts.dirty_episodes | archived.brought_back,
        )
        changed = accounts.episodes | verdicts.episodes | changes.episodes_nearby
        changed |= await _with_losses_while_seen(db, changes)
        await note_lost_agents(db, changes.sessions)
        waiting = await _load_waiting(db, changes.clock)
        if waiting.any_lost_agent and last.kind == Kind.WATERMARK:
            await tell_of_idle_agents(db, last, notify=not batch.replaying)
            waiting = waiting._replace(any_lost_agent=False)
        if waiting.any_dirty and last.kind in (Kind.WATERMARK, Kind.SETTLE):
            waiting = waiting._replace(any_dirty=False)
            notify = last.kind == Kind.WATERMARK and not batch.replaying
            changed |= await recount_alerts(db, last, changes.clock.importing, notify)
        await note_settled(db, changes.totals.settled, notify=not batch.replaying)
        await _note_changes(db, changed - {""} | {*episodes_in(archived.summary)}, last.position)
        return waiting.next_due(changes.clock)


async def _with_losses_while_seen(db: Connection, changes: Changes) -> set[str]:
    """An agent's heartbeat after an episode has ended may show that it was up when a message went unconsumed."""
    periods = [
        (before.last_seen_at, after.last_seen_at) for before, after in changes.sessions if before and after
    ]
    if not periods:
        return set()
    starts, ends = zip(*periods, strict=True)
    return set(await _WITH_LOSSES.column(db, start=min(starts), end=max(ends)))


async def _note_changes(db: Connection, episodes: Collection[str], position: int) -> None:
    if episodes:
        await _NOTE_CHANGES.run(db, episodes=episodes, position=position)


async def _load_waiting(db: Connection, clock: Clock) -> _Waiting:
    [waiting] = await _WAITING.objects(db, _Waiting, importing=clock.importing)
    return waiting
