"""A synthetic prompt-processing run: 15 STFs, two sites, two tasks and 30 jobs.

Its outline and times are those of run 102827 as the testbed's documentation audits it. All else is invented.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, Literal, NamedTuple
from uuid import NAMESPACE_URL, uuid5
from zoneinfo import ZoneInfo

import orjson

from episoded.capture.databases import rows
from episoded.store.events import Event, Kind, delivery_key

START = datetime(2026, 8, 2, 20, 0, 13, tzinfo=UTC)
EXECUTION, NAMESPACE, RUN = "prompt_processing-synthetic-0845", "synthetic", 102827
SITES = {"E1_BNL": 38001, "E1_JLAB": 38002}
TOPIC = "/topic/epictopic"
RUNNER, DATA, PROCESSING = (
    f"{kind}-agent-synthetic-{n}" for n, kind in enumerate(("daq_simulator", "data", "processing"), start=1)
)
_FILES = {f"swf.{RUN}.{n + 1:06d}.stf": 14 + 2 * n + 7 * (n > 7) for n in range(15)}
_CAPTURED_AS = {"jobsdefined4": rows.JOBS, "jobsactive4": rows.JOBS, "jobsarchived4": rows.JOBS} | {
    table: table
    for table in (rows.EXECUTIONS, rows.AGENTS, rows.MESSAGES, rows.STF_FILES, rows.LOGS, rows.TASKS)
}
Fields = dict[str, Any]


class Step(NamedTuple):
    at: datetime
    to: Literal["bus", "monitor", "panda"]
    name: str
    """The destination or the table. A row replaces the one with its key, and a job leaves its earlier table."""
    fields: Fields
    joined: Fields = {}  # noqa: RUF012
    """The columns that a database source would join from other tables."""


def audited_run(start: datetime = START, pace: float = 1.0) -> list[Step]:
    """The run's steps, in order of time. It lasts 14 min 30 s, times `pace`."""
    run = _Run(start, pace)
    return sorted([*run.execution(), *run.agents(), *run.traffic(), *run.tasks()], key=lambda step: step.at)


def as_events(steps: list[Step], source: str = rows.BACKFILL) -> Iterator[tuple[Step, Event]]:
    """What capture would append, for use with no broker and no source database."""
    first = next(step for step in steps if step.name == rows.EXECUTIONS)
    context = rows.of_execution(rows.make_row(rows.EXECUTIONS, first.fields))
    for step in steps:
        if step.to == "bus":
            body = orjson.dumps(step.fields)
            yield step, Event(source, Kind.MESSAGE, delivery_key(source, body=body), step.at, body, step.name)
        elif table := _CAPTURED_AS.get(step.name):
            row = rows.make_row(
                table, step.fields | step.joined, context if table == rows.STF_FILES else None
            )
            yield step, rows.as_event(row, row.body(), source, step.at, first_version=True)


