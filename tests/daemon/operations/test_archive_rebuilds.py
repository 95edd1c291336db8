"""Whatever was archived, the rest stays as it was, and a rebuild gives the rows that the live views have."""

import json
import random
from datetime import timedelta

import pytest

from episoded.analysis.episodes import tables as analysis_tables
from episoded.consumption import tables as consumption_tables
from episoded.consumption.archive import removal as verdict_removal
from episoded.episodes import tables as episode_tables
from episoded.episodes.archive import removal as message_removal
from episoded.episodes.clock import FOREVER
from episoded.store.events import Kind, note
from tests.consumption import test_order as traffic
from tests.support import orders
from tests.support.archives import archive, assert_rebuilt_equal, assert_same, outlasting
from tests.support.marks import first
from tests.support.recordings import live_events
from tests.support.shop import WITH_GROUPS, shop_profile
from tests.support.story import event, profile_with, snapshot


def runs(rng):
    return traffic.synthetic_traffic(rng), profile_with(traffic.PROFILE)


def runs_with_a_broker(rng):
    return traffic.synthetic_traffic(rng) + traffic.synthetic_notifications(rng), profile_with(
        traffic.PROFILE
    )


def conversations(rng):
    return traffic.synthetic_conversations(rng), shop_profile()


def consumer_groups(rng):
    return traffic.synthetic_group_traffic(rng), shop_profile(WITH_GROUPS)


def backlog(rng):
    """Billing takes orders in turn, more slowly than they come, and loses some. Two namespaces share it."""
    events, busy_until = [], 0
    for number in range(24):
        placed, tenant = 3 * number + rng.random(), rng.choice(["eu", "eu", "us"])
        events.append(orders.step(placed, f"o{number}", "placed", tenant))
        busy_until = max(busy_until, placed) + rng.choice([0.5, 4, 6, 13])
        if rng.random() < 0.8:
            events.append(orders.step(busy_until, f"o{number}", "billed", tenant, f"-agent-{number // 8}"))
            events.append(orders.step(busy_until + 1, f"o{number}", "shipped", tenant))
    return events, orders.PROFILE


def equal_bodies(rng):
    """Only the record key names the order, so each type has one body."""
    events = [
        event(9 * number + step, {"type": msg_type}, origin=json.dumps({"key": f"o{number}"}))
        for number in range(8)
        for step, msg_type in enumerate(list(orders.STEPS)[: rng.choice([1, 3, 3])])
    ]
    stored = orders.PROFILE.stored()
    stored["fields"]["execution_id"] = "$key"
    for expectation in stored["expect"]:
        expectation["followed_by"]["match"] = {}
    return events, type(orders.PROFILE).model_validate(stored)


def real_runs(rng):
    return [each for letter in ("a", "d", "d2", "e", "f") for each in live_events(letter)], None


def with_watermarks(rng, events):
    times = [each.received_at + timedelta(seconds=rng.uniform(0, 30)) for each in rng.sample(events, 12)]
    last = max(each.received_at for each in events)
    marks = [note("kafka", Kind.WATERMARK, time) for time in (*times, last + timedelta(days=2))]
    return sorted(events + marks, key=lambda each: each.received_at)


SHAPES = [runs, runs_with_a_broker, conversations, consumer_groups, backlog, equal_bodies, real_runs]
CASES = [(shape, seed) for seed in range(4) for shape in SHAPES]
QUICK = [(backlog, 0)]


@pytest.mark.parametrize(
    "case",
    first(len(QUICK), [*QUICK, *(each for each in CASES if each not in QUICK)]),
    ids=lambda case: f"{case[0].__name__}-{case[1]}",
)
async def test_a_rebuild_after_each_archive_gives_the_live_rows(story, tmp_path, case):
    shape, seed = case
    rng = random.Random(seed)
    events, profile = shape(rng)
    await story.begin(profile)
    await story.tell(*with_watermarks(rng, events))
    # Equal bodies are numbered again, and findings quote those ids. A rebuild must still give the same ones.
    numbered = ["message_id", "caused_by", "evidence"] if shape is equal_bodies else []
    whole = await snapshot(story.pool, AFTER_RETURN + numbered, NOT_RETURNED)
    listed = await outlasting(story, numbered)
    ends = await story.column("select last_activity_at from episodes order by 1")

    for before in (rng.choice(ends[1:]), FOREVER):
        await archive(story, tmp_path, before, pack=rng.random() < 0.7)
        assert_same(await outlasting(story, numbered), listed)
        await assert_rebuilt_equal(story)
    assert await story.rows("select episode_id from episodes where archived_at is null") == []

    await story.import_(*sorted(tmp_path.iterdir()))
    assert await story.rows("select episode_id from episodes where archived_at is not null") == []
    assert_same(await snapshot(story.pool, AFTER_RETURN + numbered, NOT_RETURNED), whole)
    await assert_rebuilt_equal(story)


AFTER_RETURN = ["position", "live", "links", "incident_id"]
NOT_RETURNED = ["incidents"]

# What no archive removes: it is not about one episode's events, or it is in the summary.
KEPT = {
    "profiles", "masks", "masked_values", "file_rules", "source_clocks", "gaps", "set_aside", "imports", "mutes",
    "acks", "alert_mutes", "deadline_queues", "idle_losses", "agent_sessions", "group_coverage", "group_members",
    "broker_notifications", "group_offsets",
    "episodes", "execution_mentions", "episode_ranges", "episode_integrity", "episode_changes", "run_faults",
    "alerts", "alert_causes", "incidents", "incident_periods", "findings", "finding_reviews",
    "archived_episodes", "archived_subscribers", "archived_progress",
}  # fmt: skip


def test_each_projected_table_is_either_emptied_by_an_archive_or_known_to_stay():
    declared = {
        name for part in (episode_tables, consumption_tables, analysis_tables) for name in part.TABLES.tables
    }
    removed = {*message_removal.REMOVED, *verdict_removal.REMOVED, "messages", "repeat_counts"}
    assert (declared - removed - KEPT, (removed | KEPT) - declared, removed & KEPT) == (set(), set(), set())
