"""Reads a row event, whichever table it is of."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

import orjson

from episoded.capture.databases import rows
from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.payloads import Unreadable
from episoded.episodes.agents.session import AgentSession
from episoded.episodes.decoding import monitor_rows, panda_rows
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Decoded, Message
from episoded.episodes.decoding.monitor_rows import Execution, FileRow, LogLine
from episoded.episodes.decoding.panda_rows import Job, LinkMethod, Task, TaskLink
from episoded.episodes.lifecycle.ranges import Mention, MentionKind
from episoded.schemas.records import RECORDS
from episoded.store.events import Event


class OwnerKind(StrEnum):
    EXECUTION = "execution"
    TASK = "task"
    AGENT = "agent"


class Owner(NamedTuple):
    """What a row is about."""

    owner_kind: str
    owner_id: str


class RowVersion(NamedTuple):
    """One reading of a row of another database, and what it says."""

    row: rows.Row
    event: Event
    content: Execution | FileRow | LogLine | AgentSession | Message | Task | Job
    owner: Owner | None = None
    times: Sequence[datetime | None] = ()
    """The times of activity that it reports."""
    links: Sequence[TaskLink] = ()
    mentions: Sequence[Mention] = ()


def read_row_version(event: Event, reader: FieldReader) -> RowVersion:
    """Raises Unreadable."""
    return read_row(rows.from_event(event), event, reader)


def read_row(row: rows.Row, event: Event, reader: FieldReader) -> RowVersion:
    match row.table:
        case rows.JOBS:
            job = panda_rows.read_job(row, reader)
            times = (job.created_at, job.started_at, job.ended_at)
            return RowVersion(row, event, job, Owner(OwnerKind.TASK, job.task_id), times)
        case rows.TASKS:
            task = panda_rows.read_task(row)
            links = list(panda_rows.links_by_name(row, task, reader.profile, event.position))
            mentions = [
                Mention(link.execution_id, link.namespace, "", MentionKind.FIRST, 0, link.at)
                for link in links
                if link.method == LinkMethod.CAMPAIGN
            ]
            times = (task.created_at, task.started_at, task.ended_at)
            return RowVersion(row, event, task, Owner(OwnerKind.TASK, task.task_id), times, links, mentions)
        case rows.STF_FILES | rows.TF_FILES | rows.SLICES:
            file, tasks = monitor_rows.read_file(row, reader)
            execution_id = as_name(row.context.get("execution_id")) or ""
            links = [
                TaskLink(task, LinkMethod.NAMED, execution_id, "", "", file.created_at, event.position)
                for task in tasks
            ]
            owner = Owner(OwnerKind.EXECUTION, file.execution_key)
            return RowVersion(row, event, file, owner, (file.created_at, file.ended_at), links)
        case rows.EXECUTIONS:
            execution, mentions = monitor_rows.read_execution(row, event.live)
            owner = Owner(OwnerKind.EXECUTION, execution.execution_key)
            return RowVersion(
                row, event, execution, owner, (execution.started_at, execution.ended_at), (), mentions
            )
        case rows.AGENTS:
            session = monitor_rows.read_agent(row, reader, event.live)
            return RowVersion(row, event, session, Owner(OwnerKind.AGENT, session.agent))
        case rows.LOGS:
            return RowVersion(row, event, monitor_rows.read_log_line(row, event.position))
        case rows.MESSAGES:
            return RowVersion(row, event, monitor_rows.read_copy(row, event, reader))
    raise Unreadable(f"a row of {as_name(row.table)}, a table that this version does not read")


def add_copy(version: RowVersion, reader: FieldReader, decoded: Decoded) -> None:
    """The monitor's copy of something that crossed the bus, which is a message or an agent's record."""
    assert isinstance(version.content, Message)
    fields = version.content.fields
    if fields.get("msg_type") not in list(RECORDS):
        decoded.messages.append(version.content)
        return
    record = monitor_rows.as_delivered(version.row, version.event)._replace(body=orjson.dumps(fields))
    try:
        decoded.add(record, reader)
    except Unreadable as error:
        decoded.reject(record, str(error))
