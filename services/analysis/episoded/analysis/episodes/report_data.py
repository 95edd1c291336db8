"""What a full report needs of one episode, beyond its summary."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import asyncpg

from episoded.analysis.episodes.queries import MAX_GROUPS
from episoded.analysis.episodes.reading import read_summaries
from episoded.analysis.episodes.summary import Summary
from episoded.episodes.profiles import Profiles
from episoded.schemas.errors import InputError
from episoded.store.database import Pool

_CONSUMPTIONS = f"""
select m.msg_type, o.consumer, count(*) as messages,
       count(*) filter (where verdict in ('unconsumed', 'failed')) as lost,
       count(*) filter (where verdict = 'late') as late,
       count(*) filter (where evidence_at is null and verdict not in ('unconsumed', 'failed')) as undecided,
       percentile_disc(0.5) within group (order by evidence_at - o.received_at) as median,
       max(evidence_at - o.received_at) as longest, min(o.follow_up_type) as follow_up
from messages m join obligations o on o.message = m.position where m.episode_id = $1
group by m.msg_type, o.consumer order by min(m.sent_at), m.msg_type, o.consumer limit {MAX_GROUPS}
"""
_MILESTONES = f"""
select * from (
    select r.kind || ' files' as what, r.stage as state, count(*) as number,
           min(m.sent_at) as first_at, max(m.sent_at) as last_at
    from messages m join file_rules r on r.id = m.file_rule where m.episode_id = $1 group by r.kind, r.stage
    union all
    select 'jobs of task ' || task_id, j.status, count(*), min(coalesce(j.ended_at, j.started_at, j.created_at)),
           max(coalesce(j.ended_at, j.started_at, j.created_at))
    from tasks t join jobs j using (task_id) where t.episode_id = $1 group by task_id, j.status
) milestones order by first_at, what, state limit {MAX_GROUPS}
"""
_TASK_RUNS = f"""
select task_id, count(*) as jobs, count(*) filter (where j.ended_at is null) as open_jobs,
       percentile_disc(0.5) within group (order by j.ended_at - j.created_at) as median,
       max(j.ended_at - j.created_at) as longest
from tasks t join jobs j using (task_id) where t.episode_id = $1 group by task_id order by task_id limit {MAX_GROUPS}
"""
_PAYLOAD_KEYS = """
select position, array(select jsonb_object_keys(fields)) as keys from message_payloads
where position = any($1::bigint[]) and jsonb_typeof(fields) = 'object'
"""


class ExpectedConsumption(NamedTuple):
    """The messages of one type that one kind of agent was expected to consume."""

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
    consumptions: list[ExpectedConsumption]
    milestones: list[Milestone]
    task_runs: list[TaskRun]
    keys: dict[int, frozenset[str]]
    """The fields of each flow's first message, by its position."""


async def read_report_data(pool: Pool, episode: str) -> ReportData:
    """Reads everything from one snapshot of the store, so that the numbers agree."""
    try:
        async with pool.acquire() as db, db.transaction(isolation="repeatable_read", readonly=True):
            summary = (await read_summaries(db, [episode], Profiles())).get(episode)
            if summary is None:
                raise InputError(f"nothing is known yet of {episode} but its name; try again later")
            first_positions = [flow.position for flow in summary.flows]
            return ReportData(
                summary=summary,
                consumptions=[ExpectedConsumption(**row) for row in await db.fetch(_CONSUMPTIONS, episode)],
                milestones=[Milestone(**row) for row in await db.fetch(_MILESTONES, episode)],
                task_runs=[TaskRun(**row) for row in await db.fetch(_TASK_RUNS, episode)],
                keys={
                    row["position"]: frozenset(row["keys"])
                    for row in await db.fetch(_PAYLOAD_KEYS, first_positions)
                },
            )
    except (asyncpg.InsufficientPrivilegeError, asyncpg.UndefinedTableError) as error:
        raise InputError(
            "this database user may read only the views; connect as the owner, or query the view `findings`"
        ) from error
