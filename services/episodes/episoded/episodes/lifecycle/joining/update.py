"""Places the messages that name no episode, and places again those that a batch's news concerns."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime

from episoded.capture.parsing.times import BEGINNING
from episoded.episodes import tables
from episoded.episodes.decoding.messages import Reported
from episoded.episodes.lifecycle.assignment import RangeChanges
from episoded.episodes.lifecycle.joining import storage
from episoded.episodes.lifecycle.joining.causes import update_causes
from episoded.episodes.lifecycle.joining.rules import (
    NAMED,
    RANKS_IN_A_DEPTH,
    UNPLACED,
    Seeker,
    place,
    rank_through,
)
from episoded.episodes.lifecycle.joining.storage import Change, LinkRow
from episoded.episodes.messages.pairing import ref_of
from episoded.episodes.messages.repeats import Identified
from episoded.schemas.records import MessageSent
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete_by
from episoded.store.sql.statements import Statement

_IN_USE = Statement("""
select exists (select from sends where cause_ref is not null) as causes,
       exists (select from message_links) as links, exists (select from message_links where not offers) as refs
""")
_DELETE_LINKS = delete_by(tables.message_links.c.message)


async def join_episodes(
    db: Connection, identified: Identified, records: list[Reported], ranges: RangeChanges, first_position: int
) -> None:
    """Runs once the batch's messages and sends are saved. Adds to `ranges` the stored messages that it moves."""
    messages = identified.messages.values()
    if not (messages or records or identified.aliases or ranges.moved_messages):
        return
    (in_use,) = await _IN_USE.rows(db)
    new_links = [LinkRow.of(link, m.position, m.sent_at, m.episode_id) for m in messages for link in m.links]
    if not (new_links or in_use["links"] or in_use["causes"]):
        return
    rewritten = identified.rewritten
    old_links = await _DELETE_LINKS.objects(db, LinkRow, values=rewritten) if rewritten else []
    await copy(db, tables.message_links, new_links)
    await storage.copy_places_to_links(db, ranges.moved_messages)
    with_new_causes = await update_causes(db, _digests(identified, records)) if in_use["causes"] else {}
    ranges.joined_by += [(message, record) for message, record in with_new_causes.items() if record]

    joining = _Joining(db)
    stored = {each for each in with_new_causes if each < first_position} | rewritten | ranges.moved_messages
    withdrawn = [_change(each.value, each.precedence) for each in old_links if each.offers]
    pending = await joining.withdraw(stored, withdrawn)
    pending |= {each.message for each in new_links if each.link_rank == UNPLACED} | with_new_causes.keys()
    offered = [
        _change(each.value, each.precedence, since=each.sent_at) for each in new_links if each.depth == 0
    ]
    if in_use["refs"]:
        offered += [_change(m.digest, since=m.sent_at) for m in messages if m.digest and m.episode_id]
        offered += [_change(alias.ref) for alias in identified.aliases]
    pending |= await storage.seekers_concerned_by(db, offered)
    while pending:
        pending = await joining.place_again(pending)

    for position, episode in joining.episodes_now.items():
        if message := identified.messages.get(position):
            message.episode_id = episode
            if through := joining.through.get(position):
                ranges.joined_by.append((position, through))
        elif episode != (before := joining.episodes_before[position]):
            ranges.moved_messages.add(position)
            ranges.shrunk_episodes.update(filter(None, [before]))


def _digests(identified: Identified, records: list[Reported]) -> set[bytes]:
    """Of the bodies whose messages or send records are new."""
    digests = {each.digest for each in identified.messages.values()} | {
        each.ref for each in identified.aliases
    }
    digests |= {ref_of(None, r.sent_sha256, r.body) for r, _ in records if isinstance(r, MessageSent)}
    return set(filter(None, digests))


def _change(value: bytes, precedence: int = 0, depth: int = 0, since: datetime = BEGINNING) -> Change:
    return Change(value, rank_through(depth, precedence), since)


def _changes(seeker: Seeker, rank: int, since: datetime = BEGINNING) -> Iterator[Change]:
    return (
        _change(each.value, each.precedence, rank // RANKS_IN_A_DEPTH, since) for each in seeker.offered()
    )


class _Joining:
    """One batch's work. Each step leaves the tables as its results say, so that the next can read them."""

    def __init__(self, db: Connection) -> None:
        self._db = db
        self.episodes_before: dict[int, str | None] = {}
        self.episodes_now: dict[int, str | None] = {}
        self.through: dict[int, int] = {}

    async def withdraw(self, positions: Collection[int], changes: list[Change]) -> set[int]:
        """Unplaces all that may have joined through these messages, lest they hold each other in an episode."""
        seen = set(positions)
        loaded = await storage.load_messages(self._db, positions)
        changes = changes + [change for each in loaded for change in _changes(each, NAMED)]
        while changes or loaded:
            await self._unplace(loaded)
            found = await storage.seekers_concerned_by(self._db, changes) - seen
            seen |= found
            loaded = await storage.load_messages(self._db, found)
            changes = [
                change for each in loaded if each.episode_id for change in _changes(each, each.link_rank)
            ]
        return seen

    async def place_again(self, positions: set[int]) -> set[int]:
        """Returns the other messages that the result concerns."""
        seekers = [
            each for each in await storage.load_messages(self._db, positions) if each.link_rank != NAMED
        ]
        before = {each.position: (each.episode_id, each.link_rank) for each in seekers}
        await self._unplace(seekers)
        placements = place(seekers, await storage.load_offers(self._db, seekers))
        placed = [each for each in seekers if each.position in placements]
        changes: list[Change] = []
        for each in placed:
            way = placements[each.position]
            each.episode_id, each.link_rank = way.episode_id, way.link_rank
            self.episodes_now[each.position], self.through[each.position] = way.episode_id, way.through
            if before[each.position] != (each.episode_id, each.link_rank):
                changes += _changes(each, each.link_rank, each.sent_at)
        await storage.save_places(self._db, placed)
        return await storage.seekers_concerned_by(self._db, changes) - positions

    async def _unplace(self, messages: Iterable[Seeker]) -> None:
        joined = []
        for each in messages:
            self.episodes_before.setdefault(each.position, each.episode_id)
            if each.link_rank not in (NAMED, UNPLACED):
                each.episode_id, each.link_rank = None, UNPLACED
                self.episodes_now[each.position] = None
                joined.append(each)
        await storage.save_places(self._db, joined)
