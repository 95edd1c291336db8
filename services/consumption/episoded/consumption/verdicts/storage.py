"""Saves obligations, and keeps account of what one batch did to them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.consumption import tables
from episoded.consumption.rules.attempts import Work
from episoded.consumption.rules.evidence import FollowUp, Receipt
from episoded.consumption.rules.fault_changes import FaultChanges
from episoded.consumption.rules.obligations import FAULTS, Obligation, Verdict, WaitingFor
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete, delete_by, upsert

_DELETE_OF_MESSAGES = delete_by(tables.obligations.c.message)
_DELETE_COPIES = delete_by(tables.copies.c.message)
_ENQUEUE = upsert(tables.deadline_queues, where=lambda stored, new: new.due_at < stored.due_at)


class Queue(NamedTuple):
    """A row of `deadline_queues`."""

    namespace: str
    consumer: str
    within: timedelta
    live: bool
    due_at: datetime


class MatchedObligation(NamedTuple):
    obligation: Obligation
    receipts: Sequence[Receipt]
    follow_up: FollowUp | None


@dataclass
class VerdictChanges:
    is_merged: bool
    episodes: set[str] = field(default_factory=set)
    """Those in which any obligation changed. '' stands for messages in no episode."""
    dirty_episodes: set[str] = field(default_factory=set)
    """Those among them in which a fault changed."""
    withdrawn_faults: set[tuple[object, ...]] = field(default_factory=set)
    """Faults that were removed, and not saved again."""
    faults: FaultChanges = field(default_factory=FaultChanges)
    first_unknown_at: dict[str, datetime] = field(default_factory=dict)
    """By episode: the earliest deadline among the verdicts that became `unknown`."""
    matched: list[MatchedObligation] = field(default_factory=list)
    """The obligations whose evidence changed. Filled only in a merged batch."""
    drop_reports: set[int] = field(default_factory=set)
    """Positions of the heartbeats that report newly dropped records."""
    shared: list[tuple[Sequence[Work], Sequence[FollowUp]]] = field(default_factory=list)
    """Work and follow-ups of each group of peers that has several members, or a copy. Only in a merged batch."""

    def note_peers(self, works: Sequence[Work], follow_ups: Sequence[FollowUp]) -> None:
        first = works[0]
        if self.is_merged and (
            len(works) > 1 or len(first.attempts) > 1 or first.copies or first.dead_letters
        ):
            self.shared.append((works, follow_ups))

    def note_matched(
        self, obligation: Obligation, receipts: Sequence[Receipt], follow_up: FollowUp | None
    ) -> None:
        if self.is_merged:
            self.matched.append(MatchedObligation(obligation, receipts, follow_up))

    def note_removed(self, obligations: Iterable[Obligation]) -> None:
        for each in obligations:
            self.episodes.add(each.episode_id)
            if each.verdict in FAULTS:
                self.dirty_episodes.add(each.episode_id)
                self.withdrawn_faults.add(_fault(each))
                self.faults.note(each, saved=False)

    def note_saved(self, obligations: Iterable[Obligation]) -> None:
        for each in obligations:
            self.episodes.add(each.episode_id)
            if each.verdict in FAULTS:
                self.dirty_episodes.add(each.episode_id)
                self.withdrawn_faults.discard(_fault(each))
                self.faults.note(each, saved=True)
            elif each.verdict == Verdict.UNKNOWN:
                due = each.earliest_deadline
                self.first_unknown_at[each.episode_id] = min(
                    due, self.first_unknown_at.get(each.episode_id, due)
                )


def _fault(obligation: Obligation) -> tuple[object, ...]:
    return obligation.message, obligation.expectation, obligation.episode_id, obligation.verdict


async def remove_obligations_of(
    db: Connection, messages: Collection[int], changes: VerdictChanges
) -> list[Obligation]:
    if not messages:
        return []
    removed = await _DELETE_OF_MESSAGES.objects(db, Obligation, values=messages)
    changes.note_removed(removed)
    return removed + await _DELETE_COPIES.objects(db, Obligation, values=messages)


async def replace_obligations(
    db: Connection, old: Collection[Obligation], new: Collection[Obligation], changes: VerdictChanges
) -> None:
    """Those that wait for their deadline are put in their queue."""
    await delete(db, tables.copies, [each for each in old if each.copy_of_at])
    await copy(db, tables.copies, [each for each in new if each.copy_of_at])
    old, new = ([each for each in rows if not each.copy_of_at] for rows in (old, new))
    await delete(db, tables.obligations, old)
    await copy(db, tables.obligations, new)
    changes.note_removed(old)
    changes.note_saved(new)
    oldest: dict[tuple[str, str, timedelta, bool], datetime] = {}
    for each in new:
        if each.waiting_for == WaitingFor.DEADLINE:
            queue = (each.namespace, each.consumer, each.within, each.live)
            oldest[queue] = min(each.earliest_deadline, oldest.get(queue, each.earliest_deadline))
    await _ENQUEUE.run(db, batch=[Queue(*queue, due_at) for queue, due_at in oldest.items()])
