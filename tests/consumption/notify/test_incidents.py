"""An incident sends its first alerts, a few updates and one closing notice."""

from datetime import UTC, datetime, timedelta

import pytest

from episoded.capture.profiles import ALL_HISTORY, put_in_force
from episoded.consumption.alerts.operator_actions import Ack, AlertMute, as_event
from tests.support import orders
from tests.support.story import at, watermark


@pytest.fixture
async def shop(desk):
    await put_in_force(desk.pool, orders.PROFILE, ALL_HISTORY, at(0))
    return desk


async def lose(desk, numbers, now, **options):
    await desk.story.tell(
        *(orders.step(now, f"o{n}", "placed", **options) for n in numbers), watermark(now + 11)
    )


async def recover(desk, numbers, now, **options):
    answers = [orders.step(now, f"o{n}", kind, **options) for n in numbers for kind in ("billed", "shipped")]
    await desk.story.tell(*answers, watermark(now + 1))


async def let_an_hour_pass(desk):
    await desk.idle()
    await desk.pool.execute(
        "update episoded_log.told_incidents set told_at = told_at - interval '59 min', due_at = due_at - interval '1 h'"
    )
    await desk.idle()


async def act(desk, action, **fields):
    (incident,) = await desk.story.column("select incident_id from incidents")
    about = {"alert_id": incident.removeprefix("inc-"), "whole_incident": True, "who": "ann", "why": ""}
    await desk.story.tell(as_event(action(**about, **fields), datetime.now(UTC)))


@pytest.mark.parametrize("each_time", [2, pytest.param(50, marks=pytest.mark.slow)])
async def test_a_long_outage_is_at_most_ten_notices_unless_a_route_asks_for_all(shop, hook, other, each_time):
    shop.start({"url": hook.url()}, {"url": other.url(), "every_alert": True, "kinds": ["unconsumed"]})
    count = 10 * each_time
    for wave in range(10):
        await lose(shop, range(wave * each_time, (wave + 1) * each_time), wave * 20)
        await let_an_hour_pass(shop)
        await let_an_hour_pass(shop)
        await shop.pool.execute("update episoded_log.told_incidents set told_at = now()")
    await recover(shop, range(count), 200)
    await let_an_hour_pass(shop)
    assert await shop.story.rows("select state, episode_count from incidents") == [("resolved", count)]
    assert hook.changes == ["Alert"] * 3 + ["Incident"] * (len(hook.changes) - 4) + ["Resolved"]
    assert 8 <= len(hook.changes) <= 10
    assert hook.taken[-1]["title"].startswith(f"Resolved: incident of {count} placed unconsumed by billing")
    assert other.changes == ["Alert"] * count + ["Resolved"] * count


async def test_an_acknowledged_incident_sends_only_its_end(shop, hook):
    shop.start({"url": hook.url()})
    await lose(shop, [0], 0)
    await shop.idle()
    await act(shop, Ack, message_count=0)
    await lose(shop, range(1, 6), 12)
    await let_an_hour_pass(shop)
    await recover(shop, range(6), 30)
    await let_an_hour_pass(shop)
    assert hook.changes == ["Alert", "Resolved"]


async def test_a_mute_holds_an_incident_and_a_route_hears_only_of_its_own_namespaces(shop, hook):
    shop.start({"url": hook.url(), "namespaces": ["a"]})
    await lose(shop, range(3), 0, tenant="a")
    await shop.idle()
    await act(shop, AlertMute, until=datetime.now(UTC) + timedelta(days=1))
    await lose(shop, range(3, 5), 12, tenant="a")
    await lose(shop, range(5, 9), 13, tenant="b")
    await let_an_hour_pass(shop)
    assert hook.changes == ["Alert"] * 3
    await act(shop, AlertMute, until=datetime.now(UTC))
    await let_an_hour_pass(shop)
    await recover(shop, range(5), 30, tenant="a")
    await let_an_hour_pass(shop)
    assert [notice["title"] for notice in hook.taken[3:]] == [
        "Incident: 5 placed unconsumed by billing",
        "Resolved: incident of 5 placed unconsumed by billing",
    ]
