"""Which alerts are one incident, live and after a rebuild."""

import json
import random
from datetime import UTC, datetime, timedelta

import pytest

from episoded.consumption.alerts.operator_actions import Ack, AlertMute, Resend, as_event
from episoded.store.events import Kind
from episoded.view.api.incidents import _INCIDENT
from tests.support.daemon import episoded
from tests.support.marks import first
from tests.support.orders import PROFILE, in_time, order, step
from tests.support.scenes import Scene
from tests.support.story import at, gap, snapshot, watermark

INCIDENTS = "select cause, state, alert_count, episode_count from incidents order by opened_at, cause"


async def tell_live(story, events, marks):
    """A watermark at a time. Then checks that a rebuild, which passes over them, gives the same rows."""
    segment = []
    for event in in_time(*events, *map(watermark, marks)):
        segment.append(event)
        if event.kind == Kind.WATERMARK:
            await story.tell(*segment)
            segment = []
    live = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == live


def lost(times, steps=1, name="o", **options):
    return [event for start in times for event in order(start, f"{name}{start}", steps, **options)]


async def test_an_outage_with_its_stalls_is_one_incident_and_other_faults_stay_apart(story):
    await story.begin(PROFILE)
    events = [
        *order(0, "fine"),
        *lost([*range(10, 30), 400, 900]),  # billing does nothing in between
        *lost([5], steps=2),
        *order(1000, "fine again"),
        *lost([1200, 1210]),
        *lost([90_000]),
    ]
    await tell_live(story, events, [18, 25, 50, 80, 500, 1300, 91_000])
    assert await story.rows(INCIDENTS) == [
        ("consumer shipping", "open", 2, 1),
        ("consumer billing", "open", 44, 22),
        ("consumer billing", "open", 4, 2),
        ("consumer billing", "open", 2, 1),
    ]
    assert await story.rows("select summary, message_count from incidents where alert_count = 44") == [
        ("22 placed unconsumed by billing; 22 runs stalled, in 22 episodes", 22)
    ]


async def test_namespaces_share_an_incident_only_through_something_that_they_share(story):
    await story.begin(PROFILE)
    events = []
    for tenant in "ab":
        own = {"tenant": f"own-{tenant}", "suffix": f"-agent-{tenant}"}
        events += order(0, f"fine {tenant}", **own) + lost([10], name=f"own {tenant}", **own)
        events += lost([2000], name=f"shared {tenant}", tenant=f"shared-{tenant}")
        events += order(4000, f"before the restart {tenant}", **own) + lost([4020], name=tenant, **own)
    await tell_live(story, [*events, gap(4005, 4010)], [30, 2030, 4040])
    assert await story.column("select namespaces from incidents order by opened_at, 1") == [
        ["own-a"],
        ["own-b"],
        ["shared-a", "shared-b"],
        ["own-a", "own-b"],
    ]


async def test_handlers_that_fail_on_one_service_are_one_incident(story):
    errors = [
        "cannot connect to https://rucio.example.org/did/1",
        "HTTP 503 from https://rucio.example.org/2",
    ]
    scenes = [Scene() for _ in range(4)]
    for scene, error in zip(scenes, [*errors, "KeyError: 'size'", "KeyError: 'size'"], strict=True):
        scene.receipt(6, scene.file(5, after=None), "failed", error=error)
    await story.begin()
    await tell_live(story, [event for scene in scenes for event in scene.events], [7])
    assert sorted(await story.rows("select alert_count, cause from incidents"))[-2:] == [
        (1, f"consumer data in {scenes[3].namespace}"),
        (2, "the service at rucio.example.org"),
    ]


async def test_actions_cover_later_alerts_but_not_the_next_outage(story, database_url):
    await story.begin(PROFILE)
    await story.tell(*lost([0, 1]), watermark(15))
    (first,) = await story.column("select incident_id from incidents")
    episoded("ack", first[:9], "--who", "ann", url=database_url)
    episoded("mute", first, "--for", "1h", url=database_url)
    await story.tell(*lost([16]), watermark(30))
    assert (
        await story.rows("select incident_id, acknowledged_by, muted from alerts")
        == [(first, "ann", True)] * 3
    )

    recovery = [step(31, f"o{at}", msg_type) for at in (0, 1, 16) for msg_type in ("billed", "shipped")]
    await story.tell(*recovery, watermark(32))
    await story.tell(*lost([35]), watermark(50))
    listed = json.loads(episoded("incidents", "--all", "--format", "json", url=database_url).stdout)
    assert [(row["state"], row["resolution"], row["acknowledged_by"], row["muted"]) for row in listed] == [
        ("open", None, None, False),
        ("resolved", "done", "ann", True),
    ]
    assert listed[1]["incident_id"] == first


async def test_an_action_follows_its_incident_into_an_earlier_one(story):
    await story.begin(PROFILE)
    await story.tell(*lost([100]), watermark(115))
    (alert_id,) = await story.column("select alert_id from alerts")
    about, now = {"alert_id": alert_id, "whole_incident": True, "who": "ann", "why": ""}, datetime.now(UTC)
    actions = Ack(**about, message_count=0), AlertMute(**about, until=now + timedelta(hours=1))
    await story.tell(*(as_event(action, now) for action in actions), *lost([90]), watermark(116))
    rows = await story.rows(
        "select incident_id <> $1, alert_count, acknowledged_by, muted from incidents", f"inc-{alert_id}"
    )
    assert rows == [(True, 2, "ann", True)]


@pytest.mark.parametrize("seed", first(1, range(25)))
async def test_any_mixture_of_outages_and_recoveries_rebuilds_the_same(story, seed):
    rng, events = random.Random(seed), []
    for number in range(40):
        at, options = (
            rng.uniform(0, 1500),
            {"tenant": rng.choice("ab"), "suffix": rng.choice(["", "", "-agent-2"])},
        )
        for msg_type in ("placed", "billed", "shipped")[: rng.choice([1, 2, 3, 3, 3])]:
            events.append(step(at, f"o{number}", msg_type, **options))
            at += rng.choice([1, 1, 1, 1, 30, 200])
    await story.begin(PROFILE)
    await tell_live(story, events, [*(rng.uniform(0, 2000) for _ in range(30)), 3000])
    assert await story.rows("select from incidents where alert_count > 2")
    assert (
        await story.rows(
            "select from alerts full join incidents using (incident_id) where alert_id || cause is null"
        )
        == []
    )


async def test_an_incident_lists_the_whole_of_a_resend_that_began_while_it_was_open(story):
    def resent(seconds, name, number):
        fields = {"message_id": "m", "episode_id": "o10", "destination": "orders", "error": None}
        action = Resend(resend_id=name, number=number, outcome="sent", who="ann", why="", **fields)
        return as_event(action, at(seconds))

    await story.begin(PROFILE)
    await story.tell(*lost([10]), watermark(20))
    rest = [event._replace(received_at=at(21)) for event in order(10, "o10")[1:]]
    await story.tell(*rest, watermark(22))
    await story.tell(resent(22.5, "first", 0), resent(40, "first", 1), resent(60, "later", 0))
    [(incident, state)] = await story.rows("select incident_id, state from incidents")
    listed = json.loads(await story.pool.fetchval(_INCIDENT, incident))["resends"]
    assert (state, [(each["resend_id"], each["sent"]) for each in listed]) == ("resolved", [("first", 2)])
