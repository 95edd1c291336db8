from datetime import timedelta

import pytest

from episoded.consumption.rules.interruptions import UnfinishedWork, interruptions
from episoded.episodes.agents.session import AgentSession
from episoded.episodes.gaps.coverage import Gap
from tests.support.story import at


@pytest.mark.parametrize(("gap_start", "interrupted"), [(21, []), (31, [7])])
def test_a_gap_before_the_missed_heartbeat_may_hide_that_a_silent_agent_finished(gap_start, interrupted):
    session = AgentSession("a", "", "record", at(0), "worker", at(20), at(30), live=True)._replace(
        exited_at=at(20), exit_evidence="inferred", heartbeat=timedelta(seconds=10)
    )
    work = UnfinishedWork("episode", session, [7], [at(19)], finished_others=True)
    found = interruptions(work, [Gap("stomp", at(gap_start), at(50), "episoded was stopped")])
    assert [each.message for each in found] == interrupted
