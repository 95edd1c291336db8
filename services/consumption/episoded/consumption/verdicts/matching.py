"""Makes the obligations of messages, and matches each with its receipts and follow-ups."""

from collections.abc import Collection, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace

from episoded.consumption import tables
from episoded.consumption.rules.evidence import (
    NO_EVIDENCE,
    Evidence,
    FollowUp,
    Receipt,
    earliest_follow_up,
    match_evidence,
)
from episoded.consumption.rules.expectations import StoredMessage
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.rules.verdicts import decide
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.follow_ups import (
    StoredFollowUp,
    first_follow_ups,
    remove_follow_ups_of,
    save_message_follow_ups,
)
from episoded.consumption.verdicts.receipts import load_receipts
from episoded.consumption.verdicts.storage import (
    VerdictChanges,
    remove_obligations_of,
    replace_obligations,
)
from episoded.episodes.decoding.messages import Message
from episoded.store.database import Connection
from episoded.store.sql.derived import names
from episoded.store.sql.statements import Statement

_STORED_MESSAGES = Statement(
    f"select {names(StoredMessage._fields, 'm')} from message_payloads m where position = any(:positions)"
)
_OF_MESSAGES = Statement("select * from obligations where message = any(:messages)")
# A follow-up counts in its original's episode, or where either of them has none.
_OF_FOLLOW_UPS = Statement(
    """
    select o.* from :batch
    join obligations o on o.match_key = batch.match_key and o.episode_id in (batch.episode_id, '')
    """,
    [tables.follow_ups.c.match_key, tables.follow_ups.c.episode_id],
)
_OF_MATCH_KEYS = Statement("select * from obligations where match_key = any(:keys)")


@dataclass
class Matched:
    """What one round of matching changed. `reopening.py` works out which deadlines that may move."""

    removed: list[Obligation] = field(default_factory=list)
    """The former obligations of the messages that were made again."""
    new: list[Obligation] = field(default_factory=list)
    updated: list[Obligation] = field(default_factory=list)
    """Stored obligations whose evidence changed: both the old version and the new."""
    new_follow_ups: list[StoredFollowUp] = field(default_factory=list)
    match_keys: set[bytes | None] = field(default_factory=set)
    """Of all the obligations that were looked at."""


async def load_stored_messages(db: Connection, positions: Collection[int]) -> list[StoredMessage]:
    return await _STORED_MESSAGES.objects(db, StoredMessage, positions=positions)


async def match_obligations(
    db: Connection,
    contexts: EpisodeContexts,
    changes: VerdictChanges,
    *,
    new: Sequence[Message] = (),
    again: Sequence[StoredMessage] = (),
    with_changed_receipts: Collection[int] = (),
    changed_follow_ups: Sequence[StoredFollowUp] = (),
) -> Matched:
    """Makes the obligations of `new` messages and of stored ones `again`, and updates any whose evidence changed."""
    positions = {message.position for message in again}
    messages: list[Message | StoredMessage] = [*new, *again]
    await contexts.load(db, [message.episode_id for message in messages])
    removed_follow_ups = await remove_follow_ups_of(db, positions)
    matched = Matched(removed=await remove_obligations_of(db, positions, changes))
    matched.new_follow_ups = await save_message_follow_ups(db, messages, contexts)
    for message in messages:
        context = contexts.of(message.episode_id, message.live)
        matched.new += context.expectations.obligations(message, context.workflow, context.participants)

    follow_ups = [*changed_follow_ups, *removed_follow_ups, *matched.new_follow_ups]
    stored = await _load_obligations(db, with_changed_receipts, follow_ups)
    receipts = await load_receipts(
        db, {*with_changed_receipts, *positions}, {each.message for each in stored}, contexts, changes
    )
    first = await first_follow_ups(
        db, [_as_sought(each, receipts.get(each.message)) for each in (*matched.new, *stored)]
    )

    def evidence_for(each: Obligation) -> tuple[Sequence[Receipt], FollowUp | None]:
        return receipts.get(each.message, ()), first.get((each.message, each.expectation))

    for each in matched.new:
        found = evidence_for(each)
        if (evidence := match_evidence(each, *found)) is not NO_EVIDENCE:
            changes.note_matched(_update(each, evidence), *found)
    old, updated = [], []
    for each in stored:
        if (evidence := match_evidence(each, *evidence_for(each))) != Evidence.of(each):
            old.append(each)
            updated.append(_update(copy(each), evidence))
            changes.note_matched(updated[-1], *evidence_for(each))

    await replace_obligations(db, old, matched.new + updated, changes)
    matched.updated, matched.match_keys = old + updated, {each.match_key for each in (*matched.new, *stored)}
    return matched


def _as_sought(obligation: Obligation, receipts: list[Receipt] | None) -> Obligation:
    not_before = earliest_follow_up(obligation, receipts) if receipts else obligation.not_before
    return obligation if not_before == obligation.not_before else replace(obligation, not_before=not_before)


def _update(obligation: Obligation, evidence: Evidence) -> Obligation:
    evidence.put_in(obligation)
    decide(obligation).put_in(obligation)
    return obligation


async def _load_obligations(
    db: Connection, messages: Collection[int], follow_ups: Iterable[StoredFollowUp]
) -> list[Obligation]:
    """Those of these messages, and those that these follow-ups may serve."""
    distinct = {(each.match_key, each.episode_id): each for each in follow_ups}.values()
    found = await _OF_FOLLOW_UPS.objects(db, Obligation, batch=[each for each in distinct if each.episode_id])
    if keys := [each.match_key for each in distinct if not each.episode_id]:
        found += await _OF_MATCH_KEYS.objects(db, Obligation, keys=keys)
    if messages:
        found += await _OF_MESSAGES.objects(db, Obligation, messages=messages)
    return list({(each.message, each.expectation): each for each in found}.values())
