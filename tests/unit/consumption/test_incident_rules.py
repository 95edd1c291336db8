"""Grouping by cause, and the bound on an incident's notices."""

import random
from datetime import timedelta

import pytest

from episoded.consumption.rules.causes import Link, failing_service
from episoded.consumption.rules.incident_notices import FIRST_ALERTS, Standing, Step, Thread, Told, next_step
from episoded.consumption.rules.incidents import Member, group
from tests.support.story import at


@pytest.mark.parametrize(
    ("error", "service"),
    [
        ("403 Client Error: Forbidden for url: http://me:secret@mon:8002/api/7/", "the service at mon:8002"),
        ("HTTPConnectionPool(host='mon', port=8002): Max retries exceeded", "the service at mon:8002"),
        ("Traceback\n  connect()\nHTTP 503 for run7_001.stf", "the error: HTTP 503 for …"),
        ("Traceback\n  connect()\nKeyError: 'size'", None),
        ("it was ended by SIGKILL before it had finished", None),
    ],
)
def test_only_an_error_that_blames_a_service_is_a_shared_cause(error, service):
    assert failing_service(error) == service


@pytest.mark.parametrize("seed", range(10))
def test_alerts_give_the_same_incidents_one_by_one_and_all_at_once(seed):
    rng, members = random.Random(seed), []
    for name in map(str, range(40)):
        start = rng.randrange(1000)
        links = [
            Link(name, cause, 0, "", at(start), at(start + 40))
            for cause in rng.sample([b"a", b"b", b"c", b"d"], 2)
        ]
        members.append(Member(name, at(start), links))
    step = group([], [], [])
    for member in members:
        step = group([member], step.periods, step.incidents)
    whole = group(members, [], [])
    assert (step.incidents, step.periods) == (whole.incidents, whole.periods)
    assert 1 < len(whole.incidents) < len(members)


def test_an_incident_that_grows_all_day_sends_ten_notices_with_its_closing():
    thread = Thread(Told.OPEN, FIRST_ALERTS, 0, timedelta())
    for size in range(1, 24 * 60):
        if next_step(thread, Standing(size, True, False, False)) == Step.UPDATE:
            thread = Thread(Told.OPEN, thread.notices + 1, size, timedelta())
        thread = thread._replace(since_told=thread.since_told + timedelta(minutes=1))
    assert (thread.notices, next_step(thread, Standing(size, False, False, False))) == (9, Step.CLOSE)
