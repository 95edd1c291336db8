"""Draws the faults: those that all runs of a round share, and those of each agent. Times are in seconds."""

from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

RUNNER = "daq_simulator"


class Period(NamedTuple):
    start: float
    end: float

    def __contains__(self, at):
        return self.start <= at < self.end


NEVER = Period(inf, inf)


@dataclass
class Site:
    """What the runs of one round have in common."""

    start: float
    has_monitor: bool
    broker_down: Period = NEVER
    recorder_down: Period = NEVER
    is_durable: bool = True
    """Whether the broker holds our messages while we are stopped."""


@dataclass
class Process:
    name: str
    kind: str
    born: float
    died: float = inf
    signal: str | None = None
    frozen: Period = NEVER
    disconnected: list[Period] = field(default_factory=list)
    busy_until: float = -inf

    def is_connected(self, at):
        return self.born <= at < self.died and not any(at in period for period in self.disconnected)

    def after(self, start, work):
        """When that much work is done. A freeze puts it off."""
        if start < self.frozen.end and start + work >= self.frozen.start:
            return start + work + self.frozen.end - max(start, self.frozen.start)
        return start + work


def _period(random, earliest, shortest, longest):
    start = earliest + random.uniform(0, 25)
    return Period(start, start + random.uniform(shortest, longest))


def draw_site(random, start, has_monitor):
    site = Site(start, has_monitor, is_durable=random.random() < 0.5)
    if random.random() < 0.35:
        site.broker_down = _period(random, start + 6, 2, 20)
    if random.random() < 0.35:
        site.recorder_down = _period(random, start + 6, 5, 70)
    return site


def draw_processes(random, site, kind, names):
    """The processes of one kind of agent in one run, and the name of its fault, if it has one."""
    chances = {None: 30, "kill": 1} if kind == RUNNER else {
        None: 24, "kill": 1, "kill and restart": 3, "restart": 1, "freeze": 2, "disconnect": 1, "absent": 0.5,
    }  # fmt: skip
    (fault,) = random.choices(list(chances), list(chances.values()))
    if fault == "absent":
        if site.has_monitor:
            return [], fault
        # Only the monitor knows which agents a run enables. Without it, a run with fewer stages is no fault.
        fault = None
    first = Process(f"{kind}-agent-sim-{next(names)}", kind, site.start - random.uniform(10, 50))
    processes, period = [first], _period(random, site.start + 6, 2, 50)
    if fault in ("kill", "kill and restart", "restart"):
        first.died, first.signal = period.start, None if fault == "restart" else "SIGKILL"
        if fault != "kill":
            processes.append(Process(f"{kind}-agent-sim-{next(names)}", kind, period.end))
    elif fault == "freeze":
        first.frozen = period
    elif fault == "disconnect":
        first.disconnected.append(period)
    if site.broker_down != NEVER:
        for process in processes:
            process.disconnected.append(
                Period(site.broker_down.start, site.broker_down.end + random.uniform(1, 60))
            )
    return processes, fault
