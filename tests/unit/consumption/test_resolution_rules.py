from datetime import UTC, datetime, timedelta

import pytest

from episoded.consumption.rules import resolutions
from episoded.consumption.rules.resolutions import AgentNow, MessagesNow, RunNow
from episoded.episodes.agents.session import AgentSession

LOST_AT = datetime(2026, 3, 2, tzinfo=UTC)
LATER = LOST_AT + timedelta(seconds=1)
STOPPED = AgentSession(
    "a", "", "record", LOST_AT, "a", LATER, LATER, True, exited_at=LATER, exit_evidence="announced"
)


@pytest.mark.parametrize("verdict", ["unknown", "pending", "failed", "unconsumed", None])
def test_one_message_that_was_not_consumed_keeps_the_work_from_being_done(verdict):
    outcome, reason = resolutions.of_messages([MessagesNow("late", 999), MessagesNow(verdict, 1)])
    assert outcome == "withdrawn"
    assert reason.startswith("1 of 1,000 messages was ")
    assert reason.endswith("; 999 of 1,000 messages were consumed after all")


def test_no_message_is_no_evidence_of_work():
    assert resolutions.of_messages([]).outcome == "withdrawn"


@pytest.mark.parametrize("outcome", ["failed", "terminated"])
def test_a_stalled_run_that_ended_badly_is_not_done(outcome):
    assert resolutions.of_stalled_run(RunNow(outcome, outcome)) == (
        "withdrawn",
        f"the run turned out to have ended as {outcome}",
    )


@pytest.mark.parametrize(
    ("agent", "words"),
    [
        (AgentNow("a", LOST_AT, "silence", last_acted_at=LATER), "alive"),
        (AgentNow("a", LOST_AT, "disconnected", last_seen_at=LATER), "connected again"),
        (AgentNow("a", LOST_AT, "disconnected", LATER, sessions=[STOPPED]), "as planned"),
        (AgentNow("a", LOST_AT, "signal", LATER, gap_reason="away"), "not to concern this run"),
        (AgentNow("a", LOST_AT, "signal", still_lost=True), "still lost"),
        (AgentNow("a", LOST_AT, "unsubscribed", sessions=[STOPPED]), "as planned"),
        (
            AgentNow("a", LOST_AT, "unsubscribed", sessions=[STOPPED._replace(signal="SIGKILL")]),
            "not to concern",
        ),
        (AgentNow("a", LOST_AT, "unsubscribed", subscribed_again=True), "subscribed again"),
    ],
)
def test_a_lost_agent_is_only_ever_withdrawn(agent, words):
    outcome, reason = resolutions.of_lost_agents(RunNow("running"), [agent])
    assert outcome == "withdrawn"
    assert words in reason


def test_many_agents_give_a_short_reason():
    agents = [AgentNow(f"a{number}", LOST_AT, "silence", LATER) for number in range(50)]
    assert resolutions.of_lost_agents(RunNow("running"), agents).reason.endswith("alive; and 47 more")
