"""Keeps each episode's run faults."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Column

from episoded.consumption import tables
from episoded.consumption.alerts.fault_totals import TOTALS
from episoded.consumption.rules.run_faults import (
    AgentsInRun,
    Run,
    RunFault,
    SessionInRun,
    loss_signs,
    run_faults,
)
from episoded.episodes.agents.session import AgentSession
from episoded.episodes.clock import FOREVER
from episoded.episodes.gaps.storage import load_gaps
from episoded.store.database import Connection
from episoded.store.sql.declaring import Timestamp
from episoded.store.sql.derived import copy, delete_by, select_by
from episoded.store.sql.statements import Statement

_RUNS = Statement("""
select episode_id, namespace, status, outcome, live, first_at, last_at, last_received_at, silence_limit, end_at,
       run_id is not null or message_count = 0
       or (select true from episode_agents a where a.episode_id = e.episode_id limit 1) is not null
       or (select true from execution_mentions m where m.execution_id = e.execution_id and m.kind <> 'first' limit 1)
          is not null as began
from episodes e where episode_id = any(:episodes) and first_at is not null
""")
# Only for the episodes in which some session has ended.
_SESSIONS = Statement("""
select o.episode_id, a.last_at as last_acted_at, s.*
from episode_sessions o join agent_sessions s using (agent, namespace, witness, born_at)
left join episode_agents a on (a.episode_id, a.agent) = (o.episode_id, o.agent)
where o.episode_id in (
    select episode_id from episode_sessions join agent_sessions using (agent, namespace, witness, born_at)
    where episode_id = any(:episodes) and (exited_at is not null or disconnected_at is not null))
""")
_AROUND_SIGNS = Statement(
    """
    select batch.*,
           (select max(sent_at) from messages m where m.episode_id = batch.episode_id and sent_at <= at) as previous_at,
           (select min(sent_at) from messages m where m.episode_id = batch.episode_id and sent_at > at) as next_at,
           (select min(born_at) from agent_sessions s
            where (s.agent, s.namespace, s.witness) = (batch.agent, '', 'broker') and born_at > at) as returned_at
    from :batch
    """,
    [tables.run_faults.c.episode_id, tables.run_faults.c.agent, Column("at", Timestamp)],
)
_LOSSES = Statement(f"select episode_id, consumer, max(last_due_at) as until from ({TOTALS}) t group by 1, 2")
_STORED = select_by(tables.run_faults.c.episode_id)
_DELETE = delete_by(tables.run_faults.c.episode_id)


class _Sign(NamedTuple):
    episode_id: str
    agent: str
    at: datetime


@dataclass
class RunFaultChanges:
    dirty_episodes: set[str] = field(default_factory=set)
    any_withdrawn: bool = False
    ended_sessions: dict[str, list[SessionInRun]] = field(default_factory=lambda: defaultdict(list))
    """By episode: the sessions that have exited or are disconnected."""


async def update_run_faults(
    db: Connection, episodes: Collection[str], last_ended_session: datetime | None
) -> RunFaultChanges:
    changes = RunFaultChanges()
    if not episodes:
        return changes
    runs = await _RUNS.objects(db, Run, episodes=episodes)
    agents = await _load_agents(
        db, [run.episode_id for run in runs if last_ended_session and run.first_at <= last_ended_session]
    )
    for episode, own in agents.items():
        changes.ended_sessions[episode] = [
            each for each in own.sessions if each.session.exited_at or each.session.disconnected_at
        ]
    in_doubt_since = [run.last_received_at for run in runs if run.status == "stale"]
    in_doubt_since += [run.first_at for run in runs if run.episode_id in agents]
    gaps = await load_gaps(db, min(in_doubt_since), FOREVER) if in_doubt_since else []
    before = await _STORED.objects(db, RunFault, values=episodes)

    after = [fault for run in runs for fault in run_faults(run, agents[run.episode_id], gaps)]

    changes.dirty_episodes = {fault.episode_id for fault in set(before) ^ set(after)}
    changes.any_withdrawn = not set(before) <= set(after)
    if changes.dirty_episodes:
        await _DELETE.run(db, values=changes.dirty_episodes)
        await copy(
            db, tables.run_faults, [fault for fault in after if fault.episode_id in changes.dirty_episodes]
        )
    return changes


async def _load_agents(db: Connection, episodes: Collection[str]) -> dict[str, AgentsInRun]:
    agents: dict[str, AgentsInRun] = defaultdict(AgentsInRun)
    signs = set()
    for row in map(dict, await _SESSIONS.rows(db, episodes=episodes) if episodes else ()):
        episode, last_acted_at = row.pop("episode_id"), row.pop("last_acted_at")
        session = AgentSession(**row)
        agents[episode].sessions.append(SessionInRun(session, last_acted_at))
        signs |= {_Sign(episode, session.agent, sign.at) for sign in loss_signs(session)}
    for around in await _AROUND_SIGNS.rows(db, batch=signs):
        own = agents[around["episode_id"]]
        own.messages_around[around["at"]] = around["previous_at"], around["next_at"]
        if around["returned_at"]:
            own.returns[around["agent"], around["at"]] = around["returned_at"]
    if signs:
        for loss in await _LOSSES.rows(db, episodes={sign.episode_id for sign in signs}):
            agents[loss["episode_id"]].lost_until[loss["consumer"]] = loss["until"]
    return agents
