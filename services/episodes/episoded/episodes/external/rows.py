"""Projects row events: of each row, the version read last is stored as what it tells."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

import orjson

from episoded.capture.databases import rows
from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.payloads import Unreadable
from episoded.episodes.decoding import monitor_rows as monitor
from episoded.episodes.decoding import panda_rows as panda
from episoded.episodes.decoding.fields import Reader
from episoded.episodes.decoding.messages import Decoded, Message
from episoded.episodes.decoding.monitor_rows import Execution, FileRow, Life, LogLine
from episoded.episodes.decoding.panda_rows import Claim, Job, Task, Way
from episoded.episodes.lifecycle.ranges import Mark
from episoded.episodes.profiles import Profiles
from episoded.schemas.records import RECORDS
from episoded.store.database import Connection, columns
from episoded.store.events import Event

_ADMIT = """
with admitted as (
    insert into mirrored as m
    select * from unnest($1::bytea[], $2::bytea[], $3::timestamptz[], $4::bigint[], $5::text[])
    on conflict (key) do update
    set digest = excluded.digest, read_at = excluded.read_at, position = excluded.position, owner = excluded.owner
    where (excluded.read_at, excluded.digest) > (m.read_at, m.digest)
    returning key
)
select key, not exists (select from mirrored m where m.key = a.key) from admitted a
"""
_EXTEND = """
insert into extents as e
select * from unnest($1::text[], $2::timestamptz[], $3::timestamptz[], $4::timestamptz[], $5::boolean[])
on conflict (owner) do update
set first_at = least(e.first_at, excluded.first_at), last_at = greatest(e.last_at, excluded.last_at),
    heard_at = greatest(e.heard_at, excluded.heard_at),
    live = case when (excluded.heard_at, excluded.live) > (e.heard_at, e.live) then excluded.live else e.live end
"""
_TABLES: dict[type, str] = {
    Execution: "executions",
    FileRow: "file_rows",
    LogLine: "log_lines",
    Task: "tasks",
}
_REPLACE_JOBS = "delete from jobs where job_id = any($1::text[])"
# It returns how far back each life's change may matter.
_SAVE_LIVES = f"""
with told as (select * from jsonb_populate_recordset(null::lives, $1)), saved as (
    insert into lives (witness, {", ".join(Life._fields)}) select 'monitor', {", ".join(Life._fields)} from told
    on conflict (agent, namespace, witness, born_at) do update
    set ({", ".join(Life._fields)}) = ({", ".join(f"excluded.{name}" for name in Life._fields)})
)
select t.namespace, case when l.agent is null then t.born_at
                         else least(l.last_seen_at, t.last_seen_at) - interval '10 minutes' end
from told t
left join lives l on (l.agent, l.namespace, l.witness, l.born_at) = (t.agent, t.namespace, 'monitor', t.born_at)
"""
# The row's run may have become known since, or its zone.
_FORGET_MARKS = """
delete from marks m using unnest($1::text[], $2::bigint[]) as n (execution_id, start)
where (m.execution_id, m.start) = (n.execution_id, n.start)
"""


class _Told(NamedTuple):
    row: rows.Row
    event: Event
    fact: Any
    owner: str = ""
    times: Sequence[datetime | None] = ()
    claims: Sequence[Claim] = ()
    marks: Sequence[Mark] = ()


@dataclass
class Mirrored:
    """What a batch's rows leave for the rest of the projection."""

    marks: dict[Mark, bool] = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)
    owners: set[str] = field(default_factory=set)
    executions: set[str] = field(default_factory=set)
    new_files: list[int] = field(default_factory=list)
    lives_since: list[tuple[str, datetime]] = field(default_factory=list)


async def mirror(db: Connection, events: list[Event], profiles: Profiles, decoded: Decoded) -> Mirrored:
    """Adds the monitor's copies of messages, and the rejects, to `decoded`."""
    result, versions = Mirrored(), list[_Told]()
    for event in events:
        try:
            versions.append(_read(rows.from_event(event), event, profiles.in_force(event.live)))
        except Unreadable as error:
            decoded.reject(event, str(error))
    if not versions:
        return result
    facts: dict[type, list[Any]] = defaultdict(list)
    for told, first, is_new in await _admit(db, versions):
        facts[type(told.fact)].append(told.fact)
        result.marks |= dict.fromkeys(told.marks, told.event.live)
        if is_new and isinstance(told.fact, FileRow):
            result.new_files.append(told.fact.id)
        elif is_new and isinstance(told.fact, Message):
            _add_copy(first, profiles.in_force(first.event.live), decoded)
    decoded.messages.sort(key=lambda message: message.position)
    result.claims = [claim for told in versions for claim in told.claims]
    result.executions = {execution.execution for execution in facts[Execution]}
    result.owners = await _extend(db, versions)
    if starts := {(mark.execution_id, mark.start) for mark in result.marks if mark.start}:
        await db.execute(_FORGET_MARKS, *columns(starts))
    for kind, table in _TABLES.items():
        await _upsert(db, table, facts[kind])
    if jobs := {job.job_id: job for job in facts[Job]}:
        await db.execute(_REPLACE_JOBS, list(jobs))
        await db.copy_records_to_table("jobs", records=jobs.values(), columns=Job._fields)
    if lives := {life[:3]: life for life in facts[Life]}:
        told_lives = [life._asdict() | {"heartbeat": str(life.heartbeat)} for life in lives.values()]
        result.lives_since = [(row[0], row[1]) for row in await db.fetch(_SAVE_LIVES, told_lives)]
    return result


