"""When findings are worked out, and what must never come of it."""

import random
import threading

import asyncpg
import pytest

from episoded.analysis.episodes import projection, queries
from episoded.analysis.episodes.rules import messages
from episoded.store.database import open_pool
from episoded.store.projector.checkpoints import read_live_checkpoints
from tests.support.marks import first
from tests.support.scenes import Scene, findings_of, play
from tests.support.story import Story, at, gap, snapshot, watermark


def lossy():
    scene = Scene()
    scene.file(10)
    scene.file(95, None)
    return scene.end()


async def tell_news(story, scene, *more):
    news, scene.events = scene.events, []
    await story.tell(*news, *more)
    return set(await findings_of(story, scene))


@pytest.fixture
def reviewed(monkeypatch):
    """The episodes that were read, each time."""
    calls, read = [], projection.read_summaries

    async def counting(db, episodes, profiles):
        calls.append(episodes)
        return await read(db, episodes, profiles)

    monkeypatch.setattr(projection, "read_summaries", counting)
    return calls


async def test_findings_follow_the_facts_and_a_rebuild_gives_the_same(story, reviewed):
    s = lossy()
    s.send(5, "note", execution_id=None)
    await story.begin()
    assert await tell_news(story, s, watermark(105)) == set()
    assert reviewed == []
    assert await tell_news(story, s, watermark(111)) == {"no-execution-id"}
    assert await tell_news(story, s, watermark(130)) == {
        "no-execution-id",
        "unconsumed",
        "completed-with-losses",
    }

    s.registered("data", left=50)
    assert {"agent-left-early", "lost-while-consumer-down"} < await tell_news(story, s)

    s.log(20, "ERROR", "Could not store part-1.dat", read_at=202)
    s.log(21, "INFO", "Finished part-1.dat", read_at=202)
    assert "error-then-success" in await tell_news(story, s, watermark(203))

    del reviewed[:]
    await story.tell(*Scene().events, watermark(204))
    assert reviewed == []
    before = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == before


async def test_a_stale_episode_that_goes_on_loses_its_findings(story):
    s = Scene()
    await story.begin()
    assert await tell_news(story, s, watermark(400)) == {"run-never-ended"}
    s.file(500)
    assert await tell_news(story, s, watermark(502)) == set()
    assert await tell_news(story, s.end(510), watermark(600)) == set()


async def test_a_run_whose_end_may_have_gone_unseen_is_not_accused(story):
    s = Scene()
    s.events.append(gap(10, 100))
    assert await play(story, s) == [{}]
    assert await story.column("select status from episodes") == ["stale"]


async def test_a_large_episode_rests_between_reviews(story, reviewed):
    s = lossy()
    await story.begin()
    await story.tell(*s.events[:-1])
    await story.pool.execute("update episodes set message_count = 100000")
    await story.tell(s.events[-1], watermark(200))
    s.events = []
    s.registered("data", left=50)
    assert "unconsumed" in await tell_news(story, s, watermark(219))
    assert (await read_live_checkpoints(story.pool)).due_at == at(220)
    assert "agent-left-early" in await tell_news(story, s, watermark(220))
    assert len(reviewed) == 2


async def test_a_rule_that_raises_stops_neither_the_other_rules_nor_the_log(story, monkeypatch):
    monkeypatch.setattr(messages, "_files", lambda _faults: 1 / 0)
    assert [set(found) for found in await play(story, lossy())] == [{"completed-with-losses"}]


async def test_an_episode_that_cannot_be_read_holds_up_no_other(story, monkeypatch):
    scenes = [lossy() for _ in range(3)]
    broken = f"1 / (episode_id <> '{scenes[1].id}')::int = 1 order by"
    monkeypatch.setattr(
        queries, "ACTIVE_AGENTS", queries.ACTIVE_AGENTS.replace("order by", f"where {broken}")
    )
    assert [len(found) for found in await play(story, *scenes)] == [2, 0, 2]
    assert await story.pool.fetchval("select count(*) from finding_reviews where due") == 0


async def test_many_scattered_losses_are_one_finding_with_a_count_and_a_few_links(story):
    s = Scene()
    for seconds in range(1, 200):
        s.file(seconds, 0.5 if seconds % 2 else None)
    (found,) = await play(story, s.end(200))
    lost = found["ignored-by-live-consumer"]
    assert lost["title"].startswith("99 stf_gen messages")
    assert lost["links"]["files"] == [s.filename(seconds) for seconds in range(2, 42, 2)]
    linked = "select filename from messages where position = any($1::bigint[]) order by sent_at"
    assert await story.column(linked, lost["links"]["messages"]) == lost["links"]["files"]


async def test_slow_rules_do_not_leave_the_transaction_idle(story, monkeypatch):
    heard, execute, evaluate = threading.Event(), asyncpg.Connection.execute, projection.evaluate

    async def listening(db, statement, *arguments, **options):
        if statement == "select":
            heard.set()
        return await execute(db, statement, *arguments, **options)

    monkeypatch.setattr(asyncpg.Connection, "execute", listening)
    monkeypatch.setattr(projection, "_KEEP_ALIVE_SECONDS", 0.01)
    monkeypatch.setattr(projection, "evaluate", lambda episode: heard.wait(20) and evaluate(episode))
    assert [len(found) for found in await play(story, lossy())] == [2]


async def test_a_rule_gives_25_findings_at_most_and_says_what_it_left_out(story):
    s = Scene()
    s.registered("sorter", listens=[f"/queue/nowhere-{number}" for number in range(40)])
    await play(story, s.end())
    descriptions = await story.column("select description from findings")
    assert (len(descriptions), sum("left out: 15." in text for text in descriptions)) == (25, 1)


@pytest.mark.parametrize("seed", first(1, range(2)))
async def test_findings_depend_neither_on_arrival_nor_on_batches(story, new_database, seed):
    rng, s = random.Random(seed), lossy()
    s.record(-5, "agent_started")
    s.record(50, "agent_exited", signal="SIGKILL")
    s.file(20, 35)
    s.execution("completed", read_at=101)
    s.execution("terminated", read_at=102)
    s.task("failed")
    s.job("failed", "bad input", inputs=[s.filename(95)])
    s.job("cancelled")
    (expected,) = await play(story, s)
    assert len(expected) > 5
    async with open_pool(new_database()) as pool:
        shuffled = await Story(pool).begin()
        events = s.events + [watermark(rng.uniform(0, 1000)) for _ in range(6)]
        rng.shuffle(events)
        while events:
            await shuffled.tell(*(events.pop() for _ in range(min(len(events), rng.choice([1, 4])))))
        await shuffled.tell(watermark(10 * 86400))
        before = await snapshot(pool)
        await shuffled.projector.rebuild()
        assert await snapshot(pool) == before
        assert (await snapshot(pool, ["links"]))["findings"] == (await snapshot(story.pool, ["links"]))[
            "findings"
        ]
