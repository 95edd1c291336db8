"""A body that is sent over and over: going on from marks and anchors gives what starting from the first gives."""

import random

import pytest

from episoded.consumption.verdicts import equal_bodies
from episoded.episodes.messages import marks, receipts
from tests.support import growth
from tests.support.marks import first
from tests.support.story import at, message, receipt, record, snapshot, watermark


def traffic(rng):
    """Receipts that lack, fail, are updated or lag by minutes, from several workers, with some arrivals swapped."""
    events, seconds, trouble = [record(0, "agent_started", "worker-1")], 0, rng.choice([0.03, 0.15])
    consumed_from = rng.choice([0, 12])
    for number in range(40):
        seconds += 400 if rng.random() < trouble else 1
        job = message(seconds, "job", "runner-1", timestamp=None)
        events.append(job)
        if number >= consumed_from and rng.random() > trouble:
            worker = "worker-2" if rng.random() < trouble else "worker-1"
            taken = seconds + (rng.choice([3, 350]) if rng.random() < trouble else 0.1)
            names = {"receipt_id": str(number), "timestamp": at(taken).isoformat()}
            if rng.random() < 0.3:
                events.append(receipt(taken, job, worker, "received", **names))
            events.append(
                receipt(taken + 0.1, job, worker, "failed" if rng.random() < trouble else "handled", **names)
            )
        events.append(watermark(seconds + 0.5))
    events.sort(key=lambda event: event.received_at)
    for _ in range(int(20 * trouble)):
        index = rng.randrange(len(events))
        events.insert(index + rng.randrange(30), events.pop(index))
    return events


@pytest.mark.parametrize("seed", first(1, range(30)))
async def test_the_short_way_gives_the_same_rows(story, monkeypatch, seed):
    rng = random.Random(seed)
    events = traffic(rng)
    await story.begin(growth.PROFILE)
    with monkeypatch.context() as patch:
        patch.setattr(equal_bodies, "_MANY", 3)
        patch.setattr(receipts, "_MANY_REPEATS", 3)
        patch.setattr(marks, "_KEPT_OPEN", 2)
        for start in range(0, len(events), 5):
            await story.tell(*events[start : start + 5])
    assert await story.pool.fetchval(
        "select exists (select from anchors) and exists (select from pairing_marks)"
    )
    short_way = await snapshot(story.pool)

    monkeypatch.setattr(equal_bodies, "_MANY", 1000)
    monkeypatch.setattr(receipts, "_MANY_REPEATS", 1000)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == short_way
