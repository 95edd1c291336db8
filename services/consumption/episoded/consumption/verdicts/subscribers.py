"""Loads what the broker showed of the consumers of some overdue messages."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

from episoded.consumption.rules.subscribers import Subscribers
from episoded.episodes.agents.session import AgentSession
from episoded.episodes.gaps.storage import load_gaps
from episoded.store.database import Connection
from episoded.store.sql.statements import Statement

_ANY_SESSION = Statement(
    "select exists (select from agent_sessions where witness = 'broker' and kind = :kind)"
)
_MEMBERS = Statement(
    "select episode_id, agent from episode_members where episode_id = any(:episodes) and kind = :kind"
)
# Of the sessions that ended before the period, only the last one of each member, and of the kind, can matter.
_SESSIONS = Statement("""
with of_kind as not materialized (select * from agent_sessions where witness = 'broker' and kind = :kind)
select * from of_kind where alive_until >= :start
union (select distinct on (agent) * from of_kind where agent = any(:members) and alive_until < :start
       order by agent, born_at desc)
union (select * from of_kind where alive_until < :start order by alive_until desc, agent limit 1)
""")


async def load_subscribers(
    db: Connection, episodes: Collection[str], kind: str, start: datetime, end: datetime
) -> dict[str, Subscribers]:
    """By episode, for messages that were received in this period."""
    if not await _ANY_SESSION.value(db, kind=kind):
        return {}
    members = defaultdict(set)
    for row in await _MEMBERS.rows(db, episodes=episodes, kind=kind):
        members[row["episode_id"]].add(row["agent"])
    everyone = set().union(*members.values())
    sessions = await _SESSIONS.objects(db, AgentSession, kind=kind, members=everyone, start=start)
    gaps = await load_gaps(db, min((each.alive_until for each in sessions), default=start), end)
    return {
        episode: Subscribers(
            members[episode],
            [each for each in sessions if each.agent in (members[episode] or [each.agent])],
            gaps,
        )
        for episode in episodes
    }
