"""Passing over watermarks changes no alert, resolved ones included."""

import random

import pytest

from episoded.consumption.alerts.operator_actions import Ack, as_event
from episoded.consumption.projection import ConsumptionProjection
from episoded.store.events import Kind
from tests.support.marks import first
from tests.support.scenes import Scene
from tests.support.story import at, gap, profile_with, receipt, snapshot, watermark

PROFILE = """
[episodes]
starts = ["run_imminent"]
ends = { end_run = "completed" }
stale_after = "60s"
workflow = "flow"

[[expect]]
message = "stf_gen"
consumer = "data"
within = "10s"
required = true
followed_by = { message = "stf_ready", match = { filename = "filename" } }

[[expect]]
message = "stf_ready"
consumer = "clerk"
within = "10s"
required = true

[[count]]
message = "stf_gen"
sequence = "sequence"
within = "10s"
total = { message = "end_run", field = "total" }
"""
FILES, PAUSE, LENGTH = 6, 15, 400


def file(scene, number, answered_after=1, taken_after=1, sent=None):
    sent = sent or number * PAUSE
    scene.send(sent, "stf_gen", filename=f"{number}.stf", sequence=number)
    if answered_after is not None:
        ready = scene.send(sent + answered_after, "stf_ready", "data", filename=f"{number}.stf")
        if taken_after is not None:
            scene.receipt(sent + answered_after + taken_after, ready, "handled", "clerk")
        return ready
    return None


# Each plays file 3, at 45 s, and brings about a fault that is taken back later.


def late_follow_up(scene):
    file(scene, 3, answered_after=22)


def late_receipt(scene):
    file(scene, 3, taken_after=22)


def failure_then_success(scene):
    ready = file(scene, 3, taken_after=8)
    scene.receipt(46.5, ready, "failed", "clerk")


def late_number(scene):
    file(scene, 3, sent=83)


def silent_agent_appears(scene):
    file(scene, 3, taken_after=None)
    scene.send(70, "note", "clerk", 2)


def missed_heartbeats(scene):
    file(scene, 3)
    scene.record(1, "agent_started", "sorter", heartbeat_seconds=5)
    for seconds in [*range(5, 40, 5), *range(70, LENGTH, 5)]:
        scene.record(seconds, "agent_heartbeat", "sorter")


def reconnection(scene):
    file(scene, 3)
    scene.record(20, "agent_heartbeat", "sorter", connected=False)
    scene.record(70, "agent_heartbeat", "sorter", connected=True)


def dropped_records(scene):
    file(scene, 3, taken_after=None)
    scene.record(70, "agent_heartbeat", "clerk", dropped_records=1)


def gap_reported_late(scene):
    file(scene, 3, answered_after=None)
    scene.events.append(gap(45, 46)._replace(received_at=at(70)))


def stall(scene):
    file(scene, 3)
    scene.ends_at = 200


def run_named_late(scene):
    file(scene, 3)
    scene.send(20, "stf_gen", filename="x.stf", execution_id=None, run_id=f"{scene.run}0", sequence=7)
    scene.send(70, "stf_ready", "data", filename="x.stf", run_id=f"{scene.run}0")


def interruption_then_another_try(scene):
    ready = file(scene, 3, taken_after=30)
    scene.record(1, "agent_started", "clerk", 2, heartbeat_seconds=5)
    for seconds in range(5, 50, 5):
        scene.record(seconds, "agent_heartbeat", "clerk", 2)
    scene.events.append(receipt(47, ready, scene.agent("clerk", 2), "received", namespace=scene.namespace))


def monitor_thinks_it_dead(scene):
    file(scene, 3)
    scene.row(
        "swf_systemagent",
        "sorter",
        read_at=100,
        instance_name=scene.agent("sorter"),
        namespace=scene.namespace,
        created_at=at(-100).isoformat(),
        last_heartbeat=at(10).isoformat(),
        status="EXITED",
    )
    scene.send(114, "note", "sorter")


PLAYS = [
    late_follow_up,
    late_receipt,
    failure_then_success,
    late_number,
    silent_agent_appears,
    missed_heartbeats,
    reconnection,
    dropped_records,
    gap_reported_late,
    stall,
    run_named_late,
    interruption_then_another_try,
    monitor_thinks_it_dead,
]


def run_with(play):
    scene = Scene()
    scene.ends_at = (FILES + 1) * PAUSE
    for number in range(1, FILES + 1):
        if number != 3:
            file(scene, number)
    play(scene)
    scene.send(scene.ends_at, "end_run", total=FILES)
    return scene.events


async def tell_a_watermark_at_a_time(story, events, rng=None):
    """This is what a daemon that keeps up does. With `rng`, an operator acknowledges some alerts."""
    await story.begin(profile_with(PROFILE))
    segment = []
    for event in sorted(events, key=lambda event: event.received_at):
        segment.append(event)
        if event.kind == Kind.WATERMARK:
            await story.tell(*segment)
            segment = []
            for alert_id, count in (
                await story.rows("select alert_id, message_count from alerts") if rng else ()
            ):
                if rng.random() < 0.03:
                    segment.append(
                        as_event(
                            Ack(alert_id=alert_id, who="me", why="", message_count=count), event.received_at
                        )
                    )
    await story.tell(*segment)


@pytest.fixture
def batches(monkeypatch):
    """The batches that were applied."""
    applied, apply = [], ConsumptionProjection.apply

    async def noting(self, db, batch):
        applied.append(batch)
        return await apply(self, db, batch)

    monkeypatch.setattr(ConsumptionProjection, "apply", noting)
    return applied


async def assert_a_rebuild_gives_the_same(story):
    live = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == live


@pytest.mark.parametrize("play", first(2, PLAYS))
async def test_a_fault_that_was_taken_back_leaves_the_same_resolved_alert(story, play):
    marks = [watermark(seconds + 0.25) for seconds in (*range(0, 120, 4), 190, 210, LENGTH)]
    await tell_a_watermark_at_a_time(story, [*run_with(play), *marks])
    assert await story.rows("select from alerts where state = 'resolved'")
    await assert_a_rebuild_gives_the_same(story)


@pytest.mark.parametrize("answered_after", [1, None], ids=["all consumed", "all lost"])
async def test_watermarks_at_which_no_fault_is_taken_back_are_passed_over(story, batches, answered_after):
    scene = Scene()
    for number in range(1, 200):
        file(scene, number, answered_after)
    events = [*scene.events, *(watermark(seconds) for seconds in range(14, 3100, PAUSE))]
    await story.begin(profile_with(PROFILE))
    await story.tell(*sorted(events, key=lambda event: event.received_at))
    assert len(batches) == 3  # the profile, the sources, and all the rest
    assert await story.rows("select from verdicts where verdict = 'pending'") == []


@pytest.mark.parametrize("seed", first(1, range(40)))
async def test_any_mixture_of_such_faults_with_acknowledgements_rebuilds_the_same(story, seed):
    rng = random.Random(seed)
    events = [event for play in rng.sample(PLAYS, 4) for event in run_with(play)]
    events += [watermark(rng.uniform(0, 220)) for _ in range(40)]
    await tell_a_watermark_at_a_time(story, [*events, watermark(LENGTH)], rng)
    await assert_a_rebuild_gives_the_same(story)
