"""The notifier, over a real database and real webhooks, with the workflow's time under the test's control."""

import re

import pytest

from episoded.consumption.notify import notifier, outbox
from episoded.consumption.notify.destinations import destinations
from episoded.consumption.notify.routes import Route
from episoded.schemas.errors import InputError
from tests.support.desk import AGENT
from tests.support.recordings import recording
from tests.support.story import gap, message, record, recorded_earlier, watermark
from tests.support.waiting import until


async def test_a_notice_is_enough_to_act_on(desk, hook):
    desk.start({"url": hook.url()})
    await desk.lose(filename="run7_001.stf", error="HTTP 500 from\nthe monitor")
    (notice,) = await until(lambda: hook.taken)
    (alert_id,) = await desk.story.column("select alert_id from alerts")
    assert notice["title"] == "Alert: 1 stf_gen failed in data in flow-alpha-1"
    for part in (
        "Link: https://example.org/flight/episodes/flow-alpha-1",
        f"episoded ack {alert_id}",
        f"Agent: {AGENT}, host daq7, pid 4242",
        "Last error: HTTP 500 from the monitor",
        "Files: run7_001.stf",
    ):
        assert part in notice["message"]


async def test_a_lost_agent_is_told_with_its_signal(desk, hook):
    desk.start({"url": hook.url(), "kinds": "agent_lost"})
    await desk.story.tell(
        record(0, "agent_started", AGENT, hostname="daq7", pid=4242),
        message(1, "start_run"),
        record(2, "agent_exited", AGENT, signal="SIGKILL"),
        watermark(3),
    )
    (notice,) = await until(lambda: hook.taken)
    assert re.search("host daq7, pid 4242, exited .*, signal SIGKILL", notice["message"])


async def test_a_great_loss_is_one_short_notice(desk, hook):
    desk.start({"url": hook.url()})
    await desk.story.tell(*recorded_earlier("data-agent-me-1"))
    await desk.story.tell(*(message(1, "stf_gen", filename=f"{n}.stf") for n in range(300)), watermark(20))
    await desk.story.tell(message(21, "stf_gen", filename="more.stf"), watermark(40))
    await desk.idle()
    (notice,) = hook.taken
    assert "data-agent-me-1" in notice["message"]
    assert re.search(r"Files: 0.stf, .*, 9.stf\nand 29[01] more", notice["message"])


async def test_routes_go_by_namespace_and_kind_and_a_url_is_told_once(desk, hook, other):
    desk.start(
        {"url": hook.url(), "namespaces": ["al*"]},
        {"url": hook.url(), "namespaces": "alpha", "kinds": ["unconsumed"]},
        {"url": other.url(), "kinds": ["failed"]},
    )
    await desk.lose("alpha")
    await desk.lose("beta")
    await desk.idle()
    assert [notice["title"].split()[-1] for notice in hook.taken] == ["flow-alpha-1"]
    assert other.tries == []


async def test_imports_and_rebuilds_tell_nobody(desk, hook):
    desk.start({"url": hook.url()})
    await desk.story.import_(recording("d"))
    await desk.story.projector.rebuild()
    await desk.idle()
    assert len(await desk.story.open_alerts()) == 2
    assert hook.tries == []


async def test_a_route_that_missed_the_opening_is_not_told_of_the_resolving(desk, hook, other):
    desk.start({"url": hook.url()})
    lost = await desk.lose()
    await desk.idle()
    desk.tasks[0].cancel()
    desk.start({"url": hook.url()}, {"url": other.url()})
    await desk.find(lost)
    await desk.idle()
    assert (hook.changes, other.changes) == (["Alert", "Resolved"], [])


async def test_a_refused_notice_is_tried_again_and_keeps_its_place(desk, hook):
    hook.statuses = [500] * 10_000
    desk.start({"url": hook.url(), "name": "ops"})
    lost = await desk.lose()
    await until(lambda: len(hook.tries) > 1)
    await desk.find(lost)
    stuck = "select error from episoded_status.notices where route = 'ops' and waiting = 2"
    assert "500" in await until(lambda: desk.pool.fetchval(stuck))
    hook.statuses = []
    await desk.idle()
    assert hook.changes == ["Alert", "Resolved"]
    assert "a.stf" in hook.taken[0]["message"]


async def test_a_notice_that_is_given_up_takes_its_resolving_with_it(desk, hook):
    hook.statuses = [500] * 10_000
    desk.start({"url": hook.url()})
    await desk.find(await desk.lose())
    await until(lambda: desk.pool.fetchval("select count(*) = 2 from episoded_log.outbox"))
    await until(lambda: hook.tries)
    await desk.pool.execute("update episoded_log.outbox set queued_at = 'epoch' where change = 'opened'")
    await desk.idle()
    assert {notice["type"] for notice in hook.tries} == {"failure"}


