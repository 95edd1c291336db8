"""Reads PanDA's rows into rows of our own tables."""

from collections.abc import Iterator
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple

from episoded.capture.databases.panda.states import COMPONENTS, FINAL_TASK, run_in_name
from episoded.capture.databases.rows import Row
from episoded.capture.parsing.names import as_name, cut_down
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.monitor_rows import rank_of
from episoded.schemas.profile import Profile

FINAL_JOB = frozenset({"finished", "failed", "cancelled", "closed"})
_ERROR_CODES = {f"{component}errorcode": component for component in COMPONENTS}
_INPUT_STAGES = {"finished": "processed", "failed": "failed", "cancelled": None, "closed": None}


class LinkMethod(IntEnum):
    """How a task was tied to an execution, the most reliable first."""

    SUBMITTED = 1  # by a `task_submitted` record
    NAMED = 2  # by a file row or a message that gives the task's id
    RUN_IN_NAME = 3
    CAMPAIGN = 4


class TaskLink(NamedTuple):
    task_id: str
    method: int
    execution_id: str
    namespace: str
    run_id: str
    at: datetime
    position: int
    name: str | None = None
    site: str | None = None

    @property
    def key(self) -> tuple[str, int, str, str, str]:
        return self.task_id, self.method, self.execution_id, self.namespace, self.run_id


class Task(NamedTuple):
    task_id: str
    name: str | None
    site: str | None
    status: str
    open: bool
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    error: str | None


class Job(NamedTuple):
    job_id: str
    task_id: str
    name: str | None
    site: str | None
    host: str | None
    status: str
    attempt: int | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    error: str | None
    inputs: list[str] | None
    outputs: list[str] | None
    output_bytes: int | None
    stage: str | None
    rank: int


def read_task(row: Row) -> Task:
    status = row.require(row.name("status"), "status")
    final = status in FINAL_TASK
    return Task(
        row.require(row.name("jeditaskid"), "jeditaskid"),
        row.text("taskname"),
        row.name("site"),
        status,
        not final,
        row.require(row.time("creationdate"), "creationdate"),
        row.time("starttime"),
        row.time("endtime") or row.time("statechangetime") if final else None,
        row.text("errordialog"),
    )


def links_by_name(row: Row, task: Task, profile: Profile, position: int) -> Iterator[TaskLink]:
    if run := run_in_name(row, profile):
        yield TaskLink(task.task_id, LinkMethod.RUN_IN_NAME, "", "", run, task.created_at, position)
    for campaign in profile.campaign:
        if campaign.holds(task.name, row.name("campaign")):
            part = campaign.split_by and cut_down(task.name, campaign.split_by)
            episode = as_name(f"{campaign.name}:{part}" if part else campaign.name) or ""
            namespace = campaign.namespace or ""
            yield TaskLink(
                task.task_id, LinkMethod.CAMPAIGN, episode, namespace, "", task.created_at, position
            )
            return


def read_job(row: Row, reader: FieldReader) -> Job:
    status = row.require(row.name("jobstatus"), "jobstatus")
    stage = _INPUT_STAGES.get(status, "processing")
    return Job(
        row.require(row.name("pandaid"), "pandaid"),
        row.require(row.name("jeditaskid"), "jeditaskid"),
        row.text("jobname"),
        row.name("computingsite"),
        row.name("modificationhost"),
        status,
        row.integer("attemptnr"),
        row.require(row.time("creationtime"), "creationtime"),
        row.time("starttime"),
        row.time("endtime") or row.time("statechangetime") if status in FINAL_JOB else None,
        _error(row),
        row.texts("inputs"),
        row.texts("outputs"),
        row.integer("outputfilebytes"),
        stage,
        rank_of(stage, reader),
    )


def _error(row: Row) -> str | None:
    errors = [
        f"{component} {code}: {row.text(f'{component}errordiag') or 'no text'}"
        for column, component in _ERROR_CODES.items()
        if (code := row.columns.get(column))
    ]
    if (exit_code := row.name("transexitcode")) not in (None, "0", "NULL"):
        errors.append(f"the transformation exited with {exit_code}")
    return "; ".join(errors) or None
