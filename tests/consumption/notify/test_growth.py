"""A loss that grows is told again, at a bounded rate."""

import pytest

from episoded.capture.profiles import ALL_HISTORY, put_in_force
from episoded.consumption.notify import growth
from tests.support.desk import AGENT
from tests.support.story import at, message, profile_with, record, watermark

FIRST_PAUSE = 3600


@pytest.fixture(autouse=True)
def long_pauses(monkeypatch):
    monkeypatch.setattr(growth, "FIRST_PAUSE_SECONDS", FIRST_PAUSE)
    monkeypatch.setattr(growth, "LONGEST_PAUSE_SECONDS", 3 * FIRST_PAUSE)


async def let_pass(desk, pauses=1):
    """Makes all that was sent older."""
    await desk.idle()
    await desk.pool.execute(
        "update episoded_log.outbox set sent_at = sent_at - make_interval(secs => $1)", pauses * FIRST_PAUSE
    )
    await desk.idle()


def told(hook):
    return [notice["title"].partition(" stf_gen")[0] for notice in hook.tries]


async def test_the_pause_doubles_up_to_a_limit_and_the_final_count_is_told(desk, hook):
    for _ in range(2):
        desk.start({"url": hook.url()})
    for number in range(8):
        await desk.lose(filename=f"{number}.stf")
        await (let_pass(desk) if number else desk.idle())
    await let_pass(desk, 100)
    await let_pass(desk, 100)
    assert told(hook) == ["Alert: 1", "Growing: 2", "Growing: 4", "Growing: 7", "Growing: 8"]
    assert "Grew from 4 to 7 messages at fault" in hook.taken[3]["message"]


async def test_growth_that_waits_for_its_turn_is_not_reported_as_stuck(desk, hook):
    desk.start({"url": hook.url()})
    for name in "ab":
        await desk.lose(filename=name)
        await desk.idle()
    assert await desk.pool.fetchval("select count(*) from episoded_log.outbox where sent_at is null") == 1
    assert await desk.pool.fetchval("select sum(waiting + held) from episoded_status.notices") == 0


async def test_a_resolution_takes_the_place_of_growth_that_waits_and_gives_the_whole_count(desk, hook):
    desk.start({"url": hook.url()})
    first = await desk.lose()
    await desk.idle()
    second = await desk.lose(filename="b.stf")
    await desk.idle()
    await desk.find(first)
    await desk.find(second)
    await let_pass(desk)
    assert hook.changes == ["Alert", "Resolved"]
    assert "Why: all 2 messages were consumed after all" in hook.taken[1]["message"]


async def test_growth_waits_for_a_mute_and_is_not_sent_once_acknowledged(desk, hook):
    desk.start({"url": hook.url()})
    await desk.lose()
    await desk.idle()
    await desk.mute(3600)
    await desk.lose(filename="b.stf")
    await let_pass(desk)
    assert told(hook) == ["Alert: 1"]
    await desk.mute(0)
    await desk.idle()
    await desk.lose(filename="c.stf")
    await desk.acknowledge()
    await let_pass(desk, 100)
    assert told(hook) == ["Alert: 1", "Growing: 2"]
    await desk.lose(filename="d.stf")
    await desk.idle()
    assert told(hook)[2:] == ["Growing: 4"]


async def test_another_lost_agent_is_growth(desk, hook):
    desk.start({"url": hook.url()})
    agents = [AGENT, "data-agent-me-3"]
    await desk.story.tell(*(record(0, "agent_started", name) for name in agents), message(1, "start_run"))
    await desk.story.tell(*(message(1.5, "hello", name) for name in agents))
    for time, name in enumerate(agents, 2):
        await desk.story.tell(record(time, "agent_exited", name, signal="SIGKILL"), watermark(time + 0.5))
        await let_pass(desk)
    assert hook.changes == ["Alert", "Growing"]
    assert "Grew from 1 to 2 agents" in hook.taken[1]["message"]


async def test_a_count_that_a_rebuild_raises_is_not_told(desk, hook):
    desk.start({"url": hook.url()})
    await desk.lose()
    await desk.story.tell(message(14, "stf_gen", execution_id="flow-alpha-1"), watermark(19))
    await desk.idle()
    hasty = profile_with('[[expect]]\nmessage = "stf_gen"\nconsumer = "data"\nwithin = "1s"\nrequired = true')
    await put_in_force(desk.pool, hasty, ALL_HISTORY, at(20))
    for _ in range(2):
        await desk.story.projector.rebuild()
        await desk.story.projector.catch_up()
    await let_pass(desk)
    assert await desk.story.column("select message_count from alerts") == [2]
    assert told(hook) == ["Alert: 1"]
