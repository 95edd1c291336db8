"""Saves what was read of consumer groups, and keeps the sessions of their members."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from episoded.episodes import tables
from episoded.episodes.agents.session import AgentSession
from episoded.episodes.groups.members import sessions_from
from episoded.episodes.groups.rows import GroupMember, GroupRows
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, replace
from episoded.store.sql.statements import Statement

_MEMBERS = tables.group_members
_AGENTS = [_MEMBERS.c.agent, _MEMBERS.c.joined_at]
_SAME_MEMBERS = Statement(
    "select m.* from :batch join group_members m using (group_id, member_id, joined_at, live)",
    list(_MEMBERS.primary_key),
)
_PRESENT = Statement("select agent, joined_at from group_members where ended_at is null")
# Sessions are made again from the start of the one that was under way.
_FROM_SESSION_START = Statement(
    """
    select agent, least(joined_at, (
        select min(born_at) from agent_sessions s
        where (s.agent, s.namespace, s.witness) = (earliest.agent, '', 'group') and s.alive_until >= earliest.joined_at
    )) as joined_at
    from (select agent, min(joined_at) as joined_at from :batch group by agent) earliest
    """,
    _AGENTS,
)
_DELETE_SESSIONS = Statement(
    """
    delete from agent_sessions s using :batch
    where (s.agent, s.namespace, s.witness) = (batch.agent, '', 'group') and s.born_at >= batch.joined_at
    """,
    _AGENTS,
)
_MEMBERS_SINCE = Statement(
    "select m.* from :batch join group_members m on m.agent = batch.agent and m.joined_at >= batch.joined_at",
    _AGENTS,
)


class _AgentSince(NamedTuple):
    agent: str
    joined_at: datetime


async def save_groups(db: Connection, rows: GroupRows, profiles: Profiles) -> None:
    await copy(db, tables.group_offsets, rows.offsets)
    await copy(db, tables.group_coverage, rows.coverage)
    members = [*await _SAME_MEMBERS.objects(db, GroupMember, batch=rows.members), *rows.members]
    latest = {each.key: each for each in sorted(members, key=lambda each: each.read_at)}
    await replace(db, _MEMBERS, latest.values())
    await _remake_sessions(db, members, profiles)


async def apply_profile_to_members(db: Connection, profiles: Profiles) -> None:
    """A new profile may name the group of members that are there already, and no event will tell of them again."""
    await _remake_sessions(db, await _PRESENT.objects(db, _AgentSince), profiles)


async def _remake_sessions(
    db: Connection, changed: Collection[GroupMember | _AgentSince], profiles: Profiles
) -> None:
    agents = await _FROM_SESSION_START.objects(db, _AgentSince, batch=changed)
    await _DELETE_SESSIONS.run(db, batch=agents)
    by_agent = defaultdict(list)
    for member in await _MEMBERS_SINCE.objects(db, GroupMember, batch=agents):
        by_agent[member.live, member.agent].append(member)
    # An import may bring a member that was also recorded live. The live one comes last, and so stays.
    sessions: dict[object, AgentSession] = {
        session.key: session
        for (live, _), members in sorted(by_agent.items())
        for session in sessions_from(members, profiles.in_force(live))
    }
    await copy(db, tables.agent_sessions, sessions.values())