def _read(row: rows.Row, event: Event, reader: Reader) -> _Told:
    match row.table:
        case rows.JOBS:
            job = panda.read_job(row, reader)
            return _Told(
                row, event, job, f"task {job.task_id}", (job.created_at, job.started_at, job.ended_at)
            )
        case rows.TASKS:
            task = panda.read_task(row)
            claims = list(panda.claims_by_name(row, task, reader.profile, event.position))
            marks = [Mark(c.execution_id, c.namespace, "", 0, c.at) for c in claims if c.way == Way.CAMPAIGN]
            times = (task.created_at, task.started_at, task.ended_at)
            return _Told(row, event, task, f"task {task.task_id}", times, claims, marks)
        case rows.STF_FILES | rows.TF_FILES | rows.SLICES:
            file, tasks = monitor.read_file(row, reader)
            named = as_name(row.context.get("execution_id")) or ""
            claims = [
                Claim(task, Way.NAMED, named, "", "", file.created_at, event.position) for task in tasks
            ]
            return _Told(row, event, file, file.execution, (file.created_at, file.ended_at), claims)
        case rows.EXECUTIONS:
            execution, marks = monitor.read_execution(row, event.live)
            times = (execution.started_at, execution.ended_at, None)
            return _Told(row, event, execution, execution.execution, times, (), marks)
        case rows.AGENTS:
            life = monitor.read_agent(row, reader, event.live)
            return _Told(row, event, life, f"agent {life.agent}")
        case rows.LOGS:
            return _Told(row, event, monitor.read_log_line(row, event.position))
        case rows.MESSAGES:
            return _Told(row, event, monitor.read_copy(row, event, reader))
    raise Unreadable(f"a row of {as_name(row.table)}, a table that this version does not read")


def _add_copy(told: _Told, reader: Reader, decoded: Decoded) -> None:
    message: Message = told.fact
    if message.fields.get("msg_type") not in list(RECORDS):
        decoded.messages.append(message)
        return
    record = monitor.as_delivered(told.row, told.event)._replace(body=orjson.dumps(message.fields))
    try:
        decoded.add(record, reader)
    except Unreadable as error:
        decoded.reject(record, str(error))


async def _admit(db: Connection, versions: list[_Told]) -> list[tuple[_Told, _Told, bool]]:
    """For each row with a later version: that version, the batch's first, and whether the row is new to us."""
    latest: dict[bytes, tuple[datetime, bytes, _Told]] = {}
    first: dict[bytes, _Told] = {}
    keys = {told.event.position: told.row.identity() for told in versions}
    await db.copy_records_to_table("row_versions", records=keys.items())
    for told in versions:
        key, version = keys[told.event.position], (told.event.received_at, rows.digest_of(told.event.body))
        first.setdefault(key, told)
        if key not in latest or version > latest[key][:2]:
            latest[key] = (*version, told)
    offered = (
        (key, digest, at, told.event.position, told.owner) for key, (at, digest, told) in latest.items()
    )
    admitted = {row[0]: row[1] for row in await db.fetch(_ADMIT, *columns(offered))}
    return [(latest[key][2], first[key], admitted[key]) for key in latest if key in admitted]


async def _extend(db: Connection, versions: list[_Told]) -> set[str]:
    """A live row is heard when it is read, and a row of the past at its own time."""
    times: dict[str, list[datetime]] = defaultdict(list)
    heard: dict[str, tuple[datetime, bool]] = {}
    for told in versions:
        if own := [time for time in told.times if time]:
            when = (told.event.received_at, True) if told.event.live else (max(own), False)
            heard[told.owner] = max(when, heard.get(told.owner, when))
            # An execution's own times can be corrected, so they are read from its table.
            if not isinstance(told.fact, Execution):
                times[told.owner] += own
    if heard:
        spans = (
            (owner, min(times[owner], default=None), max(times[owner], default=None), *when)
            for owner, when in heard.items()
        )
        await db.execute(_EXTEND, *columns(spans))
    return set(heard)


async def _upsert(db: Connection, table: str, facts: list[Any]) -> None:
    if not facts:
        return
    key, *rest = facts[0]._fields
    listed = ", ".join(rest)
    await db.execute(
        f"insert into {table} ({key}, {listed}) "
        f"select {key}, {listed} from jsonb_populate_recordset(null::{table}, $1) "
        f"on conflict ({key}) do update set ({listed}) = ({', '.join(f'excluded.{name}' for name in rest)})",
        list({fact[0]: fact._asdict() for fact in facts}.values()),
    )
