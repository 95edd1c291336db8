"""Keeps each episode's run faults."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field

from episoded.consumption import tables
from episoded.consumption.rules.run_faults import Run, RunFault, SessionInRun, run_faults
from episoded.episodes.agents.session import AgentSession
from episoded.episodes.clock import FOREVER
from episoded.episodes.gaps.storage import load_gaps
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete_by, select_by
from episoded.store.sql.statements import Statement

_RUNS = Statement("""
select episode_id, namespace, status, outcome, live, first_at, last_at, last_received_at, silence_limit, end_at,
       run_id is not null or message_count = 0
       or exists (select from episode_agents a where a.episode_id = e.episode_id)
       or exists (select from execution_mentions m where m.execution_id = e.execution_id and m.kind <> 'first') as began
from episodes e where episode_id = any(:episodes) and first_at is not null
""")
_ENDED_SESSIONS = Statement("""
select o.episode_id, a.last_at as last_acted_at, s.*
from episode_sessions o join agent_sessions s using (agent, namespace, witness, born_at)
left join episode_agents a on (a.episode_id, a.agent) = (o.episode_id, o.agent)
where o.episode_id = any(:episodes) and (s.exited_at is not null or s.disconnected_at is not null)
""")
_STORED = select_by(tables.run_faults.c.episode_id)
_DELETE = delete_by(tables.run_faults.c.episode_id)


@dataclass
class RunFaultChanges:
    dirty_episodes: set[str] = field(default_factory=set)
    any_withdrawn: bool = False
    ended_sessions: dict[str, list[SessionInRun]] = field(default_factory=lambda: defaultdict(list))
    """By episode: the sessions that have exited or are disconnected."""


async def update_run_faults(db: Connection, episodes: Collection[str]) -> RunFaultChanges:
    changes = RunFaultChanges()
    if not episodes:
        return changes
    runs = await _RUNS.objects(db, Run, episodes=episodes)
    for row in map(dict, await _ENDED_SESSIONS.rows(db, episodes=episodes)):
        episode, last_acted_at = row.pop("episode_id"), row.pop("last_acted_at")
        changes.ended_sessions[episode].append(SessionInRun(AgentSession(**row), last_acted_at))
    stale_since = min((run.last_received_at for run in runs if run.status == "stale"), default=None)
    gaps = await load_gaps(db, stale_since, FOREVER) if stale_since else []
    before = await _STORED.objects(db, RunFault, values=episodes)

    after = [fault for run in runs for fault in run_faults(run, changes.ended_sessions[run.episode_id], gaps)]

    changes.dirty_episodes = {fault.episode_id for fault in set(before) ^ set(after)}
    changes.any_withdrawn = not set(before) <= set(after)
    if changes.dirty_episodes:
        await _DELETE.run(db, values=changes.dirty_episodes)
        await copy(
            db, tables.run_faults, [fault for fault in after if fault.episode_id in changes.dirty_episodes]
        )
    return changes
