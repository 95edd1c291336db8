"""Arrival order, batch boundaries and redelivery change nothing."""

import json
import random
from collections import Counter
from datetime import timedelta
from itertools import zip_longest

import pytest

from episoded.consumption.rules.deadlines import Progress, deadlines
from episoded.store.database import open_pool
from tests.support.marks import first
from tests.support.notifications import Client
from tests.support.recordings import live_events
from tests.support.shop import GROUP, WITH_GROUPS, records_sending, report, send, shop_profile, takes
from tests.support.story import (
    Story,
    at,
    event,
    gap,
    group_change,
    member,
    message,
    on_partition,
    profile_with,
    receipt,
    record,
    snapshot,
    watermark,
)

PROFILE = """
[[expect]]
message = "job"
consumer = "worker"
within = "10s"
followed_by = { message = "done", match = { job = "name" } }

[[expect]]
message = "done"
consumer = "clerk"
within = "5s"
"""
END = watermark(10**8)


def synthetic_traffic(rng):
    """Three executions, one reusing an id and a run, with backlogs, losses, failures, a crash and a gap."""
    events = [gap(start := rng.uniform(0, 60), start + 1), gap(start, None)]
    for base, execution, run, namespace in [
        (0, "flow-1", "7", "alpha"),
        (9, "flow-2", "7", "beta"),
        (900, "flow-1", "7", "alpha"),
    ]:
        named = {"execution_id": execution, "run_id": run, "namespace": namespace}
        by_run, here = named | {"execution_id": None}, {"namespace": namespace}
        worker, clerk = f"worker-agent-{namespace}", f"scribe-{namespace}"
        events += [message(base, "run_imminent", **named), message(base + 90, "end_run", **named)]
        events.append(record(base - 2, "agent_started", clerk, kind="clerk", heartbeat_seconds=20, **here))
        for beat in range(rng.randint(2, 6)):
            events.append(
                record(base + 20 * beat, "agent_heartbeat", clerk, dropped_records=int(beat > 2), **here)
            )
        if rng.random() < 0.5:
            events.append(record(base + 85, "agent_exited", clerk, exit_code=rng.randint(0, 1), **here))
        busy_until = base
        for number in range(8):
            sent = base + 1 + number * 3 + rng.random()
            job = message(sent, "job", name=f"j{number}", **rng.choice([named, by_run]))
            events.append(job)
            if rng.random() < 0.2:
                relaid = json.dumps(json.loads(job.body), indent=1).encode()
                events.append(
                    job._replace(source="stomp", key=rng.randbytes(16), body=relaid, received_at=at(sent + 2))
                )
            busy_until = max(busy_until, sent) + rng.choice([0.1, 4, 8, 9, 12])
            fate = rng.choice(["done"] * 4 + ["lost", "failed", "stolen"])
            if fate == "done":
                events.append(done := message(busy_until, "done", worker, job=f"j{number}", **by_run))
                outcomes = rng.choice([[], ["received"], ["received", "handled"], ["received", "failed"]])
                for step, outcome in enumerate(outcomes):
                    time = busy_until + rng.uniform(3 * step, 3 * step + 3)
                    events.append(receipt(time, done, clerk, outcome, receipt_id=f"{base}.{number}", **here))
            elif fate != "lost":
                taker, outcome = (worker, "failed") if fate == "failed" else ("thief-agent", "handled")
                events.append(receipt(busy_until, job, taker, outcome, **here))
    return sorted(events, key=lambda event: event.received_at)


def synthetic_notifications(rng):
    """Workers that come, go and return at a broker, to which we listen in two periods with a gap between."""
    blind_at, classic = rng.uniform(20, 950), rng.random() < 0.5
    events = [gap(blind_at, None, "stomp"), gap(blind_at, blind_at + 5, "stomp")]
    for since, until in [(-50, blind_at + 1), (blind_at + 5, 1100)]:
        for name in ["worker-agent-alpha", "worker-agent-beta", "scribe-alpha", "episoded"]:
            likely = [rng.choice([0, 900]) + rng.uniform(-10, 100) for _ in range(rng.randint(1, 6))]
            times = [since, *sorted(time for time in likely if since < time < until)]
            for joined_at, left_at in zip_longest(times[::2], times[1::2]):
                client = Client(name, since, classic)
                if classic or joined_at > since:
                    events += client.joins(joined_at)
                if left_at:
                    events += rng.choice([client.leaves(left_at)] * 3 + [[client.unsubscribes(left_at)]])
    return events


