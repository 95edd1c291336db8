"""What a gap hides."""

import itertools
from datetime import timedelta
from functools import reduce

import pytest

from episoded.episodes.agents.session import AgentSession, after_silence
from episoded.episodes.gaps.coverage import Gap, hiding
from tests.support.story import at


def gap(start, end, source="kafka", reason="away", **fields):
    return Gap(source, at(start), None if end is None else at(end), reason, **fields)


@pytest.mark.parametrize(
    ("one", "hides_messages", "hides_records"),
    [
        (gap(0, 9), False, False),
        (gap(0, 10), True, True),
        (gap(20, 30), True, True),
        (gap(21, None), False, False),
        (gap(0, None), True, True),
        (gap(0, 30, healed=True), False, True),
        (gap(0, 30, source="monitor"), False, False),
        (gap(0, 30, live=False), False, False),
        (gap(0, 30, live=None), True, True),
    ],
)
def test_what_a_gap_hides_of_live_traffic_from_10_to_20_s(one, hides_messages, hides_records):
    found = [any(hiding([one], at(10), at(20), live=True, records_too=records)) for records in (False, True)]
    assert found == [hides_messages, hides_records]


def test_the_events_of_one_gap_merge_alike_in_any_order():
    events = [
        gap(0, None, reason="opened"),
        gap(0, 5, reason="closed"),
        gap(0, 5, reason="copied", healed=True),
    ]
    assert {reduce(Gap.merged, order) for order in itertools.permutations(events)} == {
        gap(0, 5, reason="closed", healed=True)
    }


@pytest.mark.parametrize(
    ("gaps", "horizon", "due", "exited"),
    [
        ([], 29, 30, False),
        ([], 30, None, True),
        ([gap(10, 25)], 54, 55, False),
        ([gap(10, 25), gap(50, 60)], 89, 90, False),
        ([gap(10, None)], 500, 530, False),
        ([gap(31, None)], 500, None, True),
    ],
)
def test_missed_heartbeats_count_only_while_we_could_have_seen_them(gaps, horizon, due, exited):
    session = AgentSession("a", "", "record", at(0), "a", at(0), at(10), True)
    session = session._replace(heartbeat=timedelta(seconds=10), last_received_at=at(0))
    decided = after_silence(session, gaps, at(horizon))
    assert (decided.due_at, decided.exit_evidence == "inferred") == (due and at(due), exited)
