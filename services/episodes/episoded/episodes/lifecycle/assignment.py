"""Keeps the episode ranges, assigns messages by them, and moves stored messages when a range changes."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from episoded.episodes import tables
from episoded.episodes.decoding.messages import Message
from episoded.episodes.lifecycle.mentions import EpisodeNames, Origin, name_episodes
from episoded.episodes.lifecycle.ranges import (
    EpisodeRange,
    EpisodeRanges,
    Mention,
    execution_ranges,
    run_ranges,
)
from episoded.episodes.lifecycle.related import WINDOW, load_related
from episoded.episodes.lifecycle.windows import window_at
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete_by, names, take_new, update, upsert
from episoded.store.sql.statements import Statement

_MOVED_AT_ONCE = 5_000
_KEY = list(tables.execution_mentions.primary_key)
# The subquery sees the table as it was before the statement.
_SAVE_MENTIONS = Statement(
    f"""
    insert into execution_mentions as m select * from :batch
    on conflict on constraint execution_mentions_pkey do update set at = excluded.at where excluded.at < m.at
    returning {names(_KEY, "m")},
              (select at from execution_mentions old where ({names(_KEY, "old")}) = ({names(_KEY, "m")}))
    """,
    list(tables.execution_mentions.c),
)
_LOAD_RANGES = Statement(
    "select * from episode_ranges where execution_id = any(:executions) or (execution_id = '' and run_id = any(:runs))"
)
_OF_RUN = "r.execution_id = '' and (r.run_id, r.namespace) = (batch.run_id, batch.namespace)"
_RUN_RANGES_IN_FORCE = Statement(
    f"""
    select found.* from :batch cross join lateral (
        (select * from episode_ranges r where {_OF_RUN} and r.since <= batch.first_at order by r.since desc limit 1)
        union all
        select * from episode_ranges r where {_OF_RUN} and r.since > batch.first_at and r.since <= batch.last_at) found
    """,
    [*tables.episode_ranges.c["run_id", "namespace"], *tables.episodes.c["first_at", "last_at"]],
)
_DELETE_EXECUTION_RANGES = delete_by(tables.episode_ranges.c.execution_id)
_DELETE_RUN_RANGES = Statement(
    """
    delete from episode_ranges r using :batch
    where r.execution_id = '' and r.run_id = batch.run_id and r.since between batch.since and batch.until
    returning r.*
    """,
    WINDOW,
)
_DELETE_OTHER_EPISODES = Statement(
    "delete from episodes where execution_id = any(:executions) and episode_id <> all(:kept)"
)
_SAVE_EPISODES = upsert(
    tables.episodes, EpisodeNames._fields, merge={"namespace": take_new, "run_id": take_new}
)
_MAY_MOVE = Statement("""
select position, episode_id, execution_id, namespace, run_id, sent_at, link_rank from messages
where (episode_id = any(:episodes) or ((episode_id is null or link_rank is not null) and run_id = any(:runs)))
  and sent_at >= :since
""")
_MOVE = update(tables.messages, ["episode_id", "link_rank"])


@dataclass(slots=True)
class _StoredMessage:
    position: int
    episode_id: str | None
    execution_id: str | None
    namespace: str | None
    run_id: str | None
    sent_at: datetime
    link_rank: int | None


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
    joined_by: list[tuple[int, int]] = field(default_factory=list)
    """Positions of the messages that joined by a link or a cause, each with that of an event that showed the way."""


class Names(NamedTuple):
    """The names by which something is assigned to an episode."""

    execution_id: str | None
    run_id: str | None


class _RunPeriod(NamedTuple):
    run_id: str
    namespace: str
    first_at: datetime
    last_at: datetime


async def load_ranges(db: Connection, named: Iterable[Names]) -> EpisodeRanges:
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
    sent: dict[tuple[str, str], list[datetime]] = defaultdict(list)
    for each in messages:
        if each.run_id and not each.execution_id:
            sent[each.run_id, each.namespace or ""].append(each.sent_at)
    periods = [_RunPeriod(*name, min(times), max(times)) for name, times in sent.items()]
    ranges = await _RUN_RANGES_IN_FORCE.objects(db, EpisodeRange, batch=periods)
    if executions := {each.execution_id for each in messages if each.execution_id}:
        ranges += await _LOAD_RANGES.objects(db, EpisodeRange, executions=executions, runs=())
    episode_of = EpisodeRanges(ranges).episode_of
    for each in messages:
        each.episode_id = episode_of(each.execution_id, each.namespace, each.run_id, each.sent_at)


async def update_ranges(db: Connection, mentions: dict[Mention, Origin], profiles: Profiles) -> RangeChanges:
    """Saves the mentions, and works out again the ranges and episodes of every execution that they change."""
    earliest = {mention.key: mention for mention in sorted(mentions, reverse=True)}
    saved = await _SAVE_MENTIONS.rows(db, batch=earliest.values())
    changed = {row["execution_id"] for row in saved}
    if not changed:
        return RangeChanges()
    related, windows = await load_related(db, changed, [Mention(*row) for row in saved if row["at"]])
    runs = {each.run_id for each in windows}
    before = set(await _DELETE_EXECUTION_RANGES.objects(db, EpisodeRange, values=changed))
    before.update(await _DELETE_RUN_RANGES.objects(db, EpisodeRange, batch=windows))

    of_related = execution_ranges(related)
    executions = EpisodeRanges(of_related)
    of_changed = [each for each in of_related if each.execution_id in changed]
    after = {
        *of_changed,
        *(
            each
            for each in run_ranges(related, runs, executions)
            if window_at(windows, each.run_id, each.since)
        ),
    }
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
        altered_names = {each.name for each in altered}
        sources = {each.episode_id for each in before if each.name in altered_names}
        # A range from before the first change has been cut short, and it belongs to one of these.
        sources.update(each.episode_id for each in of_related if each.execution_id not in changed)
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
        # One that joined by a link stays until its own names place it; `joining/` moves it otherwise.
        moved = [
            each for each in page if each.episode_id != (None if each.link_rank else was_in[each.position])
        ]
        for each in moved:
            each.link_rank = None
        await _MOVE.run(db, batch=moved)
        changes.moved_messages.update(each.position for each in moved)
        changes.shrunk_episodes.update(filter(None, (was_in[each.position] for each in moved)))
        if len(page) < _MOVED_AT_ONCE:
            return
