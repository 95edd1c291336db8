"""Finds the gaps through which the broker held an episode's messages for us, as an unbroken sequence shows."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from episoded.consumption import tables
from episoded.consumption.accounts.tallies import CountedType
from episoded.consumption.rules.counts import is_unbroken_across
from episoded.episodes import tables as episode_tables
from episoded.episodes.decoding.messages import Witness
from episoded.episodes.gaps.coverage import PROJECTOR, Gap
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete, select_by
from episoded.store.sql.statements import Statement

# Kafka loses one partition at a time, so the messages of another show nothing.
_NEVER_BRIDGED = "kafka"
_FIRST_HELD = Statement(
    f"""
    select episode_id, source, started_at, min(held.sent_at) as held_from from :batch cross join lateral (
        select min(sent_at) as sent_at from messages m
        where (m.episode_id, m.msg_type) = (batch.episode_id, batch.msg_type)
          and m.sent_at > batch.started_at and m.sent_at < batch.ended_at
        having bool_and(witness = {Witness.BUS:d})
    ) held group by 1, 2, 3
    """,
    [
        tables.tallies.c.episode_id,
        tables.tallies.c.msg_type,
        episode_tables.gaps.c.source,
        episode_tables.gaps.c.started_at,
        episode_tables.gaps.c.ended_at,
    ],
)
_STORED = select_by(tables.bridged_gaps.c.episode_id)


class _UnbrokenSequence(NamedTuple):
    episode_id: str
    msg_type: str
    source: str
    started_at: datetime
    ended_at: datetime | None


class _BridgedGap(NamedTuple):
    episode_id: str
    source: str
    started_at: datetime
    held_from: datetime


async def update_bridged_gaps(
    db: Connection, episodes: Collection[str], tallies: dict[str, list[CountedType]], gaps: Sequence[Gap]
) -> set[str]:
    """Returns the episodes for which they changed."""
    if not gaps or not episodes:
        return set()
    unbroken = [
        _UnbrokenSequence(episode, count.message, gap.source, gap.started_at, gap.ended_at)
        for episode in episodes
        for tally, count in tallies.get(episode, ())
        for gap in gaps
        if gap.source not in (_NEVER_BRIDGED, PROJECTOR) and is_unbroken_across(tally, count, gap)
    ]
    before = set(await _STORED.objects(db, _BridgedGap, values=episodes))
    after = set(await _FIRST_HELD.objects(db, _BridgedGap, batch=unbroken))
    await delete(db, tables.bridged_gaps, before - after)
    await copy(db, tables.bridged_gaps, after - before)
    return {each.episode_id for each in before ^ after}
