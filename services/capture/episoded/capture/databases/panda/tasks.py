"""Finds tasks in PanDA's database, and reads their jobs."""

import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from episoded.capture.databases import rows
from episoded.capture.databases.panda.states import COMPONENTS, FINAL_TASK, run_in_name
from episoded.capture.databases.remote import Remote, RowSink, SeenRows, Table
from episoded.capture.databases.rows import Row
from episoded.capture.parsing.payloads import Payload
from episoded.capture.parsing.times import BEGINNING
from episoded.schemas.profile import Campaign, Profile

TASKS = Table(
    "doma_panda.jedi_tasks",
    "jeditaskid status creationdate modificationtime",
    "taskname starttime endtime site processingtype errordialog",
    optional="statechangetime username campaign",
)
_ERRORS = " ".join(f"{component}errorcode {component}errordiag" for component in COMPONENTS)
_JOB = (
    "pandaid jeditaskid jobstatus creationtime modificationtime",
    f"starttime endtime computingsite {_ERRORS}",
    "statechangetime modificationhost jobname attemptnr outputfilebytes transexitcode",
)
# In the order in which a job passes through them.
JOB_TABLES = [
    Table("doma_panda.jobswaiting4", *_JOB, expected=False),
    Table("doma_panda.jobsdefined4", *_JOB),
    Table("doma_panda.jobsactive4", *_JOB),
    Table("doma_panda.jobsarchived4", *_JOB),
    Table("doma_pandaarch.jobsarchived", *_JOB, expected=False),
]
FILES = Table("doma_panda.filestable4", "pandaid jeditaskid type lfn")
TABLES = [TASKS, *JOB_TABLES, FILES]

# Run numbers are reused, so a task's name links it to a run only if the task was created close to that run.
_EARLIEST, _LATEST = timedelta(minutes=10), timedelta(days=1)
_FILES_OF_JOBS = f"""
left join (
    select pandaid, array_agg(lfn::text order by lfn) filter (where type = 'input') as inputs,
           array_agg(lfn::text order by lfn) filter (where type = 'output') as outputs
    from {FILES.name} where jeditaskid = $1::bigint group by pandaid
) files using (pandaid)
"""


class Run(NamedTuple):
    run_id: str
    first_at: datetime
    last_at: datetime


def is_open(task: Row) -> bool:
    return task.name("status") not in FINAL_TASK


async def tasks_by_id(remote: Remote, ids: Collection[str]) -> list[Row]:
    numbers = [int(text) for text in ids if re.fullmatch("[0-9]{1,18}", text)]
    return await _tasks(remote, "jeditaskid = any($1::bigint[])", numbers) if numbers else []


async def tasks_by_run(remote: Remote, runs: Sequence[Run], profile: Profile) -> list[Row]:
    if not runs or profile.tasks.run_pattern is None or "taskname" not in remote.columns(TASKS):
        return []
    candidates = await _tasks(
        remote,
        "creationdate between $1 and $2 and modificationtime >= $1 and taskname like any($3::text[])",
        _naive(min(run.first_at for run in runs) - _EARLIEST),
        _naive(max(run.last_at for run in runs) + _LATEST),
        [f"%{_escaped(run.run_id)}%" for run in runs],
    )

    def belongs(task: Row) -> bool:
        named, created = run_in_name(task, profile), task.time("creationdate")
        return created is not None and any(
            run.run_id == named and run.first_at - _EARLIEST <= created <= run.last_at + _LATEST
            for run in runs
        )

    return list(filter(belongs, candidates))


async def tasks_of_campaign(
    remote: Remote, campaign: Campaign, since: datetime | None = None, or_after_id: int | None = None
) -> list[Row]:
    """PanDA has no index on campaigns, so a repeated search should ask only for newer tasks."""
    conditions = ["(modificationtime >= $1::timestamp or jeditaskid > $2::bigint)"]
    arguments: list[object] = [_naive(since or BEGINNING), or_after_id]
    pattern = campaign.task_name and _escaped(campaign.task_name).replace("*", "%")
    for condition, value in (("campaign =", campaign.campaign), ("taskname like", pattern)):
        if value:
            arguments.append(value)
            conditions.append(f"{condition} ${len(arguments)}")
    return await _tasks(remote, " and ".join(conditions), *arguments)


async def newest_task(remote: Remote) -> int:
    [row] = await remote.fetch(f"select coalesce(max(jeditaskid), -1) as newest from {TASKS.name}")
    return int(row["newest"])


async def _tasks(remote: Remote, where: str, *arguments: object) -> list[Row]:
    query = f"select {remote.select(TASKS, 't')} from {TASKS.name} t where {where} order by jeditaskid"
    return [
        rows.make_row(rows.TASKS, _significant_columns(task))
        for task in await remote.fetch_objects(query, *arguments)
    ]


async def read_task(remote: Remote, task: Row, seen: SeenRows, take: RowSink) -> int:
    """Returns how many rows changed. The task is appended last, so that it never ends before its jobs are known."""
    changed = 0
    if query := _jobs(remote):
        # If a table has just filled and its statistics are old, the planner would join the files in quadratic time.
        settings = "set local enable_nestloop = off"
        changed = await remote.changes(
            rows.JOBS, query, [task.integer("jeditaskid")], seen, take, sparse=True, settings=settings
        )
    return changed + await take([task])


def _jobs(remote: Remote) -> str | None:
    """The query for a task's jobs. It is one statement, so that a job that moves between tables is not missed."""
    present = [table for table in JOB_TABLES if remote.has(table)]
    if not present:
        return None
    names = list(dict.fromkeys(name for table in present for name in remote.columns(table)))

    def typed(name: str) -> str:
        if name.endswith("time"):
            return "timestamp"
        return "bigint" if name.endswith(("id", "errorcode", "nr", "bytes")) else "text"

    versions = " union all ".join(
        f"select {place} as place, "
        + ", ".join(
            f"{name if name in remote.columns(table) else 'null'}::{typed(name)} as {name}" for name in names
        )
        + f" from {table.name} where jeditaskid = $1::bigint"
        for place, table in enumerate(present)
    )
    # Every heartbeat changes the modification time, so that column is left out.
    kept = ", ".join(
        f"nullif({name}, 0) as {name}" if name.endswith("errorcode") else name
        for name in names
        if name != "modificationtime"
    )
    newest = f"""
    select distinct on (pandaid) {kept} from ({versions}) v order by pandaid, modificationtime desc, place desc"""
    return f"select * from ({newest}) newest {_FILES_OF_JOBS if remote.has(FILES) else ''}"


def _significant_columns(task: Payload) -> Payload:
    return {name: value for name, value in task.items() if value is not None and name != "modificationtime"}


def _naive(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None)


def _escaped(text: str) -> str:
    return re.sub(r"[\\%_]", r"\\\g<0>", text)