def synthetic_conversations(rng):
    """Few orders with many messages, so that questions, replies, retries and dead letters compete."""
    events = [report(rng.uniform(-5, 30), "agent_started", "mailer-1", heartbeat_seconds=1000)]
    replies = {"placed": "billed", "charge": "charged", "ask": "told", "mail": "mailed"}
    for _ in range(16):
        order, topic, time = rng.choice(["A", "B"]), rng.choice(list(replies)), rng.uniform(0, 120)
        part = rng.randint(1, 3)
        events.append(sent := send(time, topic, order, part=part))
        for fate in rng.choices(
            ["reply", "retry", "dlq", "receipt", "rubbish", None], [4, 2, 1, 2, 1, 2], k=2
        ):
            time += rng.uniform(0, 9)
            if fate == "reply":
                events.append(send(time - 2, replies[topic], order, number=len(events)))
            elif fate == "receipt":
                events.append(takes(time, sent, outcome=rng.choice(["handled", "failed"])))
            elif fate == "rubbish":
                events.append(event(time, b"\xff", destination=rng.choice([replies[topic], "other"])))
            elif fate:
                events.append(
                    copy := send(time, f"{topic}.{fate}", order, "boom", part=rng.choice([part, 9]))
                )
                if rng.random() < 0.3:
                    events.append(records_sending(time, copy, rng.choice(["mailer-1", "billing-1"])))
    return sorted(events, key=lambda event: event.received_at)


def synthetic_group_traffic(rng):
    """Those conversations as Kafka records, and a group that lags, stops, is reset, expires and goes out of sight."""
    events, ends = [], Counter()
    mails = [send(rng.uniform(0, 120), "mail", f"order-{number}") for number in range(8)]
    for each in sorted(synthetic_conversations(rng) + mails, key=lambda event: event.received_at):
        place = each.destination, rng.randrange(2)
        events.append(on_partition(each, ends[place], place[1], place[0]))
        ends[place] += 1
    for (topic, partition), end in ends.items():
        offset, time = None, rng.uniform(-20, 60)
        for _ in range(rng.randrange(7) if topic.startswith(("mail", "placed")) else 0):
            after = rng.choice([min(end, (offset or 0) + rng.randint(1, 2))] * 6 + [0, None])
            if after != offset:
                events.append(
                    group_change(time, GROUP, (offset, after), topic, partition, attended=rng.random() < 0.9)
                )
            offset, time = after, time + rng.uniform(1, 25)
    times = sorted(rng.uniform(-10, 150) for _ in range(4))
    for joined, left in (times[:2], times[2:]):
        events.append(group_change(joined, GROUP, members=[member("one", joined)]))
        events.append(group_change(left, GROUP, members=[member("one", joined, left)]))
    events.append(group_change(-30, "", readable=True))
    events.append(group_change(blind_at := rng.uniform(0, 120), GROUP, readable=False, problem="refused"))
    events.append(group_change(blind_at + 15, GROUP, readable=True))
    return sorted(events, key=lambda event: event.received_at)


async def outcome(story, without):
    views = await snapshot(
        story.pool, ["position", *without], skip=["alerts", "incidents", "findings", "recurring_findings"]
    )
    # Alerts that opened and were withdrawn on the way have their place in incidents too.
    open_alerts = (
        "select (to_jsonb(a) - 'incident_id')::text from alerts a where state = 'open' order by alert_id"
    )
    return views | {"alerts": await story.rows(open_alerts)}


# Late news moves the time of an agent's loss in 29, and shortens a period of dropped records in 60.
QUICK_SEEDS = (29, 60)


