"""What is kept of consumer groups: their offsets, and their members as agents."""

import random

from episoded.capture.files.recordings import write_frame
from episoded.capture.profiles import LIVE, put_in_force
from episoded.daemon.operations.episode_events import events_of
from episoded.store.events import Kind
from tests.support.story import at, group_change, member, message, on_partition, profile_with, watermark

NAMES_THE_GROUP = """
[[expect]]
message = "placed"
consumer = "billing"
group = "billing-service"
"""
GROUP = "billing-service"
AGENTS = "select agent, kind, state, since, evidence from agents where evidence = 'broker' order by agent"
SESSIONS = """
select agent, born_at, exited_at, exit_evidence from episoded_state.agent_sessions order by agent, born_at
"""


def restarts():
    """A replica is scaled down, one restarts with a pause, and two with no name of their own overlap."""
    return [
        group_change(0, "", readable=True),
        group_change(1, GROUP, readable=True, members=[member("one", 1), member("two", 1, topics=[])]),
        group_change(2, GROUP, members=[member("two", 1), member("rdkafka", 2)]),
        group_change(10, GROUP, members=[member("one", 1, 10), member("two", 1, 10)]),
        group_change(12, GROUP, members=[member("two", 12), member("rdkafka", 12)]),
        group_change(14, GROUP, members=[member("rdkafka", 2, 14)]),
        group_change(15, "hidden", readable=True, members=[member("three", 15)]),
        group_change(16, "hidden", readable=False, members=[member("three", 15, 16) | {"left": False}]),
    ]


async def test_members_are_agents_in_any_order_and_their_restarts_raise_nothing(story):
    await story.begin(profile_with(""))
    events = restarts()
    random.Random(1).shuffle(events)
    await story.tell(message(0, "run_imminent"))
    for each in events:
        await story.tell(each)
    await story.tell(message(20, "end_run"), watermark(200))
    unnamed = f"{GROUP}@10.0.0.1"
    assert await story.rows(SESSIONS) == [
        (unnamed, at(2), None, None),
        ("one", at(1), at(10), "observed"),
        ("three", at(15), None, None),
        ("two", at(1), at(10), "observed"),
        ("two", at(12), None, None),
    ]
    assert await story.rows(AGENTS) == [
        (unnamed, GROUP, "up", at(2), "broker"),
        ("one", GROUP, "gone", at(10), "broker"),
        ("three", "hidden", "unknown", at(16), "broker"),
        ("two", GROUP, "up", at(12), "broker"),
    ]
    assert await story.rows("select from alerts") == []
    assert await story.rows("select from episoded_state.idle_losses") == []

    await put_in_force(story.pool, profile_with(NAMES_THE_GROUP), LIVE, at(201))
    await story.tell()
    assert (
        await story.column("select kind from agents where agent in ('two', $1)", unnamed) == ["billing"] * 2
    )


async def test_an_export_holds_the_readings_that_concern_its_episode(story):
    await story.begin(profile_with(NAMES_THE_GROUP))
    concerning = [
        group_change(0, "", readable=True),
        group_change(1, GROUP, readable=True, members=[member("one", 1)]),
        group_change(5, GROUP, (3, 4)),
        on_partition(message(10, "placed"), 6),
        group_change(12, GROUP, (4, 5)),
        group_change(13, GROUP, (5, 2), attended=False),
        group_change(14, GROUP, (2, 7)),
    ]
    others = [
        group_change(2, GROUP, (None, 3)),
        group_change(12, GROUP, (None, 9), partition=1),
        group_change(20, GROUP, (7, 8)),
        group_change(30, GROUP, readable=False, problem="refused"),
        group_change(31, GROUP, offsets=[{"topic": "orders", "partition": -1}]),
    ]
    await story.tell(*sorted(concerning + others, key=lambda each: each.received_at), watermark(100))
    async with story.pool.acquire() as db:
        exported = [each async for each in events_of(db, "flow-me-1")]
    assert [each.key for each in exported] == [each.key for each in concerning]
    assert "a malformed reading of a consumer group" in (await story.column("select reason from rejects"))[0]

    again = [each._replace(key=each.key[::-1]) for each in exported if each.kind == Kind.GROUP]
    await story.import_(b"".join(map(write_frame, again)))
    assert await story.rows(
        "select read_at, previous, committed, attended from episoded_state.group_offsets where not live order by 1"
    ) == [(at(5), 3, 4, True), (at(12), 4, 5, True), (at(13), 5, 2, False), (at(14), 2, 7, True)]
