"""Counts, the roster, the monitor's rows and work cut short do not depend on arrival either."""

import itertools
from random import Random

import pytest

from episoded.store.events import Kind
from tests.consumption.test_order import assert_order_is_immaterial
from tests.simulation.faults import draw_site
from tests.simulation.flow import play_run
from tests.simulation.recording import record_run, record_site
from tests.support.marks import first
from tests.support.story import watermark


@pytest.mark.parametrize("seed", first(1, range(20)))
async def test_faulty_runs_do_not_depend_on_arrival(story, new_database, seed):
    random, names = Random(seed), itertools.count(1)
    site = draw_site(random, 100, has_monitor=True)
    runs = (play_run(random, site, number, names) for number in itertools.count(100_001))
    faulty = itertools.islice((run for run in runs if run.faults and run.is_lossy), 2)
    events = [event for run in faulty for event in record_run(run)]
    events += record_site(site, [])
    events = sorted(
        (each for each in events if each.kind != Kind.WATERMARK), key=lambda each: each.received_at
    )
    events.append(watermark(5000, "monitor"))
    await assert_order_is_immaterial(random, events, None, story, new_database())
    assert not await story.rows("select from episodes where integrity in ('intact', 'pending')")
