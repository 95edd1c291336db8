"""Reads the monitor's rows into rows of our own tables."""

import re
from datetime import datetime, timedelta
from pathlib import PurePosixPath
from typing import NamedTuple

from episoded.capture.databases.monitor.states import LONGEST_SILENCE, OUTCOMES
from episoded.capture.databases.rows import MONITOR, SLICES, STF_FILES, Row
from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.payloads import Payload
from episoded.capture.parsing.times import parse_time
from episoded.episodes.agents.session import AgentSession, ExitEvidence, SessionWitness
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Message, Witness, read_message
from episoded.episodes.lifecycle.ranges import Mention, MentionKind
from episoded.store.events import Event

HEARTBEAT = timedelta(seconds=60)
_STAGES = {"done": "processed", "completed": "processed", "processed": "processed", "failed": "failed"}
_IS_CONTENT_HASH = re.compile("[0-9a-f]{32}").fullmatch


class Execution(NamedTuple):
    execution_key: str
    execution_id: str
    status: str | None
    outcome: str | None
    started_at: datetime
    ended_at: datetime | None
    executed_by: str | None
    run_state: str | None
    parameters: Payload | None
    unread: list[str]
    live: bool
    episode_id: str | None = None


class FileRow(NamedTuple):
    key: bytes
    execution_key: str
    kind: str
    name: str
    parent: str | None
    stage: str
    rank: int
    parent_stage: str | None
    parent_rank: int | None
    writer: str | None
    worker: str | None
    job_id: str | None
    created_at: datetime
    started_at: datetime | None
    ended_at: datetime | None


class LogLine(NamedTuple):
    key: bytes
    agent: str
    logged_at: datetime
    level: str | None
    message: str | None
    position: int


def rank_of(stage: str | None, reader: FieldReader) -> int:
    stages = reader.profile.stages
    return stages.index(stage) if stage in stages else -1


def read_execution(row: Row, live: bool) -> tuple[Execution, list[Mention]]:
    execution_id = row.require(row.name("execution_id"), "execution_id")
    posted_start = row.require(row.time("start_time"), "start_time")
    started_at, ended_at = posted_start - row.shift(), row.time("end_time")
    outcome = OUTCOMES.get((row.name("status") or "").lower())
    execution = Execution(
        row.require(as_name(row.key), "key"),
        execution_id,
        row.name("status"),
        outcome,
        started_at,
        ended_at - row.shift() if ended_at and outcome else None,
        row.name("executed_by"),
        row.text("run_state"),
        row.object("parameter_values") or None,
        row.texts("unread") or [],
        live,
    )
    occurrence = int(posted_start.timestamp() * 1000)
    namespace = row.name("namespace") or ""
    runs = row.texts("runs") or [""]
    return execution, [
        Mention(execution_id, namespace, run, MentionKind.MONITOR, occurrence, started_at) for run in runs
    ]


def read_agent(row: Row, reader: FieldReader, live: bool) -> AgentSession:
    agent = row.require(row.name("instance_name"), "instance_name")
    born_at = row.require(row.time("created_at"), "created_at")
    last_seen_at = max(born_at, row.time("last_heartbeat") or row.time("updated_at") or born_at)
    status, state = row.name("status"), row.name("operational_state")
    evidence, until, reason = None, last_seen_at + LONGEST_SILENCE, None
    if (state or status) == "EXITED":
        # For a silent agent the monitor sets both fields. An agent that exits cleanly sets one, or says so.
        if status == "EXITED" and "shutdown" not in (row.text("description") or "").lower():
            evidence, until, reason = (
                ExitEvidence.INFERRED,
                last_seen_at + HEARTBEAT,
                "the monitor found it silent",
            )
        else:
            evidence, until = ExitEvidence.OBSERVED, last_seen_at
    return AgentSession(
        agent,
        row.name("namespace") or "",
        SessionWitness.MONITOR,
        born_at,
        kind=reader.kind(agent),
        last_seen_at=last_seen_at,
        alive_until=until,
        live=live,
        exited_at=last_seen_at if evidence else None,
        exit_evidence=evidence,
        exit_reason=reason,
        heartbeat=HEARTBEAT,
        pid=row.integer("pid"),
        hostname=row.name("hostname"),
        subscriptions=row.texts("subscriptions"),
    )


