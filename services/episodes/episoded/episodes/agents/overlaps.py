"""Keeps the table of which agent sessions overlap which episodes."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import Column

from episoded.episodes import tables
from episoded.episodes.agents.session import SessionWitness
from episoded.episodes.agents.sessions import SessionChange
from episoded.store.database import Connection
from episoded.store.sql.declaring import Timestamp
from episoded.store.sql.derived import copy, delete, names, select_by
from episoded.store.sql.statements import Statement

# The monitor may find an agent dead this long after the last message of an episode that the death concerns.
_MONITOR_DELAY = timedelta(minutes=10)
_EPISODES_SINCE = Statement(
    """
    select distinct e.episode_id, batch.namespace in ('', e.namespace) as same_namespace
    from :batch join episodes e on e.last_at >= batch.since
    where batch.namespace in ('', e.namespace) or e.first_at <= batch.alive_until
    """,
    [tables.agent_sessions.c.namespace, Column("since", Timestamp), tables.agent_sessions.c.alive_until],
)
# A session with no namespace belongs to an episode only if its agent acted there.
_OVERLAPPING = Statement(f"""
select e.episode_id, {names([each for each in tables.episode_sessions.c if each.name != "episode_id"], "s")}
from episodes e join agent_sessions s on s.alive_until >= e.first_at and s.born_at <= e.last_at
where e.episode_id = any(:episodes) and (s.namespace = coalesce(e.namespace, '') or (
    s.namespace = '' and exists (select from episode_agents a where (a.episode_id, a.agent) = (e.episode_id, s.agent))))
""")
_STORED = select_by(tables.episode_sessions.c.episode_id)


class _Period(NamedTuple):
    """The part of a session that changed."""

    namespace: str
    since: datetime
    alive_until: datetime


class _EpisodeSession(NamedTuple):
    episode_id: str
    agent: str
    namespace: str
    witness: str
    born_at: datetime
    kind: str
    declared_kind: str | None


class AffectedEpisodes(NamedTuple):
    same_namespace: set[str]
    other_namespaces: set[str]
    """Episodes that ran meanwhile elsewhere. A finding may name an idle agent of another namespace."""


class OverlapChanges(NamedTuple):
    gained: set[str]
    """The episodes that gained a session."""
    lost: set[str]


async def episodes_affected_by(db: Connection, changes: Iterable[SessionChange]) -> AffectedEpisodes:
    rows = await _EPISODES_SINCE.rows(db, batch=set(map(_changed_period, changes)))
    return AffectedEpisodes(
        {row["episode_id"] for row in rows if row["same_namespace"]},
        {row["episode_id"] for row in rows if not row["same_namespace"]},
    )


def _changed_period(change: SessionChange) -> _Period:
    sides = [side for side in change if side]
    before, after = sides[0], sides[-1]
    since = before.born_at
    if change.before and change.after:
        if before.witness == SessionWitness.MONITOR:
            since = min(before.last_seen_at, after.last_seen_at) - _MONITOR_DELAY
        elif after.only_lengthens(before):
            since = min(before.alive_until, after.alive_until)
    return _Period(before.namespace, since, max(before.alive_until, after.alive_until))


async def update_overlaps(db: Connection, episodes: Collection[str]) -> OverlapChanges:
    if not episodes:
        return OverlapChanges(set(), set())
    before = set(await _STORED.objects(db, _EpisodeSession, values=episodes))
    after = set(await _OVERLAPPING.objects(db, _EpisodeSession, episodes=episodes))
    gained, lost = after - before, before - after
    await delete(db, tables.episode_sessions, lost)
    await copy(db, tables.episode_sessions, gained)
    return OverlapChanges({each.episode_id for each in gained}, {each.episode_id for each in lost})
