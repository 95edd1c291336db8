"""Keeps the list of the agents that a run's parameters enable, and that the monitor does not know."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from episoded.consumption import tables
from episoded.consumption.rules.roster import START_UP_TIME, absent_kinds
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete, select_by
from episoded.store.sql.statements import Statement

# An agent that sends nothing is seen only in the monitor. So its absence shows only if other agents are seen there.
_STARTED_RUNS = Statement("""
select episode_id, coalesce(namespace, '') as namespace, first_at, live from episodes e
where episode_id = any(:episodes) and (last_at >= first_at + cast(:start_up as interval) or due_at is null)
  and exists (select from episode_sessions s where s.episode_id = e.episode_id and s.witness = 'monitor')
""")
_STORED = select_by(tables.absent_agents.c.episode_id)


class _AbsentAgent(NamedTuple):
    episode_id: str
    consumer: str
    namespace: str
    at: datetime
    live: bool


class AbsenceChanges(NamedTuple):
    dirty_episodes: set[str]
    any_withdrawn: bool


async def update_absent_agents(
    db: Connection, episodes: Collection[str], contexts: EpisodeContexts
) -> AbsenceChanges:
    if not episodes:
        return AbsenceChanges(set(), any_withdrawn=False)
    await contexts.load(db, episodes)
    absent = {}
    for episode in episodes:
        expectations, participants, workflow, _ = contexts.of(episode, live=False)
        if participants.roster:
            absent[episode] = set(
                absent_kinds(
                    participants.roster.values(), participants.silent, expectations.consumers(workflow)
                )
            )
    lacking = [episode for episode, kinds in absent.items() if kinds]
    runs = await _STARTED_RUNS.rows(db, episodes=lacking, start_up=START_UP_TIME) if lacking else []
    after = {
        _AbsentAgent(run["episode_id"], kind, run["namespace"], run["first_at"], run["live"])
        for run in runs
        for kind in absent[run["episode_id"]]
    }
    before = set(await _STORED.objects(db, _AbsentAgent, values=episodes))
    await delete(db, tables.absent_agents, before - after)
    await copy(db, tables.absent_agents, after - before)
    return AbsenceChanges({each.episode_id for each in before ^ after}, any_withdrawn=not before <= after)