def read_file(row: Row, reader: FieldReader) -> tuple[FileRow, list[str]]:
    """The file, and the PanDA tasks that it names."""
    metadata, status = row.object("metadata"), row.name("status") or ""
    by_site = metadata.get("panda_site_task_ids")
    named = [metadata.get("panda_task_id"), *(by_site.values() if isinstance(by_site, dict) else ())]
    tasks = sorted({task for value in named if (task := as_name(value))})
    writer = as_name(metadata.get("created_by") or metadata.get("agent_name"))
    stage = _STAGES.get(status, "processing" if status == "processing" else None)
    worker = job_id = parent = parent_stage = started_at = ended_at = None
    if row.table == STF_FILES:
        kind, name, job_id = "stf", row.name("stf_filename"), as_name(metadata.get("panda_job_id"))
        if not any(key.startswith("panda_") for key in metadata):
            # The data agent calls a file processed once it has announced it.
            stage = "failed" if stage == "failed" else None
            writer = writer or as_name(metadata.get("processed_by"))
    elif row.table == SLICES:
        kind, parent_stage, job_id = "slice", "sliced", as_name(metadata.get("panda_id"))
        name, parent = _slice_names(row)
        worker = row.name("assigned_worker") or as_name(metadata.get("worker_hostname"))
        started_at = parse_time(metadata.get("processing_start_at")) or row.time("assigned_at")
        ended_at = row.time("completed_at")
        stage = stage or ("processing" if worker else "queued")
    else:
        kind, name, parent, parent_stage = "tf", row.name("tf_filename"), row.name("stf_filename"), "sampled"
    stage = stage or "registered"
    file = FileRow(
        row.identity(),
        row.require(as_name(row.context.get("execution")), "execution"),
        kind,
        row.require(name, "file name"),
        parent,
        stage,
        rank_of(stage, reader),
        parent_stage,
        rank_of(parent_stage, reader),
        writer,
        worker,
        job_id,
        row.require(row.time("created_at"), "created_at"),
        started_at,
        ended_at,
    )
    return file, tasks


def _slice_names(row: Row) -> tuple[str | None, str | None]:
    """The older layout names the slice, and the newer one only its sample."""
    if name := row.name("tf_filename"):
        return name, re.sub(r"_slice_\d+", "", name)
    sample, number = row.name("sample_filename"), row.integer("slice_id")
    if sample is None or number is None:
        return None, None
    suffix = PurePosixPath(sample).suffix
    return as_name(f"{sample.removesuffix(suffix)}_slice_{number:03d}{suffix}"), sample


def read_log_line(row: Row, position: int) -> LogLine:
    return LogLine(
        row.identity(),
        row.require(row.name("instance_name"), "instance_name"),
        row.require(row.time("timestamp"), "timestamp") - row.shift(),
        row.name("levelname"),
        row.text("message"),
        position,
    )


def as_delivered(row: Row, event: Event) -> Event:
    """The event, with the time and place at which the monitor received the message."""
    stored_at = row.require(row.time("sent_at"), "sent_at")
    topic = row.name("queue_name")
    destination = topic if not topic or topic.startswith("/") else f"/topic/{topic}"
    return event._replace(received_at=stored_at, broker_at=stored_at, destination=destination)


def read_copy(row: Row, event: Event, reader: FieldReader) -> Message:
    payload = row.require(row.object("message_content") or None, "message_content")
    message = read_message(payload, as_delivered(row, event), reader)
    message.witness, message.channel, message.payload = Witness.COPY, MONITOR, payload
    # Where a credential was taken out of the copy, its context has the hash of the body as it was sent.
    as_sent = row.context.get("content_id")
    if isinstance(as_sent, str) and _IS_CONTENT_HASH(as_sent):
        if message.own_ids:
            message.content_id = as_sent
        else:
            message.message_id = as_sent
    return message
