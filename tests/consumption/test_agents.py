"""The view `agents`, its command, route and metrics, and notices about idle agents. The traffic is synthetic."""

import json

import httpx
import pytest

from episoded.consumption.notify import wording
from episoded.consumption.notify.destinations import destinations
from episoded.consumption.notify.outbox import claim, route_notices
from episoded.consumption.notify.routes import Route
from tests.support.daemon import episoded
from tests.support.notifications import Client
from tests.support.story import at, gap, message, profile_with, record, watermark

PROFILE = profile_with("""
[[expect]]
message = "job"
consumer = "worker"
within = "1h"
followed_by = { message = "done", match = { job = "name" } }
""")


async def tell_of_five_agents(story):
    worker, idle, gone = Client("worker-agent-1"), Client("idle-agent-1"), Client("gone-agent-1")
    await story.begin(PROFILE)
    await story.tell(
        *(*worker.joins(-5), *idle.joins(-4, "other"), *gone.joins(-3), *gone.leaves(-2)),
        record(-1, "agent_started", "clerk-agent-1"),
        message(0, "run_imminent"),
        *(message(second, "job", name=f"j{second}") for second in (1, 2, 3)),
        message(4, "done", worker.name, job="j1"),
        record(5, "agent_heartbeat", "clerk-agent-1", connected=False),
        watermark(6),
    )


async def test_agents_shows_who_is_up_and_what_waits_for_each(story):
    await tell_of_five_agents(story)
    columns = "agent, namespace, state, since, subscriptions, backlog, oldest_pending_at, evidence"
    assert await story.rows(f"select {columns} from agents order by agent") == [
        ("clerk-agent-1", "alpha", "disconnected", at(5), None, 0, None, "record"),
        ("gone-agent-1", None, "gone", at(-2), ["/topic/main"], 0, None, "broker"),
        ("idle-agent-1", None, "up", at(-4), ["/topic/other"], 0, None, "broker"),
        ("runner-agent-me-1", "alpha", "up", at(0), None, 0, None, "messages"),
        ("worker-agent-1", "alpha", "up", at(-5), ["/topic/main"], 2, at(2), "broker"),
    ]
    await story.tell(gap(7, 9, "stomp"), message(10, "done", "worker-agent-1", job="j2"))
    states = "select state, evidence, backlog from agents where kind in ('idle', 'worker') order by agent"
    assert await story.rows(states) == [("unknown", "broker", 0), ("up", "messages", 1)]


@pytest.mark.parametrize("gaps", [[(3, None)], [(3, 9)], [(2, 3), (7, 9)]])
async def test_an_agent_that_may_have_left_in_a_gap_since_its_last_message_is_unknown(story, gaps):
    await tell_of_five_agents(story)
    await story.tell(*(gap(start, end, "stomp") for start, end in gaps))
    assert await story.column("select state from agents where kind = 'worker'") == ["unknown"]


async def test_the_command_the_route_and_the_metrics_give_the_view(story, database_url, serve):
    await tell_of_five_agents(story)
    printed = episoded("agents", "--kind", "worker", "--format", "json", url=database_url).stdout
    assert [(row["agent"], row["backlog"]) for row in json.loads(printed)] == [("worker-agent-1", 2)]
    address = serve(database_url, "--role", "view").address
    assert [row["agent"] for row in httpx.get(f"{address}/api/agents?state=gone").json()] == ["gone-agent-1"]
    metrics = httpx.get(f"{address}/metrics").text
    assert 'episoded_agent_backlog{agent="worker-agent-1",kind="worker",namespace="alpha"} 2.0' in metrics
    assert 'episoded_agent_up{agent="clerk-agent-1",kind="clerk",namespace="alpha"} 0.0' in metrics


async def test_an_idle_agents_crash_is_a_notice_for_the_routes_that_ask_and_no_alert(story):
    leaver, crasher, stopper = (Client(f"{kind}-agent-1") for kind in ("leaver", "crasher", "stopper"))
    await story.begin(PROFILE)
    await story.tell(
        *(record(0, "agent_started", each.name) for each in (crasher, stopper)),
        *(event for each in (leaver, crasher, stopper) for event in (*each.joins(1), *each.leaves(10))),
        record(10, "agent_exited", crasher.name, signal="SIGKILL"),
        record(10, "agent_exited", stopper.name, signal="SIGTERM"),
        watermark(12),
    )
    kinds = {"usual": [], "crashes": ["idle_agent_crashed"], "departures": ["idle_agent_left"]}
    routes = destinations([Route(url=f"json://127.0.0.1/{name}", kinds=own) for name, own in kinds.items()])
    await route_notices(story.pool, routes)
    titles = []
    for route in routes:
        notification = await claim(story.pool, route)
        titles.append(notification and wording.compose(notification.facts, "opened", None, wording.plain)[0])
        assert await claim(story.pool, route) is None
    assert titles == [
        None,
        "Notice: crasher-agent-1 was ended by SIGKILL while idle",
        "Notice: leaver-agent-1 left the bus while idle",
    ]
    assert await story.rows("table alerts") == []


async def test_an_agent_lost_in_a_run_is_not_also_told_of_as_idle(story):
    await story.begin(PROFILE)
    crash = record(5, "agent_exited", "worker-agent-1", exit_code=1)
    await story.tell(
        record(-1, "agent_started", "worker-agent-1"), message(0, "run_imminent"), crash, watermark(6)
    )
    assert await story.column("select alert_id from episoded_log.notices") == await story.column(
        "select alert_id from alerts where kind = 'agent_lost'"
    )
