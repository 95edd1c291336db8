"""Turns simulated runs into the events that capture would have appended, shaped as in the trials."""

import hashlib
import json
from datetime import UTC
from zoneinfo import ZoneInfo

from episoded.capture.databases import rows
from episoded.store.events import Kind, note
from tests.simulation.faults import NEVER, Period
from tests.support.story import at, event

SOURCE = "stomp"
TOPIC, SLICES, RECORDS = "/topic/epictopic", "/topic/panda.slices", "/topic/episoded.records"
_HEARTBEAT, _MONITOR_HEARTBEAT, _MONITOR_SWEEP = 10, 60, 185
_MONITOR_RECONNECT, _POLL = 10, 2


def execution_id(run):
    return f"stf_datataking-sim-{run.number}"


def record_run(run):
    yield from _traffic(run)
    if run.is_wrapped:
        for sent_at, body in _records(run):
            # `episoded run` keeps its records until the broker is back.
            down = run.site.broker_down
            yield from _delivered(run.site, down.end + 2 if sent_at in down else sent_at, body, RECORDS)
    if run.site.has_monitor:
        for changed_at, row in _monitor_rows(run):
            read_at = changed_at + _POLL
            read_at = (
                run.site.recorder_down.end + read_at / 1e6 if read_at in run.site.recorder_down else read_at
            )
            yield rows.as_event(row, row.body(), rows.MONITOR, at(read_at), False)


def gaps(site):
    """Capture has one gap at a time, which keeps its first reason."""
    stopped, down = site.recorder_down, site.broker_down
    periods = [
        (stopped, "episoded was stopped"),
        (
            Period(down.start - 1, down.end + 1),
            "no connection to the broker at broker:61613: it closed the connection",
        ),
    ]
    found = sorted(pair for pair in periods if pair[0] != NEVER)
    if len(found) == 2 and found[1][0].start <= found[0][0].end:
        return [(Period(found[0][0].start, max(period.end for period, _ in found)), found[0][1])]
    return found


def record_site(site, ticks):
    """Gaps, and the watermarks of those ticks at which the source had caught up."""
    blind = gaps(site)
    for period, reason in blind:
        fields = {"started_at": at(period.start), "reason": reason}
        yield note(SOURCE, Kind.GAP, at(period.start + 0.5), ended_at=None, **fields)
        yield note(SOURCE, Kind.GAP, at(period.end + 0.5), ended_at=at(period.end), **fields)
    for tick in ticks:
        if not any(period.start <= tick <= period.end + _POLL + 1 for period, _ in blind):
            yield note(SOURCE, Kind.WATERMARK, at(tick))
            if site.has_monitor:
                # A poll covers only what is older than its margin.
                yield note(rows.MONITOR, Kind.WATERMARK, at(tick - _POLL))


def _delivered(site, sent_at, body, destination):
    received_at, stopped = sent_at + 0.01, site.recorder_down
    if sent_at in stopped:
        # The messages are not persistent, so a restart of the broker drops those that it holds.
        if not site.is_durable or sent_at < site.broker_down.start < stopped.end:
            return
        received_at = stopped.end - 0.1 + (sent_at - stopped.start) / 1000
    yield event(received_at, body, SOURCE, destination=destination, broker_at=at(sent_at))


def _local(seconds, zone):
    return at(seconds).astimezone(zone).replace(tzinfo=None).isoformat()


def _body(run, message):
    body = {"msg_type": message.msg_type, "namespace": f"space-{run.number}", "run_id": str(run.number)}
    body |= {"sender": message.sender.name} | message.fields
    stamp = {"timestamp": _local(message.at, ZoneInfo("America/New_York"))}
    if message.msg_type == "stf_ready":
        return body | {"filename": message.file} | message.cause.fields
    if message.msg_type == "tf_file_registered":
        return (
            body
            | stamp
            | {"execution_id": None, "tf_filename": message.file, "stf_filename": message.cause.file}
        )
    if message.msg_type == "slice":
        content = {"execution_id": execution_id(run), "tf_filename": message.file}
        return body | {"created_at": _local(message.at, UTC), "content": content}
    return (
        body
        | stamp
        | {"execution_id": execution_id(run)}
        | ({"filename": message.file} if message.file else {})
    )


def _destination(message):
    return SLICES if message.msg_type == "slice" else TOPIC


def _digest(run, message):
    return hashlib.sha256(json.dumps(_body(run, message)).encode()).hexdigest()


def _published(run):
    for message in run.messages:
        if message.reached_bus:
            for sent_at in filter(None, (message.at, message.resent_at)):
                yield sent_at, _body(run, message), _destination(message)


