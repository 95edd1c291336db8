"""The log's guarantees: positions commit in order, nothing changes, and no writer can hold up the rest."""

import asyncio
from datetime import UTC, datetime

import asyncpg
import pytest

from episoded.store import log
from episoded.store.database import UNAVAILABLE
from episoded.store.events import Event, Kind, delivery_key
from tests.support.waiting import until

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def events(*bodies):
    return [Event("http", Kind.MESSAGE, delivery_key(body=body), NOW, body) for body in bodies]


class Reader:
    """Follows the log as the projector does: it never looks behind its position."""

    def __init__(self, pool):
        self.pool, self.position, self.bodies = pool, 0, []

    async def catch_up(self):
        while page := await log.read(self.pool, self.position, await log.head(self.pool)):
            self.bodies += [event.body for event in page]
            self.position = page[-1].position
        return self.bodies


async def a_writer_waits(pool):
    return await pool.fetchval(
        "select exists (select from pg_stat_activity "
        "where datname = current_database() and wait_event = 'advisory')"
    )


async def test_an_append_that_is_held_open_is_not_overtaken(pool):
    reader = Reader(pool)
    async with pool.acquire() as slow, slow.transaction():
        await log.append(slow, events(b"a"))
        quick = asyncio.create_task(log.append(pool, events(b"b")))
        await until(lambda: quick.done() or a_writer_waits(pool))
        assert await reader.catch_up() == []
    assert await quick == 1
    assert await reader.catch_up() == [b"a", b"b"]


async def test_a_reader_beside_racing_writers_sees_each_event_once_and_in_order(pool):
    async def write(writer):
        for number in range(40):
            async with pool.acquire() as connection, connection.transaction():
                await log.append(connection, events(b"%d %02d" % (writer, number)))

    reader = Reader(pool)
    writers = asyncio.gather(*map(write, range(4)))
    while not writers.done():
        await reader.catch_up()
    await writers
    seen = await reader.catch_up()
    by_writer = sorted(seen, key=lambda body: body[:1])
    assert by_writer == [b"%d %02d" % (writer, number) for writer in range(4) for number in range(40)]


async def test_neither_a_rolled_back_append_nor_an_idle_transaction_holds_up_readers(pool):
    reader = Reader(pool)
    await log.append(pool, events(b"before"))
    async with pool.acquire() as idle, idle.transaction():
        await idle.execute("select pg_current_xact_id(), count(*) from episoded_log.events")
        async with pool.acquire() as regretful:
            await regretful.execute("begin")
            await log.append(regretful, events(b"undone"))
            await regretful.execute("rollback")
        await log.append(pool, events(b"after"))
        assert await reader.catch_up() == [b"before", b"after"]
        assert reader.position == 3  # past the hole
        assert await idle.fetchval("select true"), "the idle transaction must have lasted throughout"


async def test_a_frozen_writer_loses_the_lock_and_can_send_again(pool):
    frozen = await pool.acquire()
    await frozen.execute("begin")
    await log.append(frozen, events(b"frozen"))
    assert await asyncio.wait_for(log.append(pool, events(b"next")), 60) == 1
    with pytest.raises(UNAVAILABLE):
        await frozen.execute("commit")
    assert await log.append(pool, events(b"frozen")) == 1
    assert await Reader(pool).catch_up() == [b"next", b"frozen"]


async def test_a_repeated_delivery_adds_nothing(pool):
    assert await log.append(pool, events(b"a", b"b", b"a")) == 2
    assert await log.append(pool, events(b"b", b"c")) == 1
    assert await Reader(pool).catch_up() == [b"a", b"b", b"c"]


async def test_bodies_come_back_as_they_were_sent(pool):
    bodies = [b"", None, bytes(range(256)), b'{"a": "\\u0000"}']
    await log.append(pool, events(*bodies))
    assert await Reader(pool).catch_up() == bodies


async def test_a_page_ends_at_its_byte_limit_but_is_never_empty(pool, monkeypatch):
    monkeypatch.setattr(log, "BATCH_BYTES", 10)
    bodies = [b"x" * 50, b"a" * 6, b"b" * 6, b"c"]
    await log.append(pool, events(*bodies))
    assert [event.body for event in await log.read(pool, 0, 4)] == bodies[:1]
    assert [event.body for event in await log.read(pool, 1, 4)] == bodies[1:3]


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE episoded_log.events set body = null",
        "DELETE from episoded_log.events",
        "TRUNCATE episoded_log.events",
    ],
)
async def test_the_log_refuses_change_even_from_its_owner(pool, statement):
    await log.append(pool, events(b"kept"))
    with pytest.raises(asyncpg.RaiseError, match=f"append-only: {statement.split()[0]} is refused"):
        await pool.execute(statement)
    with pytest.raises(asyncpg.PostgresError, match="cannot delete"):
        await pool.execute("delete from episoded.events")
    assert await Reader(pool).catch_up() == [b"kept"]
