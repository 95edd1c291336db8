"""Keeps agents' sessions up with their reports and with the passing of time."""

from collections.abc import Collection
from typing import NamedTuple

from episoded.episodes import tables
from episoded.episodes.agents.reports import Reporter
from episoded.episodes.agents.session import AgentSession, SessionReports, after_silence, session_from
from episoded.episodes.clock import FOREVER, Clock
from episoded.episodes.gaps.storage import load_gaps
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, replace
from episoded.store.sql.statements import Statement

_REPORTERS = [tables.agent_reports.c[name] for name in Reporter._fields]
# Sessions are made again from the last start before the new reports, because a new start may cut that one short.
_AFFECTED = """
select agent, namespace, coalesce((
    select max(bucket) from agent_reports r
    where (r.agent, r.namespace, r.report_type) = (batch.agent, batch.namespace, 'started') and r.bucket < batch.at
), '-infinity') as since
from :batch
"""
_DELETE_AFFECTED = Statement(
    f"""
    delete from agent_sessions s using ({_AFFECTED}) a
    where (s.agent, s.namespace, s.witness) = (a.agent, a.namespace, 'record') and s.born_at >= a.since
    returning s.*
    """,
    _REPORTERS,
)
_OWN = "from agent_reports r where (r.agent, r.namespace) = (s.agent, s.namespace)"
_BY_TIME = f"{_OWN} and r.at >= s.since and r.at < s.next order by r.at"
_OF_TYPE = f"{_OWN} and r.bucket >= s.since and r.bucket < s.next and r.report_type ="
_REPORTS_BY_SESSION = Statement(
    f"""
    with affected as ({_AFFECTED}), spans as (
        select *, lead(since, 1, 'infinity') over (partition by agent, namespace order by since) as next
        from (select * from affected union
              select agent, namespace, bucket from affected join agent_reports using (agent, namespace)
              where report_type = 'started' and bucket > since) starts
    )
    select s.agent, s.namespace, first.kind, first.at as first_at, last.last_at, last.received_at as last_received_at,
           last.live, start.details as start, connected.details as last_connection,
           (select min(r.bucket) {_OF_TYPE} 'disconnected' and r.bucket > coalesce(connected.bucket, '-infinity'))
               as disconnected_at,
           exit.at as exited_at, exit.details as exit, nullif(s.next, 'infinity') as next_start_at
    from spans s
    cross join lateral (select * {_BY_TIME} limit 1) first
    cross join lateral (select * {_BY_TIME} desc limit 1) last
    left join lateral (select * {_OWN} and r.report_type = 'started' and r.bucket = s.since) start on true
    left join lateral (select * {_OF_TYPE} 'exited' order by r.bucket desc limit 1) exit on true
    left join lateral (select * {_OF_TYPE} 'connected' order by r.bucket desc limit 1) connected on true
    """,
    _REPORTERS,
)
_DUE = Statement("""
select * from agent_sessions
where witness = 'record' and ((live and due_at <= :live_horizon) or (not live and due_at <= :past_horizon))
""")
_SAME_SESSIONS = Statement(
    "select s.* from :batch join agent_sessions s using (agent, namespace, witness, born_at)",
    list(tables.agent_sessions.primary_key),
)


class SessionChange(NamedTuple):
    """Either side is None where the session is new, or no longer exists."""

    before: AgentSession | None
    after: AgentSession | None


async def apply_reports(db: Connection, reporters: Collection[Reporter]) -> list[SessionChange]:
    before = await _DELETE_AFFECTED.objects(db, AgentSession, batch=reporters)
    after = list(map(session_from, await _REPORTS_BY_SESSION.objects(db, SessionReports, batch=reporters)))
    await copy(db, tables.agent_sessions, after)
    return changes_between(before, after)


async def save_monitor_sessions(db: Connection, sessions: Collection[AgentSession]) -> list[SessionChange]:
    after = {session.key: session for session in sessions}.values()
    before = await _SAME_SESSIONS.objects(db, AgentSession, batch=after)
    await replace(db, tables.agent_sessions, after)
    return changes_between(before, after)


async def infer_exits(db: Connection, clock: Clock, gaps_changed: bool) -> list[SessionChange]:
    """Where a file simply ends, its agents' silence after that shows nothing. So imports have their own horizon."""
    horizons = {True: clock.horizon(live=True), False: clock.imported_through}
    # A gap that has ended may bring forward the time of any session that waited for it.
    live_horizon = FOREVER if gaps_changed else horizons[True]
    before = await _DUE.objects(db, AgentSession, live_horizon=live_horizon, past_horizon=horizons[False])
    if not before:
        return []
    gaps = await load_gaps(db, min(each.last_received_at or each.born_at for each in before), FOREVER)
    after = [after_silence(session, gaps, horizons[session.live]) for session in before]
    await replace(db, tables.agent_sessions, after)
    return changes_between(before, after)


def changes_between(before: Collection[AgentSession], after: Collection[AgentSession]) -> list[SessionChange]:
    old, new = ({session.key: session for session in side} for side in (before, after))
    return [SessionChange(old.get(key), new.get(key)) for key in old | new if old.get(key) != new.get(key)]