class _Run:
    def __init__(self, start: datetime, pace: float) -> None:
        self._start, self._pace = start, pace

    def at(self, seconds: float) -> datetime:
        return self._start + timedelta(seconds=seconds * self._pace)

    def time(self, seconds: float) -> str:
        return self.at(seconds).isoformat()

    def naive(self, seconds: float, zone: str = "UTC") -> str:
        return self.at(seconds).astimezone(ZoneInfo(zone)).replace(tzinfo=None).isoformat()

    def execution(self) -> Iterator[Step]:
        agents = {"stf-data": {"enabled": True}, "stf-processing": {"enabled": True}}
        row = {"execution_id": EXECUTION, "namespace": NAMESPACE, "executed_by": "synthetic"}
        row_of_run = {"run_number": RUN, "metadata": {"execution_id": EXECUTION}}
        parameters = {"synthetic": True, "agents": agents, "simulation": {"stf_count": len(_FILES)}}
        for at, status, phase, state in (
            (0, "running", "physics", "run"),
            (58, "completed", "completed", "ended"),
        ):
            times = {"start_time": self.time(0), "end_time": self.time(at) if at else None}
            fields = row | times | {"status": status, "parameter_values": parameters}
            yield Step(
                self.at(at),
                "monitor",
                rows.EXECUTIONS,
                fields,
                {"runs": [RUN], "run_state": f"{phase}/{state}"},
            )
            yield Step(
                self.at(at),
                "monitor",
                "swf_run_state",
                row_of_run | {"phase": phase, "state": state, "updated_at": self.time(at)},
            )
        yield Step(
            self.at(5), "monitor", "swf_runs", {"run_id": 1, "run_number": RUN, "start_time": self.time(5)}
        )

    def agents(self) -> Iterator[Step]:
        for number, agent in enumerate((RUNNER, DATA, PROCESSING), start=1):
            started_at, listens = number - 6, "/queue/workflow_control" if agent == RUNNER else TOPIC
            subscriber = {"subscriber_id": number, "subscriber_name": f"{agent}-{listens}"}
            yield Step(self.at(started_at), "monitor", "swf_subscribers", subscriber)
            row = {"id": number, "instance_name": agent, "namespace": NAMESPACE, "pid": 4000 + number}
            row |= {"hostname": "synthetic-host", "status": "OK", "operational_state": "READY"}
            for at in range(started_at, 870, 60):
                times = {
                    "created_at": self.time(started_at),
                    "last_heartbeat": self.time(at),
                    "updated_at": self.time(at),
                }
                yield Step(self.at(at), "monitor", rows.AGENTS, row | times, {"subscriptions": [listens]})

    def message(self, at: float, msg_type: str, sender: str = RUNNER, **more: object) -> Iterator[Step]:
        address = {"namespace": NAMESPACE, "execution_id": EXECUTION, "run_id": str(RUN)}
        stamp = {"timestamp": self.naive(at, "America/New_York")} if sender == RUNNER else {}
        body = {"msg_type": msg_type, "sender": sender, **address, **stamp, **more}
        yield Step(self.at(at), "bus", TOPIC, body)
        copy = {
            "message_id": _uuid(f"{self.time(at)} {msg_type}"),
            "message_type": msg_type,
            "sender_agent": sender,
        }
        content = {"message_content": body, "sent_at": self.time(at), "queue_name": "epictopic"}
        yield Step(self.at(at), "monitor", rows.MESSAGES, copy | address | content)

    def traffic(self) -> Iterator[Step]:
        for at, msg_type in ((5, "run_imminent"), (13, "start_run"), (30, "pause_run"), (36, "resume_run")):
            yield from self.message(at, msg_type)
        for sequence, (name, at) in enumerate(_FILES.items(), start=1):
            yield from self.message(at, "stf_gen", filename=name, sequence=sequence)
            row = {"file_id": _uuid(f"{self.time(0)} {name}"), "run_id": 1, "stf_filename": name}
            notes = {"created_by": DATA, "decision_box_selected_sites": list(SITES)}
            made = {"status": "registered", "created_at": self.time(at + 0.4), "metadata": notes}
            yield Step(self.at(at + 0.4), "monitor", rows.STF_FILES, row | made)
        for ready, site in zip((16.6, 16.7), SITES, strict=True):
            yield from self.message(ready, "stf_ready", DATA, site=site, req_id=1, decision_box_enabled=True)
        yield from self.message(52, "end_run", total_stf_files=len(_FILES))

    def tasks(self) -> Iterator[Step]:
        for number, (site, task) in enumerate(SITES.items()):
            line = {
                "id": task,
                "instance_name": PROCESSING,
                "timestamp": self.time(21.6),
                "levelname": "INFO",
            }
            yield Step(
                self.at(21.6), "monitor", rows.LOGS, line | {"message": f"Submitted task {task} to {site}"}
            )
            row = {
                "jeditaskid": task,
                "taskname": f"user.synthetic.swf.{RUN}.processed.{site}/",
                "site": site,
            }
            row |= {"processingtype": "stfprocessing", "creationdate": self.naive(21.6)}
            started, end = {"starttime": self.naive(342)}, 840 + 30 * number
            for at, change in (
                (21.6, {"status": "defined"}),
                (342, {"status": "running"} | started),
                (end, {"status": "done", "endtime": self.naive(end)} | started),
            ):
                yield Step(
                    self.at(at), "panda", rows.TASKS, row | change | {"modificationtime": self.naive(at)}
                )
            for index, name in enumerate(_FILES):
                start = 669 + 21 * (2 * index + number) / 29
                yield from self.job(
                    7_000_000 + 100 * number + index, task, site, name, start, end - 5 * (14 - index)
                )

    def job(self, job: int, task: int, site: str, name: str, start: float, end: float) -> Iterator[Step]:
        files = {"input": name, "output": f"{name}.{site}.root"}
        for number, (kind, lfn) in enumerate(files.items()):
            file = {"row_id": 2 * job + number, "pandaid": job, "jeditaskid": task, "type": kind, "lfn": lfn}
            yield Step(self.at(342), "panda", "filestable4", file)
        row = {"pandaid": job, "jeditaskid": task, "computingsite": site, "creationtime": self.naive(342)}
        started = {"starttime": self.naive(start), "modificationhost": f"node{job % 7}.{site.lower()}"}
        for at, table, change in (
            (342, "jobsdefined4", {"jobstatus": "defined"}),
            (350, "jobsactive4", {"jobstatus": "activated"}),
            (start, "jobsactive4", {"jobstatus": "running"} | started),
            (end, "jobsarchived4", {"jobstatus": "finished", "endtime": self.naive(end)} | started),
        ):
            joined = {"inputs": [files["input"]], "outputs": [files["output"]]}
            yield Step(
                self.at(at), "panda", table, row | change | {"modificationtime": self.naive(at)}, joined
            )


def _uuid(text: str) -> str:
    return str(uuid5(NAMESPACE_URL, text))