async def assert_order_is_immaterial(rng, events, profile, in_order, url, without=()):
    await in_order.begin(profile)
    await in_order.tell(*events, END)
    expected = await outcome(in_order, without)
    async with open_pool(url) as pool:
        shuffled = await Story(pool).begin(profile)
        deliveries = (
            events
            + rng.sample(events, len(events) // 5)
            + [watermark(rng.uniform(0, 1000)) for _ in range(4)]
        )
        rng.shuffle(deliveries)
        while deliveries:
            size = rng.choice([1, 2, 7, 25])
            await shuffled.tell(*deliveries[:size])
            del deliveries[:size]
        await shuffled.tell(END)
        for view, rows in (await outcome(shuffled, without)).items():
            assert (set(rows) ^ set(expected[view]), len(rows)) == (set(), len(expected[view])), view
        before = await snapshot(pool)
        await shuffled.projector.rebuild()
        assert await snapshot(pool) == before
    return expected


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=() if seed in QUICK_SEEDS else pytest.mark.slow) for seed in range(100)]
)
async def test_receipts_and_verdicts_do_not_depend_on_arrival(story, new_database, seed):
    rng = random.Random(seed)
    views = await assert_order_is_immaterial(
        rng, synthetic_traffic(rng), profile_with(PROFILE), story, new_database()
    )
    assert len(views["episodes"]) == 3
    assert len({json.loads(row)["verdict"] for (row,) in views["verdicts"]}) >= 4


@pytest.mark.parametrize("seed", first(1, range(30)))
async def test_what_the_broker_witnessed_does_not_depend_on_arrival(story, new_database, seed):
    rng = random.Random(seed)
    events = sorted(
        synthetic_traffic(rng) + synthetic_notifications(rng), key=lambda event: event.received_at
    )
    failed = {"destination": "/topic/main", "outcome": "failed", "body": message(30, "job").body.decode()}
    events.append(record(30, "message_sent", "runner-agent-me-1", **failed))
    await assert_order_is_immaterial(rng, events, profile_with(PROFILE), story, new_database())
    assert await story.rows("select from episoded_state.episode_sessions where witness = 'broker'")


@pytest.mark.parametrize("seed", first(1, range(30)))
async def test_replies_and_attempts_do_not_depend_on_arrival(story, new_database, seed):
    rng = random.Random(seed)
    events = synthetic_conversations(rng)
    # Equal bodies are numbered as they arrive.
    by_number = ["message_id", "caused_by"]
    await assert_order_is_immaterial(rng, events, shop_profile(), story, new_database(), by_number)
    assert len(set(await story.column("select verdict from verdicts"))) >= 3


@pytest.mark.parametrize("seed", first(1, range(30)))
async def test_what_consumer_groups_show_does_not_depend_on_arrival(story, new_database, seed):
    rng = random.Random(seed)
    events, profile = synthetic_group_traffic(rng), shop_profile(WITH_GROUPS)
    await assert_order_is_immaterial(rng, events, profile, story, new_database(), ["message_id", "caused_by"])
    assert await story.rows("select from verdicts where reason like '%group shop-service%'")


@pytest.mark.parametrize("letter", first(1, ["d", "e"]))
async def test_real_episodes_do_not_depend_on_arrival(story, new_database, letter):
    events = live_events(letter)
    views = await assert_order_is_immaterial(random.Random(letter), events, None, story, new_database())
    assert len(views["messages"]) == len(events)


def test_deadlines_agree_with_the_rule_applied_one_step_at_a_time():
    rng, within = random.Random(3), timedelta(seconds=5)
    for _ in range(300):
        received = sorted(at(rng.randint(0, 40)) for _ in range(8))
        progress = [
            Progress(at(start := rng.randint(0, 40)), at(start + rng.randint(0, 30))) for _ in range(12)
        ]
        expected = []
        for message_at in received:
            deadline = message_at + within
            for step in sorted(each.at for each in progress if each.message_received_at <= message_at):
                if step <= deadline:
                    deadline = max(deadline, step + within)
            expected.append(deadline)
        assert list(deadlines(received, progress, within)) == expected
