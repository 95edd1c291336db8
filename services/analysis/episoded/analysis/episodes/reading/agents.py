"""Adds to summaries their agents' sessions and log lines."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import pairwise

from asyncpg import Record

from episoded.analysis.episodes import queries
from episoded.analysis.episodes.reading.rows import Summaries, fetch_for, fields_of
from episoded.analysis.episodes.summary import (
    AgentElsewhere,
    AgentSession,
    Interruption,
    InterruptionKind,
    LoggedError,
    LogLine,
    Summary,
)
from episoded.analysis.findings.grouping import grouped
from episoded.consumption.rules.run_faults import LossCause
from episoded.episodes.agents.session import SessionWitness
from episoded.store.database import Connection

# An agent may subscribe just before it reports its start, and report its exit a while after it has unsubscribed.
_SUBSCRIBES_EARLY, _EXITS_WITHIN = timedelta(seconds=5), timedelta(seconds=30)


async def read_sessions(db: Connection, summaries: Summaries) -> None:
    active = {
        (row["episode_id"], row["agent"]): AgentSession(**fields_of(row))
        for row in await db.fetch(queries.ACTIVE_AGENTS, list(summaries))
    }
    reported: dict[tuple[str, str], list[Record]] = defaultdict(list)
    for row in await db.fetch(queries.AGENT_SESSIONS, list(summaries)):
        reported[row["episode_id"], row["agent"]].append(row)
    by_agent = {}
    for key in sorted(active.keys() | reported.keys()):
        episode, _agent = key
        summary = summaries[episode]
        by_agent[key] = _sessions_of_agent(reported[key], active.get(key), summary)
        summary.sessions += by_agent[key]

    with_lost_agents = [(episode,) for episode, summary in summaries.items() if summary.has_lost_agents]
    for row in await fetch_for(db, queries.LOST_AGENTS, with_lost_agents):
        session = session_at(by_agent[row["episode_id"], row["agent"]], row["lost_at"])
        if session.exit_evidence != "announced" or row["cause"] != LossCause.SILENCE:
            session.lost_at, session.lost_how = row["lost_at"], row["description"]

    faulty = [(episode,) for episode, summary in summaries.items() if summary.has_faults]
    for row in await fetch_for(db, queries.NEWEST_CONSUMED, faulty):
        if sessions := by_agent.get((row["episode_id"], row["agent"])):
            session = session_at(sessions, row["consumed_at"])
            session.consumed_up_to = max(row["sent_at"], session.consumed_up_to or row["sent_at"])
    for (episode,) in faulty:
        _mark_replaced(summaries[episode])


def _mark_replaced(summary: Summary) -> None:
    """The monitor notices a death only after minutes. Until then, a silent agent with a successor counts as gone."""
    for session in summary.sessions:
        has_other_witness = session.sends_records or session.subscribed_until
        if session.gone_at or has_other_witness or not (session.last_seen_at and session.last_active_at):
            continue
        silent_from = max(session.last_seen_at, session.last_active_at)
        others = summary.sessions_of(session.kind)
        if any(one.started_at and one.last_active_at and one.started_at > silent_from for one in others):
            session.lost_at, session.lost_how = silent_from, "fell silent and was replaced"


def session_at(sessions: list[AgentSession], at: datetime) -> AgentSession:
    """The last session that had started by then, or else the first."""
    return next((one for one in reversed(sessions) if one.started_at and one.started_at <= at), sessions[0])


def _sessions_of_agent(
    rows: list[Record], activity: AgentSession | None, summary: Summary
) -> list[AgentSession]:
    at_broker = [row for row in rows if row["witness"] == SessionWitness.BROKER]
    if others := [row for row in rows if row["witness"] != SessionWitness.BROKER]:
        sessions = list(_reported_sessions(others, activity, summary))
    elif activity:
        sessions = [activity]
    else:
        agent, kind = at_broker[0]["agent"], at_broker[0]["kind"]
        sessions = [AgentSession(agent, kind, kind in summary.profile.agents.runners, False, None, None)]
    if at_broker and not others:
        sessions[0].started_at = min(filter(None, (at_broker[0]["started_at"], sessions[0].first_active_at)))
    by_session = grouped(at_broker, lambda row: session_at(sessions, row["started_at"] + _SUBSCRIBES_EARLY))
    for session, own in by_session.items():
        _add_subscriptions(session, own)
    return sessions


def _add_subscriptions(session: AgentSession, rows: list[Record]) -> None:
    """The broker knows exactly when an agent took messages, but not whether its process lived on."""
    for earlier, later in pairwise(rows):
        if earlier["exited_at"]:
            session.interrupt(
                Interruption(InterruptionKind.DISCONNECTED, earlier["exited_at"], later["started_at"])
            )
    last, ended_at = rows[-1], rows[-1]["exited_at"]
    session.subscribed_until = last["alive_until"]
    session.subscriptions = session.subscriptions or last["subscriptions"]
    session.last_seen_at = session.last_seen_at or last["last_seen_at"]
    if ended_at and session.exited_at and session.exit_evidence == "inferred":
        session.exited_at = max(session.exited_at, ended_at)
    if (
        ended_at
        and not session.disconnected_at
        and (not session.exited_at or session.exited_at > ended_at + _EXITS_WITHIN)
    ):
        session.unsubscribed_at = ended_at


def _reported_sessions(
    rows: list[Record], activity: AgentSession | None, summary: Summary
) -> Iterator[AgentSession]:
    """One agent's sessions. Its own records outrank the monitor's rows, unless they report no start and no exit."""
    own = [row for row in rows if row["witness"] == SessionWitness.RECORD]
    monitor = [row for row in rows if row["witness"] == SessionWitness.MONITOR]
    chosen = own if not monitor or any(row["has_start"] or row["exited_at"] for row in own) else monitor
    kind = next((row["declared_kind"] for row in own if row["declared_kind"]), rows[0]["kind"])
    monitor_started_at = monitor[0]["started_at"] if monitor else None
    for row in chosen:
        is_last = row is chosen[-1]
        yield AgentSession(
            agent=row["agent"],
            kind=kind,
            is_runner=kind in summary.profile.agents.runners or bool(activity and activity.is_runner),
            sends_records=bool(own),
            first_active_at=activity.first_active_at if activity else None,
            last_active_at=activity.last_active_at if activity and is_last else None,
            started_at=row["started_at"] if row["has_start"] else monitor_started_at,
            last_seen_at=row["last_seen_at"],
            exited_at=row["exited_at"],
            exit_evidence=row["exit_evidence"],
            exit_code=row["exit_code"],
            signal=row["signal"],
            exit_reason=row["exit_reason"],
            disconnected_at=row["disconnected_at"],
            subscriptions=row["subscriptions"] or (monitor[-1]["subscriptions"] if monitor else None),
            in_monitor=bool(monitor),
            heartbeat=row["heartbeat"] if chosen is own else None,
        )


async def read_logs(db: Connection, summaries: Summaries) -> None:
    """Log lines come from the monitor, so only the agents that it knows have any."""
    monitored = [
        (summary, one) for summary in summaries.values() for one in summary.sessions if one.in_monitor
    ]
    periods = {
        (summary.episode_id, one.agent, summary.first_at, summary.last_at + summary.profile.episodes.drain)
        for summary, one in monitored
    }
    for row in await fetch_for(db, queries.LOGGED_ERRORS, sorted(periods)):
        summaries[row["episode_id"]].errors.append(_logged_error(row))
    until_exit = [
        (summary.episode_id, one.agent, summary.first_at, max(gone_at, summary.last_at))
        for summary, one in monitored
        if (gone_at := one.gone_at) and (summary.has_faults or gone_at <= summary.last_at)
    ]
    for row in await fetch_for(db, queries.LAST_LOG_LINES, until_exit):
        summaries[row["episode_id"]].last_log_lines.append(LogLine(**fields_of(row)))


def _logged_error(row: Record) -> LoggedError:
    following = zip(row["next_times"] or (), row["next_levels"] or (), row["next_texts"] or (), strict=True)
    return LoggedError(
        line=LogLine(agent=row["agent"], at=row["at"], level=row["level"], text=row["text"]),
        followed_by=[
            LogLine(agent=row["agent"], at=at, level=level, text=text) for at, level, text in following
        ],
    )


async def read_other_namespaces(db: Connection, summaries: Summaries) -> None:
    missing = [(episode, kind) for episode, summary in summaries.items() for kind in summary.missing_kinds()]
    for row in await fetch_for(db, queries.AGENTS_IN_OTHER_NAMESPACES, missing):
        summaries[row["episode_id"]].agents_elsewhere.append(AgentElsewhere(**fields_of(row)))
