"""Makes the obligations of messages, and matches each with its receipts and follow-ups."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from episoded.consumption.rules.attempts import Publisher, Work, evidence_of, group_attempts, pool_receipts
from episoded.consumption.rules.evidence import NO_EVIDENCE, Evidence, FollowUp, Receipt
from episoded.consumption.rules.expectations import StoredMessage
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.rules.offsets import Commit
from episoded.consumption.rules.replies import assign_follow_ups
from episoded.consumption.rules.verdicts import decide
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.equal_bodies import save_anchors
from episoded.consumption.verdicts.follow_ups import (
    load_follow_ups,
    remove_follow_ups_of,
    save_follow_ups,
)
from episoded.consumption.verdicts.making import obligations_and_follow_ups
from episoded.consumption.verdicts.offsets import load_commits
from episoded.consumption.verdicts.peers import Peers, load_peers
from episoded.consumption.verdicts.receipts import load_publishers, load_receipts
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


@dataclass
class Matched:
    """What one round of matching changed. `reopening.py` works out which deadlines that may move."""

    removed: list[Obligation] = field(default_factory=list)
    """The former obligations of the messages that were made again."""
    new: list[Obligation] = field(default_factory=list)
    updated: list[Obligation] = field(default_factory=list)
    """Stored obligations whose evidence changed: both the old version and the new."""
    new_follow_ups: list[FollowUp] = field(default_factory=list)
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
    with_changed_offsets: Collection[int] = (),
    changed_follow_ups: Sequence[FollowUp] = (),
) -> Matched:
    """Makes the obligations of `new` messages and of stored ones `again`, and updates any whose evidence changed."""
    positions = {message.position for message in again}
    messages: list[Message | StoredMessage] = [*new, *again]
    await contexts.load(db, [message.episode_id for message in messages])
    removed_follow_ups = await remove_follow_ups_of(db, positions)
    matched = Matched(removed=await remove_obligations_of(db, positions, changes))
    matched.new, matched.new_follow_ups = obligations_and_follow_ups(messages, contexts)

    peers = await load_peers(
        db,
        new=matched.new,
        removed=matched.removed,
        of_messages={*with_changed_receipts, *with_changed_offsets}.difference(each.position for each in new),
        new_follow_ups=matched.new_follow_ups,
        changed_follow_ups=[*changed_follow_ups, *removed_follow_ups],
    )
    follow_ups = await load_follow_ups(db, peers.groups, matched.new_follow_ups)
    await save_follow_ups(db, matched.new_follow_ups)
    receipts = await load_receipts(
        db, {*with_changed_receipts, *positions}, {each.message for each in peers.stored}, contexts, changes
    )
    publishers = await load_publishers(db, [*matched.new, *peers.stored], contexts)
    commits = await load_commits(db, [*matched.new, *peers.stored])

    old, updated = [], []
    is_stored = set(map(id, peers.stored))
    for each, evidence, work in _evidence(peers, follow_ups, receipts, publishers, commits, changes):
        if commits and (commit := commits.get((each.message, each.expectation))):
            evidence = evidence._replace(committed_at=commit.at, commit_doubt=commit.doubt)
        if id(each) not in is_stored:
            if evidence is not NO_EVIDENCE:
                changes.note_matched(_update(each, evidence), work.receipts, work.follow_up)
        elif evidence != Evidence.of(each):
            old.append(each)
            updated.append(_update(each.copy(), evidence))
            changes.note_matched(updated[-1], work.receipts, work.follow_up)

    await replace_obligations(db, old, matched.new + updated, changes)
    await save_anchors(db, peers.to_anchor, peers.groups, receipts)
    matched.updated, matched.match_keys = old + updated, peers.match_keys
    return matched


def _evidence(
    peers: Peers,
    follow_ups: Sequence[Sequence[FollowUp]],
    receipts: Mapping[int, Sequence[Receipt]],
    publishers: Mapping[int, Publisher],
    commits: Mapping[tuple[int, int], Commit],
    changes: VerdictChanges,
) -> Iterator[tuple[Obligation, Evidence, Work]]:
    """`follow_ups` holds those of each group of peers."""
    for group, candidates in zip(peers.groups, follow_ups, strict=True):
        works, strays = group_attempts(group)
        for each in strays:
            yield each, Evidence(copy_of_at=each.received_at), Work([])
        if not works:
            continue
        for work in works:
            pool_receipts(work, receipts, publishers)
            if commits:
                found = (commits.get((each.message, each.expectation)) for each in work.deciding_messages)
                work.committed_at = min((each.at for each in found if each and not each.doubt), default=None)
        assign_follow_ups(works, candidates)
        changes.note_peers(works, candidates)
        for work in works:
            for each, evidence in evidence_of(work, receipts, publishers):
                yield each, evidence, work
            retries = {each.message for each in work.retries}
            for each in work.copies:
                # A retry shows that the consumer is at work, and so gives it more time.
                progress_at = each.received_at if each.message in retries else None
                yield each, Evidence(progress_at=progress_at, copy_of_at=work.attempts[0].received_at), work


def _update(obligation: Obligation, evidence: Evidence) -> Obligation:
    evidence.put_in(obligation)
    decide(obligation).put_in(obligation)
    return obligation
