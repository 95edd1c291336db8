"""Keeps each episode's participants, and finds the stored messages that a change in them concerns."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Column
from sqlalchemy.dialects.postgresql import JSONB

from episoded.consumption.rules.participants import Member, Participants
from episoded.consumption.tables import participant_kinds
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.episodes.profiles import Profiles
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
_EARLIER_MESSAGES = Statement(
    """
    select m.position from :batch
    join messages m on m.episode_id = batch.episode_id and (batch.types is null or batch.types ? m.msg_type)
    where m.position < :before
    """,
    [participant_kinds.c.episode_id, Column("types", JSONB)],
)


class ParticipantChange(NamedTuple):
    before: Participants
    after: Participants


class _MessagesOfTypes(NamedTuple):
    episode_id: str
    types: dict[str, None] | None
    """A JSON object, because an array cannot hold arrays of different lengths. None for all types."""


async def update_participants(
    db: Connection, episodes: Collection[str], profiles: Profiles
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
        row["episode_id"]: (await profiles.at(db, row["profile"])).profile.roster(row["parameters"])
        for row in await _PARAMETERS.rows(db, episodes=episodes)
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
    db: Connection, changes: Iterable[ParticipantChange], contexts: EpisodeContexts, before_position: int
) -> set[int]:
    """The stored messages that gain or lose an obligation, or whose consumers turn out to be of another kind."""
    wanted = []
    for before, after in changes:
        expectations = contexts.of(after.episode_id, live=False).expectations
        types = expectations.types_expected_of(before.kinds ^ after.kinds)
        if types is None or before.declared != after.declared:
            wanted.append(_MessagesOfTypes(after.episode_id, None))
        elif types:
            wanted.append(_MessagesOfTypes(after.episode_id, dict.fromkeys(types)))
    return set(await _EARLIER_MESSAGES.column(db, batch=wanted, before=before_position))
