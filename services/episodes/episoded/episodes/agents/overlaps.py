"""Keeps the table of which agent sessions overlap which episodes."""

from collections.abc import Collection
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
# An episode that is silent but still open is concerned by an agent that leaves or returns. No silence lasts this long.
_LONGEST_SILENCE = timedelta(days=2)
_OPEN_WITH_AGENT = Statement(
    """
    select distinct e.episode_id from :batch join episodes e
        on e.last_at between batch.since - cast(:longest as interval) and batch.since
       and e.last_at + e.silence_limit >= batch.since
    where exists (select from episode_sessions o where o.episode_id = e.episode_id and o.witness = 'broker')
    """,
    [Column("since", Timestamp)],
)
# The episodes are read once, and not again for each period.
_EPISODES_SINCE = Statement(
    """
    with periods as materialized (select * from :batch), recent as materialized (
        select episode_id, namespace, first_at, last_at from episodes where last_at >= :since)
    select episode_id, same_namespace from recent e, lateral (
        select exists (select from periods p where p.namespace in ('', e.namespace) and p.since <= e.last_at) offset 0
    ) own (same_namespace)
    where same_namespace or exists (select from periods p where p.since <= e.last_at and e.first_at <= p.alive_until)
    """,
    [tables.agent_sessions.c.namespace, Column("since", Timestamp), tables.agent_sessions.c.alive_until],
)

_ACTED = "exists (select from episode_agents a where (a.episode_id, a.agent) = (e.episode_id, s.agent))"
# An episode that has fallen silent may go on much later, when a lost message is sent again. Agents that started
# in between belong to other runs.
_BORN_WHILE_ACTIVE = """(
    s.born_at <= greatest(e.first_at, e.end_at) or e.message_count = 0 or exists (
        select from messages m
        where m.episode_id = e.episode_id and m.sent_at between s.born_at - e.silence_limit and s.born_at))"""
# The broker knows no namespace. Another witness may, or the agent has worked in one.
_SUBSCRIBER_IN_NAMESPACE = """(
    exists (select from agent_sessions o where (o.agent, o.namespace) = (s.agent, e.namespace)
            and o.alive_until >= e.first_at and o.born_at <= e.last_at)
    or exists (select from episode_agents a join episodes other using (episode_id)
               where a.agent = s.agent and a.first_at <= e.last_at
                 and other.namespace is not distinct from e.namespace)
    or exists (select from archived_subscribers a
               where (a.agent, a.namespace) = (s.agent, coalesce(e.namespace, '')) and a.first_at <= e.last_at))"""
# Group members are left out: their names are seldom those of senders, so they would count as agents that do nothing.
# Any other session with no namespace belongs to an episode that has one only if its agent acted there.
_OVERLAPPING = Statement(f"""
select e.episode_id, {names([each for each in tables.episode_sessions.c if each.name != "episode_id"], "s")}
from episodes e cross join lateral (
    select * from agent_sessions s
    where s.namespace = any(array['', e.namespace]) and s.alive_until >= e.first_at
      and s.born_at <= e.last_at and s.witness <> 'group' offset 0) s
where e.episode_id = any(:episodes) and ({_ACTED} or (
    case when s.witness = 'broker' then {_SUBSCRIBER_IN_NAMESPACE} else s.namespace = coalesce(e.namespace, '') end
    and {_BORN_WHILE_ACTIVE}))
""")
_SHARING_SUBSCRIBERS = Statement("""
select distinct e.episode_id from (
    select a.agent, namespace, min(a.first_at) as first_at from episode_agents a join episodes using (episode_id)
    where episode_id = any(:episodes)
      and exists (select from agent_sessions s where (s.agent, s.namespace, s.witness) = (a.agent, '', 'broker'))
    group by 1, 2
) a join episodes e on e.last_at >= a.first_at and e.namespace is not distinct from a.namespace
where not exists (select from episode_sessions o
                  where (o.episode_id, o.agent, o.witness) = (e.episode_id, a.agent, 'broker'))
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


async def episodes_affected_by(db: Connection, changes: Collection[SessionChange]) -> AffectedEpisodes:
    at_broker = {
        _changed_period(each)
        for each in changes
        if any(side and side.witness == SessionWitness.BROKER for side in each)
    }
    still_open = await _OPEN_WITH_AGENT.column(db, batch=at_broker, longest=_LONGEST_SILENCE)
    periods = set(map(_changed_period, changes))
    rows = await _EPISODES_SINCE.rows(
        db, batch=periods, since=min((each.since for each in periods), default=None)
    )
    return AffectedEpisodes(
        {row["episode_id"] for row in rows if row["same_namespace"]} | set(still_open),
        {row["episode_id"] for row in rows if not row["same_namespace"]},
    )


async def episodes_sharing_subscribers(db: Connection, episodes: Collection[str]) -> list[str]:
    """Those that may gain a subscriber, because its work in these episodes shows its namespace."""
    return await _SHARING_SUBSCRIBERS.column(db, episodes=episodes) if episodes else []


def _changed_period(change: SessionChange) -> _Period:
    sides = [side for side in change if side]
    before, after = sides[0], sides[-1]
    since = before.born_at
    if before.witness == SessionWitness.BROKER:
        since = min(before.last_seen_at, after.last_seen_at) if change.before and change.after else since
    elif change.before and change.after:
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
