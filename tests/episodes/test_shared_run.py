"""Many executions with one run number: ranges that are kept up piece by piece equal those worked out whole."""

import random

import pytest

from episoded.episodes.lifecycle import related
from episoded.episodes.lifecycle.ranges import (
    EpisodeRange,
    EpisodeRanges,
    Mention,
    execution_ranges,
    run_ranges,
)
from tests.support.marks import first
from tests.support.story import at, message


def mentions(rng):
    """Now and then in another namespace, with another run, or a day or more after the one before."""
    seconds, rare = 0, rng.choice([0, 0.03, 0.15])
    for number in range(30):
        seconds += rng.choice([50_000, 100_000]) if rng.random() < rare else rng.choice([0, 1, 60, 5_000])
        namespace = rng.choice(["beta", None]) if rng.random() < 2 * rare else "alpha"
        for later in range(rng.randint(1, 2)):
            yield {
                "execution_id": f"flow-me-{number}",
                "namespace": namespace,
                "run_id": "8" if rng.random() < rare else "7",
                "timestamp": at(seconds + later * rng.choice([1, 6_000])).isoformat(),
            }


@pytest.mark.parametrize("seed", first(2, range(40)))
async def test_ranges_do_not_depend_on_the_order_of_arrival(story, monkeypatch, seed):
    monkeypatch.setattr(related, "_FEW_OTHERS", 0)
    rng = random.Random(seed)
    events = [message(2_000_000, "note", **fields) for fields in mentions(rng)]
    rng.shuffle(events)
    await story.begin()
    while events:
        await story.tell(*(events.pop() for _ in range(min(len(events), rng.randint(1, 4)))))

        stored = [Mention(*row) for row in await story.pool.fetch("table execution_mentions")]
        executions = execution_ranges(stored)
        whole = {*executions, *run_ranges(stored, {"7", "8"}, EpisodeRanges(executions))}
        assert {EpisodeRange(*row) for row in await story.pool.fetch("table episode_ranges")} == whole
