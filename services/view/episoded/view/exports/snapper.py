"""An episode in the form that the testbed monitor's Snapper keeps, within Snapper's limits."""

import json
import re
from hashlib import sha256
from typing import Any

import orjson

from episoded.schemas.errors import InputError
from episoded.store.database import Connection

Document = dict[str, Any]
BUILDER = "episoded"
MAX_EVENTS, MAX_PARTICIPANTS = 200_000, 5_000
_LARGEST_PAYLOAD, _LARGEST_SUMMARY = 16 * 1024, 64 * 1024
_LONGEST_ID, _LONGEST_KIND = 255, 100
_UNKNOWN_SENDER = "unknown"

_EPISODE = """
select workflow, started_at, ended_at, last_activity_at, jsonb_build_object(
    'status', status, 'namespace', namespace, 'run_id', run_id, 'messages', message_count,
    'open_alerts', open_alerts) as summary, parameters
from episoded.episodes where episode_id = $1
"""
_PARTICIPANTS = """
select participant_id, case when role = 'worker' and participant_id in (
           select participant_id from episoded.jobs where episode_id = $1) then 'panda_job' else kind end as kind,
       born_at, exited_at, jsonb_strip_nulls(jsonb_build_object(
    'role', role, 'hostname', hostname, 'pid', pid, 'exit_evidence', exit_evidence, 'exit_reason', exit_reason,
    'task_id', task_id, 'site', site)) as detail
from (select * from episoded.participants where episode_id = $1 order by lane) agents_and_workers
union all
select 'task-' || task_id, 'panda_task', created_at, ended_at,
       jsonb_strip_nulls(jsonb_build_object('role', 'task', 'name', name, 'site', site, 'status', status))
from (select * from episoded.tasks where episode_id = $1 order by created_at, task_id) tasks
"""
# The order must be the same every time, because an interrupted push resumes from a count of events.
_EVENTS = """
select * from (
    select sent_at, coalesce(msg_type, 'message'), sender, null, payload from episoded.messages where episode_id = $1
    union all
    select c.consumed_at, 'message_consumed', c.consumer, m.sender, jsonb_strip_nulls(jsonb_build_object(
        'message_id', c.message_id, 'msg_type', m.msg_type, 'outcome', c.outcome, 'evidence', c.evidence,
        'finished_at', c.finished_at, 'error', c.error))
    from episoded.consumptions c join episoded.messages m using (position) where c.episode_id = $1 and m.episode_id = $1
    union all
    select at, 'task_' || step, 'task-' || task_id, null, jsonb_strip_nulls(jsonb_build_object('site', site) || more)
    from episoded.tasks, lateral (values
        (created_at, 'created', jsonb_build_object('name', name)), (started_at, 'started', '{}'),
        (ended_at, 'ended', jsonb_build_object('status', status, 'error', error))) s (at, step, more)
    where episode_id = $1
    union all
    select at, 'job_' || step, participant_id, 'task-' || task_id,
           jsonb_strip_nulls(jsonb_build_object('site', site) || more)
    from episoded.jobs, lateral (values
        (created_at, 'created', jsonb_build_object('inputs', inputs)), (started_at, 'started', '{}'),
        (ended_at, 'ended', jsonb_build_object('status', status, 'error', error, 'outputs', outputs))
    ) s (at, step, more) where episode_id = $1
) events (time, kind, participant, counterpart, payload)
where time is not null order by time, kind, participant, counterpart, payload::text limit $2
"""


async def snapper_document(db: Connection, episode_id: str, scope: str, name: str | None = None) -> Document:
    """`name` is the episode's id in Snapper, if that is not to be its own."""
    if not 0 < len(scope) <= _LONGEST_KIND:
        raise InputError(f"--scope must have 1 to {_LONGEST_KIND} characters")
    if name is not None and not (0 < len(name.strip()) <= _LONGEST_ID and "/" not in name):
        raise InputError(f"--name must have 1 to {_LONGEST_ID} characters, and no slash")
    async with db.transaction(isolation="repeatable_read", readonly=True):
        (episode,) = await db.fetch(_EPISODE, episode_id)
        lanes = await db.fetch(f"{_PARTICIPANTS} limit {MAX_PARTICIPANTS + 1}", episode_id)
        _refuse_over(len(lanes), MAX_PARTICIPANTS, "participants", episode_id)
        event_rows = await db.fetch(_EVENTS, episode_id, MAX_EVENTS + 1)
        _refuse_over(len(event_rows), MAX_EVENTS, "events", episode_id)
    participants = {lane["participant_id"]: _participant(**lane) for lane in lanes}
    events = [_event(**row) for row in event_rows]
    if any(event["participant"] == _UNKNOWN_SENDER for event in events):
        participants.setdefault(_UNKNOWN_SENDER, {"id": _UNKNOWN_SENDER, "label": "sender not named"})
        _refuse_over(len(participants), MAX_PARTICIPANTS, "participants", episode_id)
    summary = episode["summary"] | {
        "events_sha256": sha256(orjson.dumps(events)).hexdigest(),
        "parameters": _truncated(episode["parameters"], _LARGEST_SUMMARY - 8 * 1024),
    }
    # Added after the hash, so that a push which an earlier version began can still be resumed.
    for event in events:
        if event["kind"] == "job_created" and (task := event.get("counterpart", "")).startswith("task-"):
            number = task.removeprefix("task-")
            event["payload"]["jeditaskid"] = int(number) if re.fullmatch("[0-9]{1,18}", number) else number
    over = summary["status"] not in ("running", "draining")
    return {
        "scope": scope,
        "episode_id": name.strip() if name else episode_id[:_LONGEST_ID],
        "builder_identity": BUILDER,
        "label": episode_id[:_LONGEST_ID],
        "kind": (episode["workflow"] or "workflow")[:_LONGEST_KIND],
        "started_at": episode["started_at"].isoformat(),
        "ended_at": episode["last_activity_at"].isoformat() if over else None,
        "summary": summary,
        "participants": list(participants.values()),
        "events": events,
    }


def _refuse_over(count: int, limit: int, what: str, episode_id: str) -> None:
    if count > limit:
        raise InputError(
            f"{episode_id} has more than the {limit:,} {what} that Snapper takes; "
            "export it in another format, or give its campaign a `split_by`"
        )


def _participant(participant_id: str, kind: str, born_at: Any, exited_at: Any, detail: Document) -> Document:
    times = {key: time.isoformat() for key, time in (("born_at", born_at), ("died_at", exited_at)) if time}
    name = participant_id[:_LONGEST_ID]
    named = {"id": name, "label": name, "kind": kind[:_LONGEST_KIND]}
    return named | times | {"detail": _truncated(detail, _LARGEST_PAYLOAD)}


def _event(time: Any, kind: str, participant: str | None, counterpart: str | None, payload: Any) -> Document:
    event = {
        "time": time.isoformat(),
        "kind": kind[:_LONGEST_KIND],
        "participant": participant or _UNKNOWN_SENDER,
    }
    other = {"counterpart": counterpart} if counterpart else {}
    return event | other | {"payload": _truncated(payload, _LARGEST_PAYLOAD)}


def _truncated(value: Any, largest: int) -> Any:
    """Keeps the smallest fields that fit. Sizes are those of JSON with spaces and ASCII escapes, the longest form."""
    if not isinstance(value, dict) or len(json.dumps(value)) <= largest:
        return value
    kept, room = {"truncated": True}, largest - 32
    for size, key in sorted((len(json.dumps({key: item})), key) for key, item in value.items()):
        if (room := room - size) < 0:
            break
        kept[key] = value[key]
    return kept
