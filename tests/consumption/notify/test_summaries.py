"""The closing summary of a run, and the notice of missing messages."""

import pytest

from episoded.consumption.notify import summaries
from episoded.consumption.notify.destinations import destinations
from episoded.consumption.notify.routes import Route
from tests.support.desk import AGENT
from tests.support.recordings import recording
from tests.support.story import START, message, receipt, watermark


def run(numbers=(1, 2), total=2, start=0, **address):
    files = [message(start + number, "stf_gen", sequence=number, **address) for number in numbers]
    receipts = [receipt(start + 5, each, AGENT) for each in files]
    end = message(start + 6, "end_run", total_stf_files=total, **address)
    return [message(start, "run_imminent", **address), *files, *receipts, end]


async def ask(desk, hook, *others, **route):
    """As if the route had asked for summaries since the story began."""
    route = {"url": hook.url(), "summaries": True} | route
    await summaries.register(desk.pool, destinations([Route(**route)]))
    await desk.pool.execute("update episoded_log.summary_destinations set since = $1", START)
    desk.start(route, *others)


def titles(hook):
    return [notice["title"] for notice in hook.tries]


async def test_a_run_is_summed_up_once_and_only_for_those_who_ask(desk, hook, other):
    for _ in range(2):
        await ask(desk, hook, {"url": other.url()}, namespaces="alpha")
    elsewhere = run((), 0, namespace="beta", execution_id="flow-beta-1", run_id="8")
    await desk.story.tell(*run(), *elsewhere, watermark(100))
    await desk.idle()
    await desk.story.projector.rebuild()
    await desk.story.tell(message(101, "afterthought"), watermark(102), watermark(200))
    await desk.idle()
    assert (titles(hook), other.tries) == (["Summary: flow-me-1 completed, intact"], [])
    assert "stf_gen for data: announced 2, seen 2, consumed 2, lost 0, unknown 0" in hook.taken[0]["message"]
    assert hook.taken[0]["type"] == "success"


async def test_a_summary_waits_for_the_verdicts_and_names_what_is_missing(desk, hook):
    await ask(desk, hook)
    await desk.story.tell(*run((1, 3), 10**6), watermark(34))
    await desk.idle()
    assert await desk.story.rows("select status, integrity from episodes") == [("completed", "lossy")]
    assert hook.changes == ["Alert"]
    assert "Missing: 1 stf_gen, number 2: the numbering jumps from 1 to 3" in hook.taken[0]["message"]
    assert "status completed, integrity lossy" in hook.taken[0]["message"]

    await desk.story.tell(watermark(100))
    await desk.idle()
    (summary,) = (notice for notice in hook.taken if notice["title"].startswith("Summary"))
    assert (summary["title"], summary["type"]) == ("Summary: flow-me-1 completed, lossy", "failure")
    assert "Missing: 999,997 stf_gen, numbers 4 to 1000000: end_run announced" in summary["message"]


@pytest.mark.parametrize("notifier_was_running", [True, False])
async def test_history_is_not_summed_up_when_the_option_is_turned_on(desk, hook, notifier_was_running):
    await desk.story.tell(*run(), watermark(100))
    if notifier_was_running:
        desk.start({"url": hook.url()})
        await desk.idle()
        desk.tasks[0].cancel()
    desk.start({"url": hook.url(), "summaries": True})
    await desk.idle()
    assert await desk.pool.fetchval("select count(*) from episoded_log.summaries") == 1
    assert hook.tries == []


async def test_imports_and_rebuilds_are_not_summed_up(desk, hook):
    await desk.story.tell(*run(), watermark(100))
    # As in a store that was projected before there were summaries.
    await desk.pool.execute("delete from episoded_log.summaries; delete from settled_episodes")
    await ask(desk, hook)
    await desk.story.import_(recording("a"))
    await desk.story.projector.rebuild()
    await desk.story.tell(message(101, "afterthought"), watermark(200))
    await desk.idle()
    assert await desk.story.column("select status from episodes") == ["completed"] * 2
    assert hook.tries == []


async def test_a_summary_waits_for_the_end_of_a_mute(desk, hook):
    await ask(desk, hook)
    await desk.mute(3600)
    await desk.story.tell(*run(), watermark(100))
    await desk.idle()
    assert await desk.pool.fetchval("select count(*) from episoded_log.outbox") == 0
    await desk.mute(0)
    await desk.idle()
    assert hook.changes == ["Summary"]
