"""A second of traffic reads no more rows after a long history than after a short one."""

import asyncpg
import pytest

from episoded.store import log
from episoded.store.database import open_pool
from tests.support import growth
from tests.support.cost import cost_of
from tests.support.marks import first
from tests.support.story import Story, snapshot, watermark


@pytest.mark.parametrize(
    ("history", "then", "tables"),
    [
        (growth.some_lost, growth.joiners, ["obligations"]),
        (growth.lost_messages, growth.lost_messages, ["obligations"]),
        (growth.one_run, growth.one_run, ["episode_ranges"]),
        (growth.equal_bodies, growth.equal_bodies, ["obligations", "receipts"]),
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
async def test_a_batch_does_not_read_the_history_again(pool, history, then, tables):
    steps = 600
    story = await growth.filled(pool, history, steps)
    await pool.execute("vacuum analyze")
    async with cost_of(pool, tables) as cost:
        await story.tell(*next(growth.by_second(then(range(steps, steps + growth.STEPS_IN_A_SECOND)))))
    assert cost.rows < steps * len(tables) / 3


async def test_steps_with_nothing_to_do_send_no_statement(pool, monkeypatch):
    story, sent, fetch = await growth.filled(pool, growth.long_episode, 20), [], asyncpg.Connection.fetch
    await story.tell(watermark(3.5))

    async def noting(db, query, *arguments, **options):
        sent.append(query)
        return await fetch(db, query, *arguments, **options)

    await log.append(pool, [watermark(3.6)])
    monkeypatch.setattr(asyncpg.Connection, "fetch", noting)
    await story.projector.step()
    assert 0 < len(sent) <= 13


@pytest.mark.parametrize("shape", first(1, [growth.some_lost, growth.joiners]))
async def test_batches_add_up_to_what_one_batch_gives(pool, new_database, shape):
    seconds = list(growth.by_second(shape(range(80))))
    story = await Story(pool).begin(growth.PROFILE)
    for second in seconds:
        await story.tell(*second)
    async with open_pool(new_database()) as other:
        whole = await Story(other).begin(growth.PROFILE)
        await whole.tell(*(event for second in seconds for event in second))
        assert await snapshot(pool) == await snapshot(other)
