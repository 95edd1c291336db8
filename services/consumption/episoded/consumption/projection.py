"""The `consumption` projection: the order of its steps. Each step loads rows, calls a rule, and saves."""

from collections.abc import Collection
from datetime import datetime, timedelta
from importlib.resources import files

from episoded.consumption import tables
from episoded.consumption.alerts.operator_actions import save_operator_actions
from episoded.consumption.alerts.recount import any_dirty, load_alerts, mark_dirty, recount_alerts
from episoded.consumption.alerts.run_faults import episodes_silent_during, update_run_faults
from episoded.consumption.revisions import find_revisions
from episoded.consumption.verdicts import reopening
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.follow_ups import update_file_follow_ups
from episoded.consumption.verdicts.matching import Matched, load_stored_messages, match_obligations
from episoded.consumption.verdicts.overdue import decide_overdue
from episoded.consumption.verdicts.participants import (
    ParticipantChange,
    messages_affected_by,
    update_participants,
)
from episoded.consumption.verdicts.storage import VerdictChanges
from episoded.episodes.changes import Changes
from episoded.episodes.clock import Clock
from episoded.episodes.revisions import Timeline
from episoded.store.database import Connection
from episoded.store.events import Kind
from episoded.store.projector.batches import Batch
from episoded.store.sql.statements import Statement

_MESSAGES_AT_ONCE = 5_000
_NEXT_DEADLINE = Statement("select min(due_at) from deadline_queues where live")
_WITH_LOSSES = Statement("""
select distinct episode_id from obligations where deadline >= :start and received_at <= :end and verdict = 'unconsumed'
""")
_NOTE_CHANGES = Statement("""
insert into episode_changes select unnest(cast(:episodes as text[])), :position
on conflict (episode_id) do update set position = excluded.position
""")


class ConsumptionProjection:
    name = "consumption"
    version = 2
    tables = tables.TABLES
    views = files("episoded.consumption") / "views"

    async def start_over(self, db: Connection) -> None:
        """All that it needs is in the batches."""

    async def apply(self, db: Connection, batch: Batch) -> datetime | None:
        changes, last = batch.result(Changes), batch.events[-1]
        await save_operator_actions(db, batch.events)
        participants = await update_participants(db, changes.with_changed_members)
        verdicts = await _update_verdicts(db, batch, participants)
        runs_to_check = changes.episodes | await episodes_silent_during(db, changes.gaps)
        runs = await update_run_faults(db, runs_to_check)
        if batch.is_merged:
            alerts = await load_alerts(db, changes.with_changed_members)
            timeline = Timeline(batch, changes.clock_before)
            batch.revisions.update(find_revisions(timeline, changes, participants, verdicts, runs, alerts))

        await mark_dirty(db, verdicts.dirty_episodes | runs.dirty_episodes)
        changed = runs_to_check | verdicts.episodes | changes.episodes_nearby
        changed |= await _with_losses_while_seen(db, changes)
        if last.kind in (Kind.WATERMARK, Kind.SETTLE):
            notify = last.kind == Kind.WATERMARK and not batch.replaying
            changed |= await recount_alerts(db, last, changes.clock.importing, notify)
        await _note_changes(db, changed - {""}, last.position)
        return await _next_due(db, changes.clock)


async def _update_verdicts(
    db: Connection, batch: Batch, participants: dict[str, ParticipantChange]
) -> VerdictChanges:
    changes, verdicts = batch.result(Changes), VerdictChanges(batch.is_merged)
    contexts = EpisodeContexts(changes.profiles)
    await contexts.load(db, participants)

    affected = await messages_affected_by(db, participants.values(), contexts, changes.first_position)
    stored = sorted(changes.changed_messages | affected)
    # A page at a time, because a kind of agent may join an episode that is already long.
    for start in range(0, len(stored), _MESSAGES_AT_ONCE):
        page = await load_stored_messages(db, stored[start : start + _MESSAGES_AT_ONCE])
        await _reopen_after(db, await match_obligations(db, contexts, verdicts, again=page), verdicts)
    matched = await match_obligations(
        db,
        contexts,
        verdicts,
        new=changes.new_messages,
        with_changed_receipts=changes.receipts.messages,
        changed_follow_ups=await update_file_follow_ups(db, changes, contexts),
    )
    await _reopen_after(db, matched, verdicts)

    await reopening.reopen_episodes(db, list(participants), verdicts)
    await reopening.reopen_for_unseen_progress(db, changes.receipts.unmatched_at, verdicts)
    await reopening.reopen_for_gaps(db, changes, verdicts)
    await reopening.reopen_for_monitor(db, changes, batch.events, verdicts)
    await decide_overdue(db, changes, contexts, verdicts)
    return verdicts


async def _reopen_after(db: Connection, matched: Matched, verdicts: VerdictChanges) -> None:
    await reopening.reopen_for_progress(db, matched, verdicts)
    await reopening.reopen_for_unmatched_follow_ups(db, matched, verdicts)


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


async def _next_due(db: Connection, clock: Clock) -> datetime | None:
    """Dirty episodes need any watermark that is later than the last one."""
    deadline: datetime | None = await _NEXT_DEADLINE.value(db)
    if await any_dirty(db, clock.importing):
        soon = clock.latest_watermark + timedelta(microseconds=1)
        return min(soon, deadline or soon)
    return deadline
