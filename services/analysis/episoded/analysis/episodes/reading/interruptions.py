"""Adds to summaries the broker's outages, and the periods in which an agent was disconnected or frozen."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from asyncpg import Record

from episoded.analysis.episodes.queries import MAX_GROUPS, PERIODS
from episoded.analysis.episodes.reading.agents import session_at
from episoded.analysis.episodes.reading.rows import Summaries, fetch_for
from episoded.analysis.episodes.summary import (
    AgentSession,
    Fault,
    Interruption,
    InterruptionKind,
    Outage,
    Summary,
)
from episoded.episodes.agents.session import MISSED_HEARTBEATS
from episoded.episodes.clock import FOREVER
from episoded.episodes.gaps.coverage import Gap, hiding
from episoded.episodes.gaps.storage import load_gaps
from episoded.store.database import Connection

BROKER_UNREACHABLE = "no connection to the broker"
"""How the reason of a gap begins when capture could not reach the broker."""
# An agent that is not heard from after an outage is taken to have reconnected within this time.
_LONGEST_RECONNECT = timedelta(minutes=2)

_NAMESPACES = """cross join lateral (
    select distinct namespace from episode_sessions p
    where (p.episode_id, p.agent, p.witness) = (n.episode_id, n.agent, 'record')) p"""
_REPORTS = "from agent_reports r where (r.agent, r.namespace) = (n.agent, p.namespace)"
# The disconnections that ended. One that did not is part of the agent's session.
_DISCONNECTIONS = f"""
select n.episode_id, n.agent, period.* from {PERIODS} {_NAMESPACES} cross join lateral (
    select min(at) as since, until from (
        select lost.at, (select min(bucket) {_REPORTS} and report_type = 'connected' and bucket > lost.at) as until
        from (select bucket as at {_REPORTS} and report_type = 'disconnected' and bucket <= n.until
              and bucket > coalesce((select max(bucket) {_REPORTS} and report_type = 'connected' and bucket < n.since),
                                    '-infinity')) lost
    ) reports where until is not null group by until order by until limit {MAX_GROUPS}
) period
"""
# $5 holds the longest silence that is normal for each agent. The `||` keeps the planner from reading by type.
_HEARTBEAT_SILENCES = f"""
select n.episode_id, n.agent, period.*
from unnest($1::text[], $2::text[], $3::timestamptz[], $4::timestamptz[], $5::interval[])
    as n (episode_id, agent, since, until, normal)
{_NAMESPACES} cross join lateral (
    select own.last_at as since, next.at as until
    from (select at, last_at {_REPORTS} and at between n.since - n.normal and n.until) own
    cross join lateral (
        select at, report_type {_REPORTS} and at = (select at {_REPORTS} and at > own.at order by at limit 1)
        order by report_type || '' limit 1) next
    where next.at - own.last_at > n.normal and next.at > n.since and next.report_type not in ('started', 'exited')
    group by 1, 2 order by 1 limit {MAX_GROUPS}
) period
"""
# For an agent and an instant: when it sent its last message up to then, and its first message after.
_SENT_BY = "select sent_at from messages m where m.episode_id = n.episode_id and m.sender = n.agent"
_SENDS_AROUND = f"""
select n.*, ({_SENT_BY} and sent_at <= n.at order by sent_at desc limit 1) as before,
       ({_SENT_BY} and sent_at > n.at order by sent_at limit 1) as after
