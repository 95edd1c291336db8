"""Saves the monitor's and PanDA's rows."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import func

from episoded.capture.parsing.payloads import Unreadable
from episoded.episodes import tables
from episoded.episodes.agents.session import AgentSession
from episoded.episodes.agents.sessions import SessionChange, save_monitor_sessions
from episoded.episodes.decoding.messages import Decoded, Message
from episoded.episodes.decoding.monitor_rows import Execution, FileRow, LogLine
from episoded.episodes.decoding.panda_rows import Job, Task
from episoded.episodes.decoding.row_versions import RowVersion, add_copy, read_row_version
from episoded.episodes.external.summaries import extend_periods
from episoded.episodes.external.versions import save_versions
from episoded.episodes.lifecycle.mentions import Origin
from episoded.episodes.lifecycle.ranges import Mention, MentionKind
from episoded.episodes.masking.rows import mask_content
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection
from episoded.store.events import Event, Kind
from episoded.store.sql.derived import copy, delete_by, replace, upsert
from episoded.store.sql.statements import Statement

_DELETE_EXECUTIONS = delete_by(tables.executions.c.execution_key)
_SAVE_OUTCOMES = upsert(tables.execution_outcomes, merge={"read_at": func.least})
_SAVE_FILES = upsert(tables.file_rows)
_SAVE_LOG_LINES = upsert(tables.log_lines)
_SAVE_TASKS = upsert(tables.tasks, Task._fields)
# An execution's row may since have gained its run, or had its time zone corrected.
_DELETE_MENTIONS = Statement(
    """
    delete from execution_mentions m using :batch
    where (m.execution_id, m.kind, m.occurrence) = (batch.execution_id, batch.kind, batch.occurrence)
      and not exists (select from episodes e where e.execution_id = m.execution_id and archived and last_at >= m.at)
    """,
    [tables.execution_mentions.c[name] for name in ("execution_id", "kind", "occurrence")],
)
_EPISODES_OF_LOG_LINES = Statement(
    """
    select distinct e.episode_id
    from (select agent, min(logged_at) as first_at, max(logged_at) as last_at from :batch group by 1) logged
    join episode_sessions using (agent) join episodes e using (episode_id)
    where logged.last_at >= e.first_at and logged.first_at <= e.last_at + e.silence_limit
    """,
    [tables.log_lines.c.agent, tables.log_lines.c.logged_at],
)


class _Outcome(NamedTuple):
    execution_key: str
    outcome: str
    read_at: datetime


@dataclass
class RowChanges:
    versions: list[RowVersion] = field(default_factory=list)
    """Every row event of the batch that could be read, whether or not it is the latest version."""
    mentions: dict[Mention, Origin] = field(default_factory=dict)
    executions: set[str] = field(default_factory=set)
    """The keys of the executions whose own row changed."""
    new_files: dict[bytes, int] = field(default_factory=dict)
    """The keys of new file rows, each with the position of its first version."""
    sessions: list[SessionChange] = field(default_factory=list)
    episodes_with_new_logs: set[str] = field(default_factory=set)


async def save_rows(db: Connection, events: list[Event], profiles: Profiles, decoded: Decoded) -> RowChanges:
    """Adds the monitor's copies of messages, and the rows that cannot be read, to `decoded`."""
    changes = RowChanges()
    for event in events:
        if event.kind == Kind.ROW:
            try:
                changes.versions.append(read_row_version(event, profiles.in_force(event.live)))
            except Unreadable as error:
                decoded.reject(event, str(error))
    if not changes.versions:
        return changes
    latest: dict[type, list[Any]] = defaultdict(list)
    for version, first in await save_versions(db, changes.versions, profiles):
        latest[type(version.content)].append(mask_content(version.content, profiles.masker))
        changes.mentions |= dict.fromkeys(
            version.mentions, Origin(version.event.position, version.event.live)
        )
        if first and isinstance(first.content, FileRow):
            changes.new_files[first.content.key] = first.event.position
        elif first and isinstance(first.content, Message):
            add_copy(first, profiles.in_force(first.event.live), decoded)
    decoded.messages.sort(key=lambda message: message.position)

    await extend_periods(db, changes.versions)
    await _DELETE_MENTIONS.run(
        db, batch=[each for each in changes.mentions if each.kind == MentionKind.MONITOR]
    )
    changes.executions = await _save_executions(db, latest[Execution])
    await _SAVE_OUTCOMES.run(db, batch=_outcomes(changes.versions))
    await _SAVE_FILES.run(db, batch=latest[FileRow])
    await _SAVE_LOG_LINES.run(db, batch=latest[LogLine])
    await _SAVE_TASKS.run(db, batch={task.task_id: task for task in latest[Task]}.values())
    await replace(db, tables.jobs, {job.job_id: job for job in latest[Job]}.values())
    changes.sessions = await save_monitor_sessions(db, latest[AgentSession])
    changes.episodes_with_new_logs = set(await _EPISODES_OF_LOG_LINES.column(db, batch=latest[LogLine]))
    return changes


async def _save_executions(db: Connection, executions: list[Execution]) -> set[str]:
    """Each keeps the episode that it had. Returns their keys."""
    by_key = {each.execution_key: each for each in executions}
    if by_key:
        for old in await _DELETE_EXECUTIONS.objects(db, Execution, values=list(by_key)):
            by_key[old.execution_key] = by_key[old.execution_key]._replace(episode_id=old.episode_id)
        await copy(db, tables.executions, by_key.values())
    return set(by_key)


def _outcomes(versions: list[RowVersion]) -> list[_Outcome]:
    """Each with the first time at which it was read."""
    seen = [
        _Outcome(each.content.execution_key, each.content.outcome, each.event.received_at)
        for each in versions
        if isinstance(each.content, Execution) and each.content.outcome
    ]
    return list({(each.execution_key, each.outcome): each for each in sorted(seen, reverse=True)}.values())
