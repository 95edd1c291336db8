"""Other clients of the database, beside a running daemon."""

from episoded.store import log
from tests.faults.site import as_events, held_up_by
from tests.support.workload import job


async def test_an_append_held_open_and_one_behind_it_are_projected_once_and_in_order(site):
    await site.serve()
    async with site.holding("select") as slow:
        await log.append(slow, as_events([job(0)]))
        await site.send_jobs([1])
        await held_up_by(slow)
        assert await site.rows("select from events where kind = 'message'") == []
        await slow.execute("commit")
    assert await site.shows_jobs(2) == [0, 1]
    assert await site.rows("select message_count from episodes") == [(2,)]


async def test_a_rolled_back_append_and_an_idle_transaction_do_not_hold_up_projection(site):
    await site.serve()
    async with site.holding("select pg_current_xact_id(), count(*) from episoded.messages"):
        async with site.holding("select") as undone:
            await log.append(undone, as_events([job(99)]))
            await site.send_jobs([0])
            await held_up_by(undone)
        await site.shows_jobs(1)
        await site.send_jobs([1])
        assert await site.shows_jobs(2) == [0, 1]
