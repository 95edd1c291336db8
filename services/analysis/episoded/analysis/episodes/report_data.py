"""What a full report needs of one episode, beyond its summary."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import asyncpg

from episoded.analysis.episodes.queries import MOST_GROUPS
from episoded.analysis.episodes.reading import read_summaries
from episoded.analysis.episodes.summary import Summary
from episoded.episodes.profiles import Profiles
from episoded.schemas.errors import InputError
from episoded.store.database import Pool

_HANDOVERS = f"""
select m.msg_type, o.consumer, count(*), count(*) filter (where verdict in ('unconsumed', 'failed')),
       count(*) filter (where verdict = 'late'),
       count(*) filter (where evidence_at is null and verdict not in ('unconsumed', 'failed')),
       percentile_disc(0.5) within group (order by evidence_at - o.received_at), max(evidence_at - o.received_at),
       min(o.follow_up)
from messages m join obligations o on o.message = m.position where m.episode_id = $1
group by 1, 2 order by min(m.sent_at), 1, 2 limit {MOST_GROUPS}
"""
_MILESTONES = f"""
select * from (
    select r.kind || ' files', r.stage, count(*), min(m.sent_at), max(m.sent_at)
    from messages m join file_rules r on r.id = m.file_rule where m.episode_id = $1 group by 1, 2
    union all
    select 'jobs of task ' || task_id, j.status, count(*), min(coalesce(j.ended_at, j.started_at, j.created_at)),
           max(coalesce(j.ended_at, j.started_at, j.created_at))
    from tasks t join jobs j using (task_id) where t.episode_id = $1 group by 1, 2
) milestones order by 4, 1, 2 limit {MOST_GROUPS}
"""
_RUNS = f"""
select task_id, count(*), count(*) filter (where j.ended_at is null),
       percentile_disc(0.5) within group (order by j.ended_at - j.created_at), max(j.ended_at - j.created_at)
from tasks t join jobs j using (task_id) where t.episode_id = $1 group by 1 order by 1 limit {MOST_GROUPS}
"""
_KEYS = """
select position, array(select jsonb_object_keys(fields)) from payloads
where position = any($1::bigint[]) and jsonb_typeof(fields) = 'object'
"""


class Handover(NamedTuple):
    """The messages of one type that one kind of agent was to take."""

    msg_type: str | None
    consumer: str
    messages: int
    lost: int
    late: int
    undecided: int
    median: timedelta | None
    longest: timedelta | None
    follow_up: str | None


class Milestone(NamedTuple):
    what: str
    state: str
    number: int
    first_at: datetime
    last_at: datetime


class TaskRun(NamedTuple):
    task_id: str
    jobs: int
    open_jobs: int
    median: timedelta | None
    longest: timedelta | None


@dataclass
class ReportData:
    summary: Summary
    handovers: list[Handover]
    milestones: list[Milestone]
    task_runs: list[TaskRun]
    keys: dict[int, frozenset[str]]
    """The fields of each flow's first message, by its position."""


async def read_report_data(pool: Pool, episode: str) -> ReportData:
    """From one snapshot of the store."""
    try:
        async with pool.acquire() as db, db.transaction(isolation="repeatable_read", readonly=True):
            summary = (await read_summaries(db, [episode], Profiles())).get(episode)
            if summary is None:
                raise InputError(f"nothing is known yet of {episode} but its name; try again later")
            firsts = [flow.position for flow in summary.flows]
            return ReportData(
                summary,
                [Handover(*row) for row in await db.fetch(_HANDOVERS, episode)],
                [Milestone(*row) for row in await db.fetch(_MILESTONES, episode)],
                [TaskRun(*row) for row in await db.fetch(_RUNS, episode)],
                {row[0]: frozenset(row[1]) for row in await db.fetch(_KEYS, firsts)},
            )
    except (asyncpg.InsufficientPrivilegeError, asyncpg.UndefinedTableError) as error:
        raise InputError(
            "this database user may read only the views; connect as the owner, or query the view `findings`"
        ) from error
