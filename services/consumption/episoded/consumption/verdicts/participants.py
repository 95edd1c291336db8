"""Keeps each episode's participants, and finds the stored messages that a change in them concerns."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Column, Text
from sqlalchemy.dialects.postgresql import JSONB

from episoded.consumption.rules.participants import Member, Participants
from episoded.consumption.tables import participant_kinds
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.episodes.changes import Changes
from episoded.store.database import Connection
from episoded.store.sql.derived import select_by, upsert
from episoded.store.sql.statements import Statement

_STORED = select_by(participant_kinds.c.episode_id)
_SAVE = upsert(participant_kinds)
_MEMBERS = Statement("""
select episode_id, agent, kind, declared_kind, records from episode_members where episode_id = any(:episodes)
""")
_PARAMETERS = Statement("""
select distinct on (episode_id) episode_id, e.profile, x.parameters from executions x join episodes e using (episode_id)
where episode_id = any(:episodes) order by episode_id, x.started_at desc
""")
# A retry or a dead letter may have the obligations of any type.
_OF_TYPES = Statement(
    """
    select m.position from :batch
    join messages m on m.episode_id = batch.episode_id
                   and (batch.types is null or batch.types ? m.msg_type or m.is_copy)
    where m.position < :before
    """,
    [participant_kinds.c.episode_id, Column("types", JSONB)],
)
# The second half reads the whole episode, and so only for an agent that recorded some work in an earlier batch.
_OF_AGENTS = Statement(
    """
    select m.position from :batch join episode_agents a using (episode_id, agent) cross join lateral (
        select position from messages m where m.episode_id = a.episode_id and m.sender = a.agent
          and m.sent_at between a.first_at and a.last_at and m.position < :before offset 0) m
    union all
    select m.position from :batch cross join lateral (
        select position from messages m where m.episode_id = batch.episode_id and m.position < :before
          and (m.is_copy or (select true from receipts where (message, agent) = (m.position, batch.agent) limit 1))
          and (select true from agent_sessions s cross join lateral (
                   select from agent_reports r where (r.agent, r.namespace) = (s.agent, s.namespace)
                     and r.report_type = 'seen' and r.position < :before limit 1) r
               where s.agent = batch.agent limit 1)
        offset 0) m
    """,
    [participant_kinds.c.episode_id, Column("agent", Text)],
)
_WITH_DROPS = Statement("select distinct agent from agent_reports where dropped > 0 and agent = any(:agents)")


class ParticipantChange(NamedTuple):
    before: Participants
    after: Participants

    @property
    def redeclared_agents(self) -> set[str]:
        return {agent for agent, _ in self.before.declared.items() ^ self.after.declared.items()}


class EpisodeConsumer(NamedTuple):
    episode_id: str
    consumer: str


class _EpisodeAgent(NamedTuple):
    episode_id: str
    agent: str


class _MessagesOfTypes(NamedTuple):
    episode_id: str
    types: dict[str, None] | None
    """A JSON object, because an array cannot hold arrays of different lengths. None for all types."""


async def update_participants(
    db: Connection, episodes: Collection[str], batch: Changes
) -> dict[str, ParticipantChange]:
    """Returns those that changed, by episode."""
    if not episodes:
        return {}
    stored = {each.episode_id: each for each in await _STORED.objects(db, Participants, values=episodes)}
    members = defaultdict(list)
    for row in map(dict, await _MEMBERS.rows(db, episodes=episodes)):
        episode = row.pop("episode_id")
        members[episode].append(Member(**row))
    rosters = {
        row["episode_id"]: (await batch.profiles.at(db, row["profile"])).profile.roster(row["parameters"])
        for row in (await _PARAMETERS.rows(db, episodes=episodes) if batch.overview.has_executions else ())
    }
    pairs = {
        episode: ParticipantChange(
            stored.get(episode, Participants(episode)),
            Participants.of(episode, members[episode], rosters.get(episode, {})),
        )
        for episode in episodes
    }
    changed = {episode: pair for episode, pair in pairs.items() if pair.before != pair.after}
    await _SAVE.run(db, batch=[change.after for change in changed.values()])
    return changed


async def messages_affected_by(
    db: Connection, changes: Iterable[ParticipantChange], contexts: EpisodeContexts, batch: Changes
) -> set[int]:
    """The stored messages that gain or lose an obligation, or whose agents turn out to be of another kind."""
    of_types, of_agents = [], []
    for change in _of_older_episodes(changes, batch):
        before, after = change
        expectations = contexts.of(after.episode_id, live=False).expectations
        types = expectations.types_that_depend_on(before.kinds ^ after.kinds)
        if types is None or types:
            of_types.append(_MessagesOfTypes(after.episode_id, dict.fromkeys(types) if types else None))
        of_agents += [
            _EpisodeAgent(after.episode_id, agent)
            for agent in change.redeclared_agents
            if expectations.kind(agent, before) != expectations.kind(agent, after)
        ]
    return {
        *await _OF_TYPES.column(db, batch=of_types, before=batch.first_position),
        *await _OF_AGENTS.column(db, batch=of_agents, before=batch.first_position),
    }


async def consumers_affected_by(
    db: Connection, changes: Iterable[ParticipantChange], contexts: EpisodeContexts, batch: Changes
) -> list[EpisodeConsumer]:
    """Those for which there is now another reason to doubt a verdict, or none."""
    changes = _of_older_episodes(changes, batch)
    redeclared = set().union(*(change.redeclared_agents for change in changes))
    with_drops = set(await _WITH_DROPS.column(db, agents=redeclared) if redeclared else ())
    return [
        EpisodeConsumer(change.after.episode_id, consumer)
        for change in changes
        for consumer in contexts.of(change.after.episode_id, live=False).expectations.all_consumers
        if change.before.doubts_about(consumer) != change.after.doubts_about(consumer)
        or with_drops & change.redeclared_agents
    ]


def _of_older_episodes(changes: Iterable[ParticipantChange], batch: Changes) -> list[ParticipantChange]:
    return [change for change in changes if change.after.episode_id not in batch.new_episodes]
