"""Adds a batch's numbered messages and totals to their episodes' tallies."""

from collections.abc import Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from episoded.consumption import tables
from episoded.consumption.rules.counts import Tally, as_number, numbering_problem
from episoded.consumption.rules.expectations import StoredMessage
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.episodes.changes import Changes
from episoded.episodes.decoding.messages import Message
from episoded.episodes.decoding.selectors import selector, value_selector
from episoded.schemas.profile import Count
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete, names, select_by
from episoded.store.sql.statements import Statement

_MESSAGES_AT_ONCE = 5_000
_compiled = lru_cache(256)(selector)
_STORED = select_by(tables.tallies.c.episode_id)
_EPISODES_OF = Statement("""
select distinct episode_id from messages where position = any(:positions) and episode_id is not null
""")
_ALL_COUNTED = Statement(f"""
select {names(StoredMessage._fields, "m")} from message_payloads m
where episode_id = :episode and msg_type = any(:types) order by position
""")


class CountedType(NamedTuple):
    tally: Tally
    entry: Count
    """Of the profile."""


@dataclass
class TallyChanges:
    episodes: set[str] = field(default_factory=set)
    revisions: set[int | None] = field(default_factory=set)
    """Positions of messages that may have filled a hole; None where a count can no longer be trusted."""


async def with_counts(db: Connection, episodes: Collection[str], contexts: EpisodeContexts) -> list[str]:
    """Those whose profile counts any type of message."""
    await contexts.load(db, episodes)
    return [each for each in episodes if contexts.of(each, live=False).expectations.counts]


async def load_tallies(
    db: Connection, episodes: Collection[str], contexts: EpisodeContexts
) -> dict[str, list[CountedType]]:
    """By episode, each with the profile's entry for it."""
    counted = await with_counts(db, episodes, contexts)
    stored = await _STORED.objects(db, Tally, values=counted) if counted else []
    found: dict[str, list[CountedType]] = {}
    for tally in stored:
        if count := contexts.of(tally.episode_id, live=False).expectations.counts.get(tally.msg_type):
            found.setdefault(tally.episode_id, []).append(CountedType(tally, count))
    return found


async def update_tallies(db: Connection, batch: Changes, contexts: EpisodeContexts) -> TallyChanges:
    """A tally can only be added to. So an episode that gains or loses a stored message is tallied again."""
    again = set(batch.ranges.shrunk_episodes)
    if batch.changed_messages:
        again.update(await _EPISODES_OF.column(db, positions=batch.changed_messages))
    added_to = {message.episode_id for message in batch.new_messages} - again - {None}
    await contexts.load(db, again | added_to)
    types_in = {each: contexts.of(each, live=False).expectations.counted_types for each in added_to}
    counted = [each for each in batch.new_messages if each.msg_type in types_in.get(each.episode_id, ())]
    changes = TallyChanges(again | {message.episode_id or "" for message in counted})
    if not changes.episodes:
        return changes
    before = await _STORED.objects(db, Tally, values=changes.episodes)
    tallies = {
        (each.episode_id, each.msg_type): deepcopy(each) for each in before if each.episode_id not in again
    }
    for episode in again:
        types = contexts.of(episode, live=False).expectations.counted_types
        cursor = await _ALL_COUNTED.cursor(db, episode=episode, types=types)
        while page := await cursor.fetch(_MESSAGES_AT_ONCE):
            _add(tallies, [StoredMessage(**row) for row in page], contexts, set())
    _add(tallies, sorted(counted, key=lambda message: message.position), contexts, changes.revisions)

    await delete(db, tables.tallies, before)
    await copy(db, tables.tallies, tallies.values())
    old = {(each.episode_id, each.msg_type): each for each in before}
    for key, tally in tallies.items():
        count = contexts.of(tally.episode_id, live=False).expectations.counts[tally.msg_type]
        if _is_spoilt(tally, count) and not (key in old and _is_spoilt(old[key], count)):
            changes.revisions.add(None)
    return changes


def _is_spoilt(tally: Tally, count: Count) -> bool:
    """Whether it may have shown a hole that can no longer be trusted."""
    lost_its_total = tally.total_at is not None and tally.total is None
    return lost_its_total or bool((tally.firsts or tally.total) and numbering_problem(tally, count))


def _add(
    tallies: dict[tuple[str, str], Tally],
    messages: Iterable[Message | StoredMessage],
    contexts: EpisodeContexts,
    out_of_order: set[int | None],
) -> None:
    for message in messages:
        episode = message.episode_id or ""
        for count in contexts.of(episode, message.live).expectations.counts.values():
            tally = tallies.get((episode, count.message)) or Tally(episode, count.message)
            if message.msg_type == count.message:
                number = _number_of(message, count)
                if tally.total_at or (tally.lasts and number is not None and number < tally.lasts[-1]):
                    out_of_order.add(message.position)
                tally.add_message(number, message.received_at, is_resent=message.is_repeat)
                tallies[episode, count.message] = tally
            if (total := _total_in(message, count)) is not None:
                tally.add_total(total, message.received_at)
                tallies[episode, count.message] = tally


def _total_in(message: Message | StoredMessage, count: Count) -> object:
    """A message of that type may lack the field, as when an agent forwards it inside a wrapper."""
    if count.total is None or message.msg_type != count.total.message:
        return None
    return value_selector(count.total.field)(message.fields, message)


def _number_of(message: Message | StoredMessage, count: Count) -> int | None:
    if count.sequence is None:
        return None
    return as_number(_compiled(count.sequence)(message.fields, message))
