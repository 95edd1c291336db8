"""Days of synthetic live traffic under `retain`, in simulated time: runs, and all that belongs to no episode."""

import random
from datetime import timedelta

from episoded.daemon.operations.archives.episodes import Archiver
from episoded.daemon.operations.archives.retention import archive_older
from tests.support.notifications import Client
from tests.support.story import (
    at,
    event,
    group_change,
    message,
    on_partition,
    profile_with,
    receipt,
    record,
    watermark,
)

DAY = 86_400
PROFILE = profile_with("""
[[expect]]
message = "job"
consumer = "worker"
within = "10s"
followed_by = { message = "done", match = { job = "name" } }

[[expect]]
message = "ping"
consumer = "worker"
within = "10s"
required = true
followed_by = { message = "pong", match = { number = "number" } }
""")
WORKER, VISITOR = "worker-agent-me-1", "visitor-agent-me-1"


def run(rng, start, name, jobs, loses):
    names, events = {"execution_id": f"flow-me-{name}", "run_id": name}, []
    for number in range(jobs):
        sent = start + 1 + number
        events.append(job := message(sent, "job", name=f"j{number}", pad=rng.randbytes(150).hex(), **names))
        if not (loses and number == 0):
            events += [
                receipt(sent + 0.2, job, WORKER),
                message(sent + 0.4, "done", WORKER, job=f"j{number}", **names),
            ]
    return [message(start, "run_imminent", **names), *events, message(start + jobs + 1, "end_run", **names)]


def day(number, runs, jobs, ticks):
    """One run loses a job. Each tick has a heartbeat, a commit, a watermark, and a question in no episode."""
    rng, start, events = random.Random(number), number * DAY, []
    if number == 0:
        events.append(record(1, "agent_started", WORKER, heartbeat_seconds=DAY // ticks))
    for each in range(runs):
        events += run(rng, start + 100 + each * DAY // runs, f"{number * runs + each}", jobs, loses=each == 0)
    for tick in range(number * ticks, (number + 1) * ticks):
        time = 10 + tick * DAY // ticks
        ping = on_partition(record(time, "ping", "prober-agent-me-1", number=tick), tick, topic="probes")
        events += [ping, receipt(time + 1, ping, WORKER), record(time + 2, "pong", WORKER, number=tick)]
        events += [record(time + 3, "agent_heartbeat", WORKER, connected=True), watermark(time + 30)]
        events.append(group_change(time + 4, "probers", (tick or None, tick + 1), topic="probes"))
        if tick % (ticks // 4) == 0:
            visitor, unseen = Client(VISITOR, 0, False), message(time, "job", name=f"unseen{tick}")
            events += [event(time + 5, b"\xff%d" % tick), receipt(time + 6, unseen, WORKER)]
            events += visitor.joins(time + 7) + visitor.leaves(time + 9)
    return sorted(events, key=lambda each: each.received_at)


async def retain(story, folder, seconds, days):
    """One round of the daemon's, at that time."""
    archiver = Archiver(story.pool, story.projector, folder, pack=True, now=lambda: at(seconds))
    done = await archive_older(archiver, timedelta(days=days))
    await story.projector.catch_up()
    return done
