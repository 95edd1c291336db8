"""Plays one run: stf_gen to data, stf_ready to fastmon, tf_file_registered to fast processing, which sends slices.

The ledger is kept here, from what the simulated agents did. It does not depend on any code of episoded.
"""

import heapq
from dataclasses import dataclass, field
from enum import Enum
from math import inf
from typing import NamedTuple

from tests.simulation.faults import RUNNER, Process, Site, draw_processes

_AFTER_LAST_WORK = 120


class Fate(Enum):
    LOST = "no work was done"
    PARTIAL = "some work was done, or all of it with an announcement lost"
    DONE = "all work was done and announced"


class Stage(NamedTuple):
    kind: str
    sends: str
    file_kind: str
    outputs: int
    seconds_each: float


STAGES = (
    Stage("data", "stf_ready", "stf", 1, 0.6),
    Stage("fastmon", "tf_file_registered", "tf", 3, 0.9),
    Stage("fast_processing", "slice", "slice", 2, 0.3),
)


@dataclass(eq=False)
class Message:
    at: float
    msg_type: str
    sender: Process
    file: str | None = None
    fields: dict = field(default_factory=dict)
    cause: "Message | None" = None
    fate: Fate | None = None
    """None if no agent is expected to consume it."""
    resent_at: float | None = None

    @property
    def reached_bus(self):
        return self.sender.is_connected(self.at)


class Handling(NamedTuple):
    message: Message
    by: Process
    started: float
    finished: float | None


class FileRow(NamedTuple):
    at: float
    kind: str
    name: str
    parent: str
    by: Process


@dataclass
class Run:
    site: Site
    number: int
    is_wrapped: bool
    stages: tuple[Stage, ...]
    faults: set[str] = field(default_factory=set)
    processes: list[Process] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    handlings: list[Handling] = field(default_factory=list)
    files: list[FileRow] = field(default_factory=list)
    ended_at: float | None = None

    @property
    def is_lossy(self):
        """Some stage did no work at all for a file that the stage before it had made.

        As in the trials, a file that was only partly sampled, or whose samples were partly announced, does not count.
        """
        announced = {message.cause for message in self.messages if message.reached_bus} - {None}
        return any(
            one.fate is Fate.LOST and (one.reached_bus or one.cause not in announced) for one in self.messages
        )


def play_run(random, site, number, names):
    run = Run(site, number, random.random() < 0.5, STAGES if random.random() < 0.5 else STAGES[:2])
    agents = {}
    for kind in (RUNNER, *(stage.kind for stage in run.stages)):
        agents[kind], fault = draw_processes(random, site, kind, names)
        run.processes += agents[kind]
        run.faults.update([fault] if fault else [])
    resend_at = site.start + random.choice((150, 600)) if random.random() < 0.3 else None
    messages = _generate(random, run, agents[RUNNER][0])
    for stage in run.stages:
        messages = _consume(run, stage, agents[stage.kind], messages, resend_at)
    stop_at = max(message.resent_at or message.at for message in run.messages) + _AFTER_LAST_WORK
    for process in run.processes:
        process.died = min(process.died, stop_at)
    return run


def _generate(random, run, runner):
    start, interval, total = run.site.start + random.random(), random.uniform(2, 6), random.randint(4, 10)
    files = [
        Message(
            start + 4 + interval * n,
            "stf_gen",
            runner,
            f"swf.{run.number}.{n + 1:06}.stf",
            {"sequence": n + 1},
        )
        for n in range(total)
    ]
    end = Message(files[-1].at + 0.3, "end_run", runner, fields={"total_stf_files": total})
    script = [Message(start, "run_imminent", runner), Message(start + 3, "start_run", runner), *files, end]
    run.messages += [message for message in script if message.at < runner.died]
    run.ended_at = end.at if end.at < runner.died else None
    return [message for message in files if message.at < runner.died]


def _consume(run, stage, processes, inputs, resend_at):
    """The agents subscribe to a topic, so a message that is sent while none is connected is lost."""
    for message in inputs:
        message.fate = Fate.LOST
    deliveries = [(message.at, index, message) for index, message in enumerate(inputs) if message.reached_bus]
    heapq.heapify(deliveries)
    outputs = []
    while deliveries:
        at, index, message = heapq.heappop(deliveries)
        if process := next((one for one in processes if one.is_connected(at)), None):
            outputs += _handle(run, stage, process, message, at)
        if message.fate is Fate.LOST and at < (resend_at or -inf):
            message.resent_at = resend_at + index / 100
            run.faults.add("resend")
            heapq.heappush(deliveries, (message.resent_at, index, message))
    run.messages += outputs
    return outputs


def _handle(run, stage, process, message, delivered_at):
    at = started = process.after(max(delivered_at, process.busy_until), 0.01)
    if started >= process.died:
        return []
    outputs = []
    for index in range(stage.outputs):
        at = process.after(at, stage.seconds_each)
        if at >= process.died:
            break
        name = _output_name(stage, message.file, index)
        run.files.append(FileRow(at - 0.05, stage.file_kind, name, message.file, process))
        outputs.append(Message(at, stage.sends, process, name, cause=message))
    process.busy_until = at
    is_finished = len(outputs) == stage.outputs
    run.handlings.append(Handling(message, process, started, at if is_finished else None))
    if outputs:
        message.fate = Fate.DONE if is_finished and all(one.reached_bus for one in outputs) else Fate.PARTIAL
    return outputs


def _output_name(stage, source, index):
    stem = source.rpartition(".")[0]
    names = {"stf": source, "tf": f"{stem}_tf_{index + 1:03}.tf", "slice": f"{stem}_slice_{index:03}.tf"}
    return names[stage.file_kind]
