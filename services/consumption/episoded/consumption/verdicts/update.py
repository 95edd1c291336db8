"""Brings the verdicts up to date with one batch."""

from collections.abc import Collection

from episoded.consumption.verdicts import reopening
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.follow_ups import update_file_follow_ups
from episoded.consumption.verdicts.matching import Matched, load_stored_messages, match_obligations
from episoded.consumption.verdicts.offsets import messages_concerned_by
from episoded.consumption.verdicts.overdue import decide_overdue
from episoded.consumption.verdicts.participants import ParticipantChange, messages_affected_by
from episoded.consumption.verdicts.receipts import copies_with_new_publishers
from episoded.consumption.verdicts.storage import VerdictChanges
from episoded.consumption.verdicts.unreadable import save_unreadable
from episoded.episodes.changes import Changes
from episoded.store.database import Connection
from episoded.store.projector.batches import Batch

_MESSAGES_AT_ONCE = 5_000


async def update_verdicts(
    db: Connection,
    batch: Batch,
    contexts: EpisodeContexts,
    participants: dict[str, ParticipantChange],
    *,
    interrupted_messages: set[int],
    with_changed_gaps: Collection[str],
) -> VerdictChanges:
    """Matches new evidence, reopens what the news may overturn, and decides what is overdue."""
    changes, verdicts = batch.result(Changes), VerdictChanges(batch.is_merged)
    await contexts.load(db, participants)
    affected = await messages_affected_by(db, participants.values(), contexts, changes)
    stored = sorted(changes.changed_messages | affected)
    # A page at a time, because a kind of agent may join an episode that is already long.
    for start in range(0, len(stored), _MESSAGES_AT_ONCE):
        page = await load_stored_messages(db, stored[start : start + _MESSAGES_AT_ONCE])
        await _reopen_after(db, await match_obligations(db, contexts, verdicts, again=page), verdicts)
    # Likewise, because one commit may pass a whole topic.
    passed = await messages_concerned_by(db, changes.groups)
    for start in range(_MESSAGES_AT_ONCE, len(passed), _MESSAGES_AT_ONCE):
        some = passed[start : start + _MESSAGES_AT_ONCE]
        await _reopen_after(
            db, await match_obligations(db, contexts, verdicts, with_changed_offsets=some), verdicts
        )
    matched = await match_obligations(
        db,
        contexts,
        verdicts,
        new=changes.new_messages,
        with_changed_receipts=changes.receipts.messages
        | interrupted_messages
        | await copies_with_new_publishers(db, changes),
        with_changed_offsets=passed[:_MESSAGES_AT_ONCE],
        changed_follow_ups=await update_file_follow_ups(db, changes, contexts),
    )
    await _reopen_after(db, matched, verdicts)

    await reopening.reopen_for_participants(db, participants.values(), contexts, changes, verdicts)
    await reopening.reopen_episodes(db, with_changed_gaps, verdicts)
    await reopening.reopen_for_unseen_progress(db, changes.receipts.unmatched_at, verdicts)
    await reopening.reopen_for_gaps(db, changes, verdicts)
    await reopening.reopen_for_subscribers(db, changes, verdicts)
    await reopening.reopen_for_groups(db, changes.groups, verdicts)
    await reopening.reopen_for_recorders(db, changes, verdicts)
    unreadable_at = await save_unreadable(db, batch.events, changes.rejected)
    await reopening.reopen_for_unreadable(db, changes, unreadable_at, verdicts)
    await reopening.reopen_for_monitor(db, changes, batch.other_than_messages, verdicts)
    await decide_overdue(db, changes, contexts, verdicts)
    return verdicts


async def _reopen_after(db: Connection, matched: Matched, verdicts: VerdictChanges) -> None:
    await reopening.reopen_for_progress(db, matched, verdicts)
    await reopening.reopen_for_unmatched_follow_ups(db, matched, verdicts)