from unnest($1::text[], $2::text[], $3::timestamptz[]) as n (episode_id, agent, at)
"""
# Of these positions in the log, the messages whose body was sent more than once.
_RESENT = """
select position from messages m where position = any($1::bigint[])
and exists (select from messages other where other.digest = m.digest and other.position <> m.position)
"""


async def read_interruptions(db: Connection, summaries: Summaries) -> None:
    """Only for episodes in which something went wrong, because interruptions serve to explain that."""
    troubled = {episode: summary for episode, summary in summaries.items() if _is_troubled(summary)}
    if not troubled:
        return
    gaps = await load_gaps(db, min(one.first_at for one in troubled.values()) - _LONGEST_RECONNECT, FOREVER)
    for summary in troubled.values():
        _add_gaps(summary, gaps)
    await _read_reported(db, troubled)
    for summary in troubled.values():
        for session in summary.sessions:
            _forget_passing_loss(session)
    await _read_outage_effects(db, troubled)
    await _read_pauses(db, troubled)


def _is_troubled(summary: Summary) -> bool:
    signs = (summary.has_faults, summary.has_lost_agents, summary.lacks_end)
    return any((*signs, summary.faults, summary.missing, summary.failed_sends, summary.fan_outs))


def _add_gaps(summary: Summary, gaps: list[Gap]) -> None:
    since, until = summary.first_at - _LONGEST_RECONNECT, summary.last_at + summary.profile.episodes.drain
    for gap in hiding(gaps, since, until, live=summary.live, records_too=True):
        summary.blind_periods.append((gap.started_at, gap.ended_at or FOREVER))
        if gap.reason.startswith(BROKER_UNREACHABLE):
            summary.outages.append(Outage(gap.started_at, gap.ended_at, gap.reason))


async def _read_reported(db: Connection, summaries: Summaries) -> None:
    """What agents' own heartbeats show."""
    recording = [
        (summary, one) for summary in summaries.values() for one in summary.sessions if one.sends_records
    ]
    periods = {
        (s.episode_id, one.agent, s.first_at, s.last_at + s.profile.episodes.drain) for s, one in recording
    }
    for row in await fetch_for(db, _DISCONNECTIONS, sorted(periods)):
        _add(summaries[row["episode_id"]], row, InterruptionKind.DISCONNECTED)
    limits = {
        (s.episode_id, one.agent, s.first_at, s.last_at, MISSED_HEARTBEATS * one.heartbeat)
        for s, one in recording
        if one.heartbeat
    }
    for row in await fetch_for(db, _HEARTBEAT_SILENCES, sorted(limits)):
        summary = summaries[row["episode_id"]]
        if not summary.was_blind(row["since"], row["until"]):
            _add(summary, row, InterruptionKind.FROZEN)


def _add(summary: Summary, row: Record, kind: InterruptionKind) -> None:
    session = session_at([one for one in summary.sessions if one.agent == row["agent"]], row["since"])
    interruption = Interruption(kind, row["since"], row["until"])
    # If the session ended first, it was the next process of that name that came back.
    if (session.exited_at or FOREVER) >= interruption.until:
        session.interrupt(interruption)


def _forget_passing_loss(session: AgentSession) -> None:
    """An agent that came back has not left, although it raised `agent_lost`."""
    if session.lost_at and any(one.since <= session.lost_at < one.until for one in session.interruptions):
        session.lost_at = session.lost_how = None


async def _read_outage_effects(db: Connection, summaries: Summaries) -> None:
    """An agent that reported nothing of an outage is taken to have been cut off until its next message."""
    cut_off = [
        (summary, session, outage)
        for summary in summaries.values()
        for outage in summary.outages
        for session in summary.sessions
        if session.was_running(outage.since)
        and not session.disconnections(outage.since, outage.until or FOREVER)
    ]
    sends = await _sends_around(db, [(s, one, outage.until or FOREVER) for s, one, outage in cut_off])
    for (_, session, outage), sent in zip(cut_off, sends, strict=True):
        latest = outage.until + _LONGEST_RECONNECT if outage.until else FOREVER
        until = min(filter(None, (latest, sent["after"], session.gone_at)))
        session.interruptions.append(Interruption(InterruptionKind.OUTAGE, outage.since, until))


async def _read_pauses(db: Connection, summaries: Summaries) -> None:
    """An agent with no heartbeats is taken to have frozen if it sent nothing across a deadline, and then caught up."""
    waiting = [(summary, *pair) for summary in summaries.values() for pair in _late_consumers(summary)]
    firsts = [(fault.examples[0].position,) for _, _, fault in waiting]
    resent = {row["position"] for row in await fetch_for(db, _RESENT, firsts)}
    sends = await _sends_around(
        db, [(summary, session, fault.deadline) for summary, session, fault in waiting]
    )
    for (summary, session, fault), sent in zip(waiting, sends, strict=True):
        since, until = max(fault.first_at, sent["before"] or fault.first_at), sent["after"]
        if not until or fault.examples[0].position in resent or summary.was_blind(since, until):
            continue
        is_explained = any(one.since < until and one.until > since for one in session.interruptions)
        if session.was_running(until) and not is_explained:
            session.interruptions.append(Interruption(InterruptionKind.FROZEN, since, until))


def _late_consumers(summary: Summary) -> Iterator[tuple[AgentSession, Fault]]:
    for fault in summary.faults_of("late"):
        for session in summary.sessions_of(fault.consumer):
            if not session.heartbeat and session.was_running(fault.first_at):
                yield session, fault


async def _sends_around(
    db: Connection, instants: list[tuple[Summary, AgentSession, datetime]]
) -> list[Record]:
    """One row for each instant, in their order."""
    keys = [(summary.episode_id, session.agent, at) for summary, session, at in instants]
    rows = await fetch_for(db, _SENDS_AROUND, sorted(set(keys)))
    by_key = {(row["episode_id"], row["agent"], row["at"]): row for row in rows}
    return [by_key[key] for key in keys]
