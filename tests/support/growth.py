"""Synthetic traffic in the shapes whose cost for each event could grow with the episode or the store.

Each shape gives the events of a range of steps. A step is one order or one job, and there are ten to the second.
"""

import tomllib
from itertools import groupby

from episoded.schemas.profile import Profile
from tests.support.story import START, Story, message, receipt, record, watermark

PROFILE = Profile.model_validate(
    tomllib.loads("""
        agents.kinds = ['^(\\w+)-']
        expect = [{ message = "job", consumer = "worker", within = "1s", required = true }]

        [episodes]
        workflow = "batch"
        starts = ["begin"]
        ends = { end = "completed" }
        drain = "1s"
        stale_after = "1d"
    """)
)
STEPS_IN_A_SECOND = 10


def orders(steps):
    """Episodes of three messages, whose agents record."""
    for step in steps:
        yield from _heartbeats(step)
        yield from _order(step)


def lost_orders(steps):
    """An alert and a finding for each, and one incident for all."""
    for step in steps:
        yield from _heartbeats(step)
        yield from _order(step, consumed=False)


def one_run(steps):
    """Orders that share a run number. One in ten was sent when the store was half as old."""
    for step in steps:
        yield from _heartbeats(step)
        late = {} if step % 10 else {"timestamp": _sent(step // 2, 0.05)}
        yield from _order(step, run_id="7", **late)


def namespaces(steps):
    """Every ten orders have a namespace and a worker of their own. One of the ten is lost."""
    for step in steps:
        tenant = {"namespace": f"tenant{step // 10}", "worker": f"worker-{step // 10}"}
        if step % 10 == 0:
            yield record(_time(step), "agent_started", tenant["worker"], namespace=tenant["namespace"])
        yield from _order(step, consumed=step % 10 != 5, **tenant)


def long_episode(steps):
    for step in steps:
        yield from _heartbeats(step)
        yield from _job(step)


def lost_messages(steps):
    """One episode, of which nothing is consumed."""
    for step in steps:
        yield from _heartbeats(step)
        yield from _job(step, consumed=False)


def some_lost(steps):
    """One episode, of which one job in three is lost."""
    for step in steps:
        yield from _heartbeats(step)
        yield from _job(step, consumed=step % 3 != 0)


def joiners(steps):
    """Each second, a new kind of sender joins the one episode, and a worker whose name does not show its kind."""
    for step in steps:
        yield from _heartbeats(step)
        if step % STEPS_IN_A_SECOND == 0:
            yield record(_time(step), "agent_started", f"pod{step}-1", kind="worker")
            yield message(_time(step), "note", f"kind{step}-1")
        yield from _job(step, worker=f"pod{step - step % STEPS_IN_A_SECOND}-1")


def equal_bodies(steps):
    """One episode, in which one job is sent over and over."""
    for step in steps:
        yield from _heartbeats(step)
        yield from _job(step, number=0, timestamp=None)


def open_episodes(steps):
    """Each begins, has one job consumed, and stays open."""
    for step in steps:
        yield from _heartbeats(step)
        yield from list(_order(step))[:-1]


def by_second(events):
    """As a live source appends them: each second's events, and then a watermark."""
    for second, own in groupby(events, lambda event: (event.received_at - START).seconds):
        yield [*own, watermark(second + 0.999)]


async def filled(pool, shape, steps):
    """A story that has been told so many steps: most in bulk, and the last seconds one by one."""
    story = await Story(pool).begin(PROFILE)
    *earlier, before_last, last = by_second(shape(range(steps)))
    await story.tell(*(event for second in earlier for event in second[:-1]), *before_last)
    await story.tell(*last)
    return story


def _time(step):
    return step / STEPS_IN_A_SECOND


def _sent(step, later):
    return watermark(_time(step) + later).received_at.isoformat()


def _heartbeats(step):
    for agent in ("runner-1", "worker-1") if step % STEPS_IN_A_SECOND == 0 else ():
        if step:
            yield record(_time(step), "agent_heartbeat", agent)
        else:
            yield record(0, "agent_started", agent, heartbeat_seconds=1, kind=agent.partition("-")[0])


def _order(step, consumed=True, worker="worker-1", **names):
    names = {"execution_id": f"order-{step}", "run_id": str(step)} | names
    yield message(_time(step) + 0.01, "begin", "runner-1", **names)
    yield from _job(step, consumed, worker, **names)
    yield message(_time(step) + 0.04, "end", "runner-1", **names)


def _job(step, consumed=True, worker="worker-1", **fields):
    job = message(_time(step) + 0.02, "job", "runner-1", **{"number": step} | fields)
    yield job
    if consumed:
        yield receipt(_time(step) + 0.03, job, worker, namespace=fields.get("namespace", "alpha"))