def _traffic(run):
    for sent_at, body, destination in _published(run):
        yield from _delivered(run.site, sent_at, body, destination)


def _records(run):
    def record(seconds, msg_type, process, sent_at=None, **fields):
        own = {
            "sender": process.name,
            "namespace": f"space-{run.number}",
            "timestamp": at(seconds).isoformat(),
        }
        return sent_at or seconds, {"msg_type": msg_type} | own | fields

    for process in run.processes:
        yield record(
            process.born, "agent_started", process, heartbeat_seconds=_HEARTBEAT, subscriptions=[TOPIC]
        )
        beats = [
            process.born + _HEARTBEAT * n
            for n in range(1, int((process.died - process.born) / _HEARTBEAT) + 1)
        ]
        for beat in (*beats, *(edge for period in process.disconnected for edge in period)):
            if process.born < beat < process.died and beat not in process.frozen:
                yield record(beat, "agent_heartbeat", process, connected=process.is_connected(beat))
        how = {"signal": process.signal} if process.signal else {"exit_code": 0}
        yield record(process.died, "agent_exited", process, **how)
    for message in run.messages:
        sent = {"sent_sha256": _digest(run, message), "destination": _destination(message)}
        sent |= {"caused_by_sha256": _digest(run, message.cause)} if message.cause else {}
        sent |= {} if message.reached_bus else {"outcome": "failed", "error": "not connected"}
        yield record(message.at, "message_sent", message.sender, **sent)
    for number, (message, process, started, finished) in enumerate(run.handlings):
        receipt = {"receipt_id": str(number), "consumed_sha256": _digest(run, message)}
        yield record(started, "message_consumed", process, outcome="received", **receipt)
        if finished:
            receipt["finished_at"] = at(finished).isoformat()
            yield record(started, "message_consumed", process, finished, outcome="handled", **receipt)


def _monitor_rows(run):
    start, deaf = (
        run.site.start,
        Period(run.site.broker_down.start, run.site.broker_down.end + _MONITOR_RECONNECT),
    )
    columns = {
        "execution_id": execution_id(run),
        "namespace": f"space-{run.number}",
        "start_time": at(start - 1).isoformat(),
        "parameter_values": {"agents": {stage.kind: {"enabled": True} for stage in run.stages}},
        "runs": [run.number],
        "unread": [],
    }
    execution = rows.make_row(rows.EXECUTIONS, columns | {"status": "running"})
    yield start, execution
    if run.ended_at:
        ended = {"status": "completed", "end_time": at(run.ended_at + 2).isoformat()}
        yield run.ended_at + 2, rows.make_row(rows.EXECUTIONS, columns | ended)
    for number, (sent_at, body, destination) in enumerate(_published(run)):
        if destination == TOPIC and sent_at not in deaf:
            copy = {
                "message_content": body,
                "queue_name": "epictopic",
                "sent_at": at(sent_at + 0.1).isoformat(),
            }
            yield sent_at + 0.1, rows.make_row(rows.MESSAGES, copy | {"message_id": f"{run.number}-{number}"})
    for file in run.files:
        table, own = {
            "stf": (rows.STF_FILES, {"file_id": file.name, "stf_filename": file.name}),
            "tf": (
                rows.TF_FILES,
                {"tf_file_id": file.name, "tf_filename": file.name, "stf_filename": file.parent},
            ),
            "slice": (rows.SLICES, {"id": file.name, "tf_filename": file.name}),
        }[file.kind]
        own |= {"created_at": at(file.at).isoformat(), "metadata": {"created_by": file.by.name}}
        yield file.at, rows.make_row(table, own, rows.of_execution(execution))
    for process in run.processes:
        yield from _agent_rows(run, process)


def _agent_rows(run, process):
    def row(heartbeat, state, description):
        columns = {
            "instance_name": process.name,
            "namespace": f"space-{run.number}",
            "subscriptions": [TOPIC],
        }
        times = {"created_at": at(process.born).isoformat(), "last_heartbeat": at(heartbeat).isoformat()}
        states = {"status": "OK" if state == "READY" else state, "operational_state": state}
        return rows.make_row(rows.AGENTS, columns | times | states | {"description": description})

    count = int((process.died - process.born) / _MONITOR_HEARTBEAT) + 1
    beats = [
        beat for n in range(count) if (beat := process.born + _MONITOR_HEARTBEAT * n) not in process.frozen
    ]
    for beat in beats:
        yield beat, row(beat, "READY", "connected")
    if process.signal:
        yield beats[-1] + _MONITOR_SWEEP, row(beats[-1], "EXITED", "connected")
    else:
        yield process.died, row(process.died, "EXITED", "Agent shutdown")
