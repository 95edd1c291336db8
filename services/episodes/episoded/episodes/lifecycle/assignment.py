"""Keeps the episode ranges, assigns messages by them, and moves stored messages when a range changes."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import and_, literal_column, or_

from episoded.episodes import tables
from episoded.episodes.decoding.messages import Message
from episoded.episodes.lifecycle.mentions import EpisodeNames, Origin, name_episodes
from episoded.episodes.lifecycle.ranges import (
    EpisodeRange,
    EpisodeRanges,
    Mention,
    MentionKind,
    execution_ranges,
    run_ranges,
)
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, take_new, update, upsert
from episoded.store.sql.statements import Statement

_MOVED_AT_ONCE = 5_000
# A first mention can only become earlier. A start message's time changes when a better delivery of it arrives.
_SAVE_MENTIONS = upsert(
    tables.execution_mentions,
    where=lambda stored, new: or_(
        new.at < stored.at, and_(stored.kind == literal_column(f"'{MentionKind.START}'"), new.at != stored.at)
    ),
    returning=["execution_id"],
)
_RUNS_OF = Statement(
    "select distinct run_id from execution_mentions where execution_id = any(:executions) and run_id <> ''"
)
_RELATED_MENTIONS = Statement("""
select * from execution_mentions where execution_id = any(
    cast(:executions as text[]) || array(select execution_id from execution_mentions where run_id = any(:runs)))
""")
_OF_NAMES = "execution_id = any(:executions) or (execution_id = '' and run_id = any(:runs))"
_LOAD_RANGES = Statement(f"select * from episode_ranges where {_OF_NAMES}")
_DELETE_RANGES = Statement(f"delete from episode_ranges where {_OF_NAMES} returning *")
_DELETE_OTHER_EPISODES = Statement(
    "delete from episodes where execution_id = any(:executions) and episode_id <> all(:kept)"
)
_SAVE_EPISODES = upsert(
    tables.episodes, EpisodeNames._fields, merge={"namespace": take_new, "run_id": take_new}
)
_MAY_MOVE = Statement("""
select position, episode_id, execution_id, namespace, run_id, sent_at from messages
where (episode_id = any(:episodes) or (episode_id is null and run_id = any(:runs))) and sent_at >= :since
""")
_MOVE = update(tables.messages, ["episode_id"])


@dataclass(slots=True)
class _StoredMessage:
    position: int
    episode_id: str | None
    execution_id: str | None
    namespace: str | None
    run_id: str | None
    sent_at: datetime


@dataclass
class RangeChanges:
    executions: set[str] = field(default_factory=set)
    """The execution ids that have a new or changed mention."""
    known_executions: set[str] = field(default_factory=set)
    """Those of them that had an episode before."""
    runs: set[str] = field(default_factory=set)
    """The runs that they name."""
    episodes: set[str] = field(default_factory=set)
    """Their episodes, each of which was made or named again."""
    moved_messages: set[int] = field(default_factory=set)
    """Stored messages that changed their episode."""
    shrunk_episodes: set[str] = field(default_factory=set)
    """The episodes that those messages left."""


class Names(NamedTuple):
    """The names by which something is assigned to an episode."""

    execution_id: str | None
    run_id: str | None


async def load_ranges(db: Connection, named: Iterable[Names | Message | _StoredMessage]) -> EpisodeRanges:
    """The ranges that are needed to assign these."""
    executions, runs = set(), set()
    for each in named:
        if each.execution_id:
            executions.add(each.execution_id)
        elif each.run_id:
            runs.add(each.run_id)
    if not executions and not runs:
        return EpisodeRanges(())
    return EpisodeRanges(await _LOAD_RANGES.objects(db, EpisodeRange, executions=executions, runs=runs))


async def assign(db: Connection, messages: Collection[Message] | Collection[_StoredMessage]) -> None:
    """Sets each message's `episode_id`."""
    episode_of = (await load_ranges(db, messages)).episode_of
    for each in messages:
        each.episode_id = episode_of(each.execution_id, each.namespace, each.run_id, each.sent_at)


async def update_ranges(db: Connection, mentions: dict[Mention, Origin], profiles: Profiles) -> RangeChanges:
    """Saves the mentions, and works out again the ranges and episodes of every execution that they change."""
    earliest = {mention.key: mention for mention in sorted(mentions, reverse=True)}
    changed = set(await _SAVE_MENTIONS.column(db, batch=earliest.values()))
    if not changed:
        return RangeChanges()
    runs = set(await _RUNS_OF.column(db, executions=changed))
    related = await _RELATED_MENTIONS.objects(db, Mention, executions=changed, runs=runs)
    before = set(await _DELETE_RANGES.objects(db, EpisodeRange, executions=changed, runs=runs))

    of_related = execution_ranges(related)
    executions = EpisodeRanges(of_related)
    of_changed = [each for each in of_related if each.execution_id in changed]
    after = {*of_changed, *run_ranges(related, runs, executions)}
    readers = {
        each.execution_id: profiles.in_force(origin.live) for each, origin in reversed(mentions.items())
    }
    episodes = name_episodes(of_changed, related, executions, readers)

    await copy(db, tables.episode_ranges, after)
    known = {each.execution_id for each in before} - {""}
    changes = RangeChanges(changed, known, runs, {each.episode_id for each in episodes})
    if known:
        await _DELETE_OTHER_EPISODES.run(db, executions=known, kept=changes.episodes)
    await _SAVE_EPISODES.run(db, batch=episodes)
    if altered := before ^ after:
        names = {each.name for each in altered}
        sources = {each.episode_id for each in before if each.name in names}
        # The first range of a new execution reaches back for ever, but no stored message can name that execution.
        since = min(
            (each.since for each in altered if each.run_id or each.execution_id in known), default=None
        )
        if since:
            await _move_messages(db, changes, sources, since)
    return changes


async def _move_messages(db: Connection, changes: RangeChanges, sources: set[str], since: datetime) -> None:
    cursor = await _MAY_MOVE.cursor(db, episodes=sources, runs=changes.runs, since=since)
    while page := [_StoredMessage(**row) for row in await cursor.fetch(_MOVED_AT_ONCE)]:
        was_in = {each.position: each.episode_id for each in page}
        await assign(db, page)
        moved = [each for each in page if each.episode_id != was_in[each.position]]
        await _MOVE.run(db, batch=moved)
        changes.moved_messages.update(each.position for each in moved)
        changes.shrunk_episodes.update(filter(None, (was_in[each.position] for each in moved)))
