"""The projector always advances: past events that fail, batches that run long, and sessions that are ended."""

import asyncio

import asyncpg
import pytest

from episoded.daemon.wiring import projections
from episoded.store import log
from episoded.store.projector import pace
from episoded.store.projector.projector import Projector
from tests.support.story import message, profile_with, receipt, snapshot, watermark

EXPECT = """
[[expect]]
message = "job"
consumer = "worker"
required = true
followed_by = { message = "done", match = { number = "number" } }
"""
VERDICTS = "select episode_id, verdict from verdicts order by 1"


class Troubled:
    """The last log projection, with a hook that runs after it has written its rows."""

    def __init__(self, real, hook):
        self._real, self._hook = real, hook
        self.name, self.version, self.tables, self.views = real.name, real.version, real.tables, real.views
        self.start_over = real.start_over

    async def apply(self, db, batch):
        due_at = await self._real.apply(db, batch)
        await self._hook(db, batch.events)
        return due_at


def troubled(pool, hook):
    def make():
        real = projections()
        *others, last = real.of_the_log
        return real._replace(of_the_log=[*others, Troubled(last, hook)])

    return Projector(pool, make)


def failing_on(poison, in_sql=False):
    async def hook(db, events):
        if any(each.key == poison.key and each.kind == poison.kind for each in events):
            if in_sql:
                await db.execute("select 1 / 0")
            raise KeyError("poison")

    return hook


@pytest.mark.parametrize(("in_sql", "reason"), [(False, "KeyError: 'poison'"), (True, "division by zero")])
async def test_an_event_that_cannot_be_projected_is_set_aside_and_a_rebuild_tries_it_again(
    story, in_sql, reason
):
    events = [message(number, "note") for number in range(40)]
    healthy, story.projector = story.projector, troubled(story.pool, failing_on(events[17], in_sql))
    await story.tell(*events)
    assert await story.rows("select message_count, integrity from episodes") == [(39, "unverified")]
    ((body, episode_id, why),) = await story.rows(
        "select body, episode_id, reason from set_aside join events using (position)"
    )
    assert (body, episode_id) == (events[17].body, "flow-me-1")
    assert reason in why

    live = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == live
    await healthy.rebuild()
    assert await story.rows("select message_count, integrity from episodes") == [(40, "pending")]
    assert await story.rows("table set_aside") == []


@pytest.mark.parametrize("seconds", [2, 100], ids=["timely", "after the deadline"])
@pytest.mark.parametrize("evidence", ["receipt", "follow-up"])
async def test_evidence_that_is_set_aside_gets_nobody_accused_and_hides_no_other_loss(
    story, evidence, seconds
):
    await story.begin(profile_with(EXPECT))
    job = message(0, "job", number=1)
    lost = message(0, "job", number=2, execution_id="flow-me-2", run_id="8")
    sender = "worker-agent-1"
    poison = (
        receipt(seconds, job, sender) if evidence == "receipt" else message(seconds, "done", sender, number=1)
    )
    story.projector = troubled(story.pool, failing_on(poison))
    await story.tell(job, lost, watermark(seconds - 1))
    await story.tell(poison, watermark(120))
    assert await story.rows(VERDICTS) == [("flow-me-1", "unknown"), ("flow-me-2", "unconsumed")]
    assert await story.column("select episode_id from alerts where state = 'open'") == ["flow-me-2"]


async def test_an_end_that_is_set_aside_does_not_make_the_run_stalled(story):
    await story.begin()
    end = message(5, "end_run")
    story.projector = troubled(story.pool, failing_on(end))
    await story.tell(message(0, "run_imminent"), end, watermark(1000))
    assert await story.open_alerts() == set()


async def test_a_counted_message_that_is_set_aside_is_not_missing_and_only_its_episode_is_unverified(story):
    await story.begin(profile_with('[[count]]\nmessage = "job"\nsequence = "number"'))
    events = [
        message(number, msg_type, number=number, execution_id=f"flow-me-{run}", run_id=run)
        for run in "12"
        for number, msg_type in enumerate(["run_imminent", "job", "job", "job", "end_run"])
    ]
    story.projector = troubled(story.pool, failing_on(events[2]))
    await story.tell(*events, watermark(1000))
    assert await story.column("select integrity from episodes order by episode_id") == [
        "unverified",
        "intact",
    ]
    assert await story.open_alerts() == set()


async def test_nothing_is_set_aside_for_a_failure_that_no_event_causes(story):
    async def broken(db, events):
        await db.execute("select from no_such_table")

    await log.append(story.pool, [message(number, "note") for number in range(5)])
    with pytest.raises(asyncpg.UndefinedTableError):
        await troubled(story.pool, broken).catch_up()
    await story.tell()
    assert await story.rows("select message_count, (select count(*) from set_aside) from episodes") == [
        (5, 0)
    ]


async def test_a_batch_that_runs_long_is_retried_smaller(story):
    async def endless_when_large(db, events):
        if len(events) > 8:
            await db.execute("select pg_sleep(3600)")

    story.projector = troubled(story.pool, endless_when_large)
    story.projector._pages.pace.limit_seconds = 1
    await story.tell(*(message(number, "note") for number in range(16)))
    assert await story.rows("select message_count, (select count(*) from set_aside) from episodes") == [
        (16, 0)
    ]


@pytest.mark.slow
async def test_work_that_outlasts_the_idle_timeout_does_not_lose_its_session(story):
    sessions = []

    async def starved(db, events):
        await asyncio.sleep(8)
        sessions.append(await db.fetchval("select pg_backend_pid()"))

    story.projector = troubled(story.pool, starved)
    await story.tell(message(0, "note"))
    assert len(sessions) == 1
    assert await story.column("select message_count from episodes") == [1]


async def test_a_slow_batch_whose_session_is_ended_is_retried_smaller_and_no_outage_is_claimed(
    story, monkeypatch
):
    async def taken_for_frozen(db, events):
        if len(events) > 8:
            await story.pool.execute("select pg_terminate_backend($1, 5000)", db.get_server_pid())
            await db.execute("select")

    monkeypatch.setattr(pace, "_SLOW_SECONDS", 0)
    story.projector = troubled(story.pool, taken_for_frozen)
    await story.tell(*(message(number, "note") for number in range(64)))
    assert await story.column("select message_count from episodes") == [64]


async def test_a_store_opens_after_a_projection_is_removed(story):
    await story.tell(message(0, "note"))
    fewer = Projector(story.pool, lambda: projections()._replace(trailing=[]))
    await fewer.open()
    await log.append(story.pool, [message(1, "note")])
    await fewer.catch_up()
    assert await story.column("select message_count from episodes") == [2]
    await fewer.rebuild()
    await story.tell(message(2, "note"))
    assert await story.column("select message_count from episodes") == [3]
