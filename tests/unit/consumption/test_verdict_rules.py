"""The verdict table, as pure functions."""

from datetime import timedelta

import pytest

from episoded.consumption.rules.evidence import FollowUp, Receipt, earliest_follow_up, match_evidence
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.rules.participants import Member, Participants
from episoded.consumption.rules.verdicts import Coverage, Drop, MonitorCoverage, decide
from episoded.episodes.gaps.coverage import Gap
from tests.support.story import at

FOLLOWED = {"follow_up_type": "done", "match_key": b"key"}
BY_ROW = {"match_key": b"key"}
GAP = Gap("stomp", at(-5), at(5), "away")
READ = MonitorCoverage(unread=[], file_kind="tf", polled=True, read_through=at(30))
SILENT = Participants.of("e", [Member("worker-1", "worker", None, records=False)], {})


def obligation(**fields):
    """Received at 0 s, with 30 s to be consumed."""
    usual = {"episode_id": "e", "namespace": "", "msg_type": "job", "sender": "runner", "consumer": "worker"}
    return Obligation(1, 0, True, at(0), timedelta(seconds=30), **usual | fields)


def receipt(seconds, outcome="handled", agent="worker-1", **fields):
    return Receipt(agent, agent.partition("-")[0], outcome, at(seconds), at(seconds), **fields)


def verdict(fields=None, receipts=(), follow_up=None, deadline=30, horizon=60, **coverage):
    one = obligation(**fields or {})
    match_evidence(one, receipts, follow_up).put_in(one)
    return decide(one, Coverage(at(deadline), at(horizon), **coverage))


@pytest.mark.parametrize(
    ("fields", "receipts", "follow_up", "expected"),
    [
        ({}, [receipt(1, "received")], None, "consumed"),
        (FOLLOWED, [receipt(1, "received")], None, "unconsumed"),
        (FOLLOWED, [receipt(1)], None, "consumed"),
        (FOLLOWED, [], FollowUp(at(30), message=2), "consumed"),
        (FOLLOWED, [], FollowUp(at(31), file=b"row"), "late"),
        ({}, [receipt(1, "failed")], None, "failed"),
        ({}, [receipt(1, "failed"), receipt(2, agent="worker-2")], None, "consumed"),
        ({}, [receipt(1, "received", interrupted_at=at(2))], None, "failed"),
        ({}, [receipt(1, agent="clerk-1")], None, "unconsumed"),
        ({"consumer": "*"}, [receipt(1, agent="clerk-1")], None, "consumed"),
        ({"consumer": "*"}, [receipt(1, agent="runner")], None, "unconsumed"),
    ],
)
def test_the_verdict_that_evidence_gives(fields, receipts, follow_up, expected):
    assert verdict(fields, receipts, follow_up).verdict == expected


def test_the_earliest_evidence_names_the_kind():
    kinds = [
        match_evidence(obligation(), [receipt(2)], FollowUp(at(t), file=b"row")).evidence for t in (1, 2, 3)
    ]
    assert kinds == ["file_row", "file_row", "receipt"]


def test_only_follow_ups_after_an_interruption_show_another_try():
    cut_short = receipt(1, "received", interrupted_at=at(2))
    assert earliest_follow_up(obligation(), [cut_short]) > at(2)
    assert earliest_follow_up(obligation(), [cut_short, receipt(9, agent="worker-2")]) is None


def test_evidence_in_a_backlog_is_consumed_until_its_deadline_is_known():
    slow = obligation(evidence_at=at(40))
    assert decide(slow)[:2] == ("consumed", "deadline")
    assert [decide(slow, Coverage(at(deadline), at(60)))[:2] for deadline in (39, 40)] == [
        ("late", None),
        ("consumed", None),
    ]


def test_nothing_is_unconsumed_before_its_deadline_has_passed():
    assert decide(obligation())[:2] == verdict(deadline=61)[:2] == ("pending", "deadline")


@pytest.mark.parametrize(
    ("fields", "coverage", "reason"),
    [
        (FOLLOWED, {"gaps": [GAP]}, "stomp source was blind"),
        ({}, {"gaps": [GAP._replace(healed=True)]}, "stomp source was blind"),
        ({}, {"gaps": [GAP], "held_from": {("stomp", at(-5)): at(-1)}}, "stomp source was blind"),
        (FOLLOWED, {"gaps": [GAP], "held_from": {("stomp", at(-5)): at(1)}}, "stomp source was blind"),
        (FOLLOWED, {"gaps": [GAP], "monitor": READ._replace(unread=["tf"])}, "stomp source was blind"),
        ({}, {"drops": [Drop("worker-1", "worker", at(1), at(2))]}, "worker-1 had to drop records"),
        ({}, {"participants": SILENT}, "worker-1 records nothing"),
        ({}, {"participants": Participants.of("e", [], {"w": ["worker"]})}, "no worker agent was seen"),
        ({"episode_id": ""}, {}, "it is in no episode"),
        (BY_ROW, {}, "none of this episode were read"),
        (BY_ROW, {"monitor": READ._replace(unread=["tf"])}, "table of tf files could not be read"),
        (BY_ROW, {"monitor": READ._replace(read_through=at(0), outage="down")}, "monitor source is blind"),
    ],
)
def test_where_evidence_may_have_gone_unseen_the_verdict_is_unknown(fields, coverage, reason):
    decision = verdict(fields, **coverage)
    assert decision.verdict == "unknown"
    assert reason in decision.reason


@pytest.mark.parametrize(
    ("fields", "coverage"),
    [
        (FOLLOWED, {"gaps": [GAP._replace(healed=True)]}),
        (FOLLOWED, {"gaps": [GAP], "held_from": {("stomp", at(-5)): at(-1)}}),
        (FOLLOWED, {"gaps": [GAP], "monitor": READ}),
        (FOLLOWED, {"participants": SILENT}),
        ({}, {"drops": [Drop("clerk-1", "clerk", at(1), at(2))]}),
        ({"episode_id": ""}, {"recording_kinds": frozenset({"worker"})}),
        (BY_ROW, {"monitor": READ._replace(polled=False, read_through=at(0))}),
    ],
)
def test_a_doubt_that_another_witness_settles_excuses_nobody(fields, coverage):
    assert verdict(fields, **coverage).verdict == "unconsumed"


@pytest.mark.parametrize(("fields", "gaps"), [(BY_ROW, []), (FOLLOWED, [GAP])])
def test_a_verdict_that_needs_the_monitor_waits_until_it_has_been_read(fields, gaps):
    behind = READ._replace(read_through=at(29))
    assert verdict(fields, gaps=gaps, monitor=behind)[:2] == ("pending", "monitor")
