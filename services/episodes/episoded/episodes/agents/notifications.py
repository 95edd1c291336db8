"""Saves the broker's notifications, and keeps the sessions that follow from them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Column

from episoded.episodes import tables
from episoded.episodes.agents.session import AgentSession
from episoded.episodes.agents.sessions import SessionChange, changes_between
from episoded.episodes.agents.subscribers import SHUTDOWN_TIME, Listening, heard_through, sessions_from
from episoded.episodes.clock import FOREVER, Clock
from episoded.episodes.decoding.fields import CLOCK_TOLERANCE
from episoded.episodes.decoding.notifications import Notification
from episoded.episodes.gaps.coverage import Gap
from episoded.episodes.gaps.storage import load_gaps
from episoded.store.database import Connection
from episoded.store.sql.declaring import Timestamp
from episoded.store.sql.derived import copy
from episoded.store.sql.statements import Statement

_COLUMNS = tables.broker_notifications.c
_AGENTS_SINCE = [tables.agent_sessions.c.agent, Column("since", Timestamp)]
_FIRST_NEW_PERIOD = Statement(
    """
    select min(listening_since) from :batch
    where not exists (select from broker_notifications n where n.listening_since = batch.listening_since)
    """,
    [_COLUMNS.listening_since],
)
# Until a connection's start is known, its session is taken to have begun when we began to listen.
_AGENTS_OF_CONNECTIONS = Statement(
    """
    select min(agent) as agent, case when min(position) filter (where change = 'connected') < :first_position
                                       or (bool_or(change = 'connected') and min(position) >= :first_position)
                                     then min(at) else listening_since end as since
    from (select distinct * from :batch) touched join broker_notifications using (listening_since, connection)
    group by listening_since, connection having min(agent) is not null
    """,
    [_COLUMNS.listening_since, _COLUMNS.connection],
)
_DUE_OR_ALIVE = Statement("""
select agent, born_at as since from agent_sessions
where witness = 'broker' and (
    alive_until >= :blind_from or (live and due_at <= :live_horizon) or (not live and due_at <= :past_horizon))
""")
# Sessions are made again from the start of the one that was under way, which the news may lengthen.
_FROM_SESSION_START = Statement(
    """
    select agent, coalesce((
        select max(born_at) from agent_sessions s
        where (s.agent, s.namespace, s.witness) = (earliest.agent, '', 'broker') and s.born_at <= earliest.since
    ), since) as since
    from (select agent, min(since) as since from :batch group by agent) earliest
    """,
    _AGENTS_SINCE,
)
_DELETE_SESSIONS = Statement(
    """
    delete from agent_sessions s using :batch
    where (s.agent, s.namespace, s.witness) = (batch.agent, '', 'broker') and s.born_at >= batch.since returning s.*
    """,
    _AGENTS_SINCE,
)
_NOTIFICATIONS = Statement(
    """
    select c.agent as owner, n.*, (select min(listening_since) from broker_notifications later
        where later.listening_since > c.listening_since and later.live = n.live) as next_since
    from (select distinct agent, since, listening_since, connection
          from :batch join broker_notifications using (agent)) c
    join broker_notifications n using (listening_since, connection)
    where not exists (select from broker_notifications z where z.change = 'disconnected' and z.at < c.since
                      and (z.listening_since, z.connection) = (c.listening_since, c.connection))
    """,
    _AGENTS_SINCE,
)


class _AgentSince(NamedTuple):
    agent: str
    since: datetime


async def apply_notifications(
    db: Connection, notifications: Sequence[Notification], new_gaps: Collection[Gap], clock: Clock
) -> list[SessionChange]:
    blind_from = [gap.started_at - SHUTDOWN_TIME - CLOCK_TOLERANCE for gap in new_gaps]
    blind_from += filter(None, [await _FIRST_NEW_PERIOD.value(db, batch=notifications)])
    await copy(db, tables.broker_notifications, notifications)
    affected = await _DUE_OR_ALIVE.objects(
        db,
        _AgentSince,
        blind_from=min(blind_from, default=None),
        live_horizon=heard_through(clock, live=True),
        past_horizon=heard_through(clock, live=False),
    )
    if notifications:
        affected += await _AGENTS_OF_CONNECTIONS.objects(
            db, _AgentSince, batch=notifications, first_position=notifications[0].position
        )
    if not affected:
        return []
    affected = await _FROM_SESSION_START.objects(db, _AgentSince, batch=affected)
    before = await _DELETE_SESSIONS.objects(db, AgentSession, batch=affected)
    since = {each.agent: each.since for each in affected}
    gaps = await load_gaps(db, min(since.values()), FOREVER)
    after = {
        session.key: session
        for (agent, listening), own in (await _load_notifications(db, affected)).items()
        for session in sessions_from(listening, own, gaps, clock)
        if session.born_at >= since[agent]
    }
    await copy(db, tables.agent_sessions, after.values())
    return changes_between(before, after.values())


async def _load_notifications(
    db: Connection, agents: Collection[_AgentSince]
) -> dict[tuple[str, Listening], list[Notification]]:
    by_period = defaultdict(list)
    for row in map(dict, await _NOTIFICATIONS.rows(db, batch=agents)):
        agent, next_since = row.pop("owner"), row.pop("next_since")
        by_period[agent, row["listening_since"]].append((Notification(**row), next_since))
    found = {}
    for (agent, since), rows in by_period.items():
        # An import may bring part of a period that was also recorded live.
        last, next_since = max(rows, key=lambda row: row[0].live)
        found[agent, Listening(since, last.live, next_since)] = [notification for notification, _ in rows]
    return found