async def test_a_hung_url_delays_no_other_and_keeps_its_lease(desk, hook, other, monkeypatch):
    monkeypatch.setattr(notifier, "_RENEW_SECONDS", 0.5)
    hook.answering.clear()
    routes = {"url": hook.url(path="hook?rto=100")}, {"url": other.url()}
    desk.start(*routes)
    desk.start(*routes)
    lost = await desk.lose()
    await until(lambda: hook.tries)
    lease = "select due_at from episoded_log.outbox where route = 'notify[0]' and change = 'opened'"
    first = await desk.pool.fetchval(lease)
    await desk.find(lost)
    await until(lambda: other.changes == ["Alert", "Resolved"])
    await until(lambda: desk.pool.fetchval(f"select ({lease}) > $1", first))
    assert len(hook.tries) == 1
    hook.answering.set()
    await desk.idle()
    assert hook.changes == ["Alert", "Resolved"]


async def test_several_notifiers_send_each_notice_once(desk, hook):
    for _ in range(3):
        desk.start({"url": hook.url(), "every_alert": True})
    names = [f"n{number}" for number in range(30)]
    await desk.story.tell(*recorded_earlier("data-agent-me-1", namespace=None))
    await desk.story.tell(
        *(message(1, "stf_gen", namespace=name, execution_id=name) for name in names), watermark(20)
    )
    await desk.idle()
    assert sorted(notice["title"].split()[-1] for notice in hook.tries) == sorted(names)


async def test_an_alert_still_open_when_its_mute_runs_out_is_told_then(desk, hook):
    desk.start({"url": hook.url()})
    await desk.mute(3600)
    await desk.lose(filename="first.stf")
    await desk.lose("beta")
    await desk.idle()
    await desk.lose(filename="second.stf")
    assert [notice["title"].split()[-1] for notice in hook.tries] == ["flow-beta-1"]
    await desk.mute(0.3)
    await until(lambda: len(hook.taken) == 2)
    assert "Files: first.stf, second.stf" in hook.taken[1]["message"]


async def test_an_alert_that_comes_and_goes_during_a_mute_is_never_told(desk, hook):
    desk.start({"url": hook.url()})
    await desk.mute(3600, namespace=None, kind="unconsumed")
    await desk.find(await desk.lose())
    await desk.idle()
    await desk.mute(0, namespace=None, kind="unconsumed")
    await desk.idle()
    assert hook.tries == []


async def test_a_resolving_waits_for_the_end_of_a_mute(desk, hook):
    desk.start({"url": hook.url()})
    lost = await desk.lose()
    await desk.idle()
    await desk.mute(3600)
    await desk.find(lost)
    await desk.find(await desk.lose(filename="again.stf"))
    await desk.idle()
    assert hook.changes == ["Alert"]
    await desk.mute(0)
    await desk.idle()
    assert hook.changes == ["Alert", "Resolved"]


async def test_an_alert_acknowledged_during_a_mute_is_told_only_if_it_grows(desk, hook):
    desk.start({"url": hook.url()})
    await desk.mute(3600)
    await desk.lose()
    await desk.idle()
    await desk.acknowledge()
    await desk.mute(0)
    await desk.idle()
    assert hook.tries == []
    await desk.lose(filename="b.stf")
    await desk.idle()
    assert hook.changes == ["Alert"]


async def test_text_from_the_bus_stays_text(desk, hook, other):
    hostile = "@all `x` [click](http://example.org) <b>\n# big"
    desk.start({"url": hook.url("mmost", "token")}, {"url": other.url()})
    await desk.lose(filename=hostile, error=hostile)
    await desk.idle()
    chat = hook.taken[0]["text"]
    outside_code = "".join(chat.split("`")[::2])
    assert "click" in chat
    assert "@all" not in chat
    assert not re.search(r"click|[@<#\[]", outside_code)
    assert "Last error: @all `x` [click](http://example.org) <b> # big" in other.taken[0]["message"]


@pytest.mark.parametrize("url", ["", "sesame", "nosuch://sesame", "https://[sesame", "mmost://sesame"])
def test_a_url_that_cannot_work_is_refused_without_being_shown(url):
    with pytest.raises(InputError, match=r"notify\[0\].url") as refusal:
        destinations([Route(url=url)])
    assert "sesame" not in str(refusal.value)


async def test_grounds_that_fell_away_are_not_called_resolved_even_if_the_alert_has_opened_again(desk, hook):
    await desk.lose()
    await desk.story.tell(gap(2, 3), watermark(16))
    await desk.lose(filename="b.stf")
    desk.start({"url": hook.url()})
    await desk.idle()
    assert [(notice["title"].split(":")[0], notice["type"]) for notice in hook.taken] == [
        ("Alert", "failure"), ("Withdrawn", "warning"), ("Alert", "failure"),
    ]  # fmt: skip
    assert re.search("Why: the message was given the verdict unknown.*blind", hook.taken[1]["message"])


@pytest.mark.parametrize(("kept", "heading"), [(True, "Resolved"), (False, "Closed")])
async def test_notices_that_the_released_program_queued_are_sent_once(desk, hook, kept, heading):
    await desk.find(await desk.lose())
    await outbox.route_notices(desk.pool, destinations([Route(url=hook.url())]))
    added = ["resolution", "resolution_reason", "fault_count", "earlier_size", "status", "integrity"]
    await desk.pool.execute("update episoded_log.outbox set facts = facts - $1::text[]", added)
    if not kept:
        await desk.pool.execute("delete from alerts")
    desk.start({"url": hook.url()})
    await desk.idle()
    assert hook.changes == ["Alert", heading]
