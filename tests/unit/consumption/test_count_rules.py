"""What numbers and totals show, and the integrity that follows."""

import random

import pytest

from episoded.consumption.rules.counts import (
    HoleCoverage,
    Tally,
    as_number,
    decide_hole,
    holes_in,
    is_unbroken_across,
    numbering_problem,
    total_problem,
)
from episoded.consumption.rules.integrity import IntegrityFacts, decide_integrity
from episoded.consumption.rules.roster import absent_kinds
from episoded.consumption.rules.verdicts import MonitorCoverage
from episoded.episodes.gaps.coverage import Gap
from episoded.schemas.profile import Count
from tests.support.story import at

COUNT = Count.model_validate(
    {"message": "job", "sequence": "n", "total": {"message": "end", "field": "jobs"}}
)
GAP = Gap("stomp", at(2.5), at(4), "away")
READ = MonitorCoverage(unread=[], file_kind="stf", polled=True, read_through=at(100))


def tally_of(numbers, *totals):
    """Each number arrives at that many seconds, and each total at 20 s."""
    tally = Tally("e", "job")
    for number in numbers:
        tally.add_message(as_number(number), at(min(as_number(number) or 0, 19)), is_resent=False)
    for total in totals:
        tally.add_total(total, at(20))
    return tally


@pytest.mark.parametrize(
    ("numbers", "totals", "holes"),
    [
        ([1, 2, 3], [3], []),
        ([0, 1, 2], [3], []),
        (["1", 2.0, "003"], ["3"], []),
        ([1, 2, 5, 7], [9], [(3, 2), (6, 1), (8, 2)]),
        ([3], [], [(1, 2)]),
        ([], [2], [(1, 2)]),
        ([], [0], []),
        ([1, 10**9], [], [(2, 10**9 - 2)]),
    ],
)
def test_the_holes_in_a_sequence(numbers, totals, holes):
    tally = tally_of(numbers, *totals)
    assert [(hole.first, hole.size) for hole in holes_in(tally, COUNT)] == holes
    assert numbering_problem(tally, COUNT) is None


def test_a_total_alone_shows_how_many_are_lacking():
    count = COUNT.model_copy(update={"sequence": None})
    tally = tally_of([None, None], 5)
    assert [(hole.first, hole.size) for hole in holes_in(tally, count)] == [(None, 3)]
    assert numbering_problem(tally, count) is None


def test_a_tally_does_not_depend_on_the_order_of_its_messages():
    rng = random.Random(1)
    for _ in range(200):
        numbers = [rng.randint(1, 15) for _ in range(10)]
        tally = tally_of(numbers)
        assert tally == tally_of(rng.sample(numbers, len(numbers)))
        lacking = {hole.first + n for hole in holes_in(tally, COUNT) for n in range(hole.size)}
        assert lacking == set(range(1, max(numbers))) - set(numbers)


def test_a_message_sent_again_is_no_repeated_number():
    tally = tally_of([1, 2])
    tally.add_message(1, at(900), is_resent=True)
    assert tally == tally_of([1, 2])


@pytest.mark.parametrize(
    ("numbers", "totals", "problem"),
    [
        ([1, 2, 3, 1, 2], [5], "have the number 1"),
        ([1, "two"], [2], "no whole number in `n`"),
        ([1, -2], [2], "no whole number"),
        ([1, 2.5], [2], "no whole number"),
        ([1, True], [2], "no whole number"),
        ([1, 10**30], [2], "no whole number"),
        ([1, 2, 3], [2], "a total of 2 was announced"),
        ([1], [], "no total was announced in `jobs` of end"),
        ([1], [-1], "not a plausible total"),
        ([1], ["many"], "not a plausible total"),
        ([1], [10**15], "not a plausible total"),
        ([1], [1, 4], "both as 1 and as 4"),
    ],
)
def test_a_count_that_cannot_be_trusted_says_why(numbers, totals, problem):
    tally = tally_of(numbers, *totals)
    assert problem in (numbering_problem(tally, COUNT) or total_problem(tally, COUNT, has_settled=True))


@pytest.mark.parametrize(
    ("numbers", "coverage", "state"),
    [
        ([1, 2, 5], {"horizon": at(34)}, "pending"),
        ([1, 2, 5], {"horizon": at(35)}, "missing"),
        ([3], {"saw_start": False}, "unknown"),
        ([1, 3], {"saw_start": False}, "missing"),
        ([1, 2, 5], {"gaps": [GAP]}, "unknown"),
        ([1, 2, 5], {"gaps": [GAP._replace(started_at=at(6), ended_at=at(9))]}, "missing"),
        ([1, 2, 5], {"gaps": [GAP], "monitor": READ}, "missing"),
        ([1, 2, 5], {"gaps": [GAP], "monitor": READ._replace(read_through=at(34))}, "pending"),
        ([1, 2, 5], {"gaps": [GAP], "monitor": READ._replace(unread=["stf"])}, "unknown"),
        ([1, 2, 5], {"gaps": [GAP], "monitor": READ, "unannounced_files": [at(3), at(4)]}, "unknown"),
    ],
)
def test_a_hole_is_missing_only_if_we_would_have_seen_its_messages(numbers, coverage, state):
    (hole,) = holes_in(tally_of(numbers), COUNT)
    assert decide_hole(hole, COUNT, None, HoleCoverage(at(100), at(0))._replace(**coverage)).state == state


@pytest.mark.parametrize(
    ("numbers", "totals", "unbroken"),
    [([1, 2, 3, 4, 5], [], True), ([1, 2, 3], [3], True), ([1, 2, 3], [], False), ([1, 2, 4, 5], [], False)],
)
def test_a_sequence_bridges_a_gap_only_if_it_is_unbroken_beyond_it(numbers, totals, unbroken):
    assert is_unbroken_across(tally_of(numbers, *totals), COUNT, GAP) == unbroken


@pytest.mark.parametrize(
    ("facts", "integrity"),
    [
        ({}, "intact"),
        ({"any_lost": True, "any_unknown": True, "has_settled": False}, "lossy"),
        ({"any_unknown": True, "any_pending": True}, "unverified"),
        ({"has_settled": False}, "pending"),
        ({"any_pending": True}, "pending"),
        ({"any_checked": False}, "unverified"),
        ({"any_work_unannounced": True}, "unverified"),
        ({"in_gap": True}, "unverified"),
        ({"in_gap": True, "counts_complete": True}, "intact"),
        ({"in_gap": True, "counts_complete": True, "any_follow_up_unseen": True}, "unverified"),
    ],
)
def test_an_episode_is_intact_only_on_evidence(facts, integrity):
    assert decide_integrity(IntegrityFacts(**facts)).integrity == integrity


def test_an_enabled_agent_is_absent_only_if_none_of_its_kinds_came_and_something_is_expected_of_it():
    roster = [["data"], ["fastmon"], ["sorter", "old_sorter"], ["viewer"]]
    assert list(absent_kinds(roster, {"data", "old_sorter"}, {"data", "fastmon", "sorter"})) == ["fastmon"]
