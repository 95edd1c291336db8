"""An import gives its events to the projector, which must come out as if it had read them from the log."""

import asyncio
from datetime import UTC, datetime, timedelta, timezone

import asyncpg
import pytest

from episoded.daemon.operations.importing import importing
from episoded.daemon.wiring import projections
from episoded.schemas.profile import load_profile
from episoded.store import log
from episoded.store.events import Event, Kind, delivery_key
from episoded.store.projector.pages import Pages
from episoded.store.projector.projector import Projector

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def events(first, count):
    bodies = (b'{"msg_type": "note", "execution_id": "e", "n": %d}' % n for n in range(first, first + count))
    return [
        Event("import", Kind.MESSAGE, delivery_key(body=body), NOW, body, "t", "{}", NOW) for body in bodies
    ]


async def test_events_are_numbered_as_the_log_has_them_unless_some_were_known(pool):
    await log.append(pool, events(0, 2))
    assert await log.append_and_number(pool, events(2, 3)) == (3, await log.read(pool, 2, 100))
    assert await log.append_and_number(pool, events(4, 3)) == (2, [])
    assert await log.append_and_number(pool, events(0, 3)) == (0, [])


async def test_an_offered_page_comes_after_what_others_appended_before_it(pool):
    pages = Pages(pool, [], 100)
    await log.append(pool, events(0, 2))
    await log.append(pool, events(0, 2))  # which uses up two positions
    _, own = await log.append_and_number(pool, events(2, 3))
    await log.append(pool, events(5, 1))
    taken, head = asyncio.Event(), await log.head(pool)
    pages.offer(own, taken.set)
    first = await pages.read(0, head)
    second = await pages.read(first[-1].position, head)
    third = await pages.read(second[-1].position, head)
    assert second is own
    assert taken.is_set()
    assert first + second + third == await log.read(pool, 0, head)


async def test_an_import_goes_on_while_another_process_projects_its_events(story):
    async def other_process():
        other = Projector(story.pool, projections, page_size=700)
        while True:
            await other.step()

    await story.projector.open()
    racing = asyncio.create_task(other_process())
    async with importing(story.pool, story.projector, load_profile("swf")) as importer:
        for first in (0, 1_000, 1_500, 2_500):
            await importer.append(events(first, 1_000))
    racing.cancel()
    assert await story.rows("select episode_id, message_count from episodes") == [("e", 3_500)]


async def test_an_import_goes_on_when_another_process_overtakes_it_in_the_middle_of_a_step(
    story, monkeypatch
):
    own, other = Projector(story.pool, projections, page_size=10), Projector(story.pool, projections)
    read = own._pages.read

    async def read_and_be_overtaken(after, through):
        page = await read(after, after + 10)
        await other.catch_up_with_log()
        return page

    await own.open()
    monkeypatch.setattr(own._pages, "read", read_and_be_overtaken)
    async with asyncio.timeout(60), importing(story.pool, own, load_profile("swf")) as importer:
        await log.append(story.pool, events(0, 20))
        await importer.append(events(20, 1_000))
    assert await story.rows("select episode_id, message_count from episodes") == [("e", 1_020)]


async def test_an_import_does_not_wait_for_a_projector_that_has_failed(story, monkeypatch):
    async def fail():
        raise RuntimeError("broken")

    async def import_two_batches():
        async with importing(story.pool, story.projector, load_profile("swf")) as importer:
            await importer.append(events(0, 1_000))
            await importer.append(events(1_000, 1_000))

    await story.projector.open()
    monkeypatch.setattr(story.projector, "step", fail)
    with pytest.raises(RuntimeError, match="broken"):
        await import_two_batches()
    assert await story.column("select count(*) from events where kind = 'message'") == [2_000]


async def test_times_come_and_go_as_with_the_drivers_own_codec(pool, database_url):
    times = [
        datetime(1970, 1, 1, tzinfo=UTC),
        datetime(1999, 12, 31, 23, 59, 59, 999_999, tzinfo=UTC),
        datetime(2026, 3, 2, 9, 0, 0, 1, tzinfo=timezone(timedelta(hours=-5))),
        datetime(9000, 1, 1, tzinfo=UTC),
        datetime.max,  # noqa: DTZ901
        datetime.min,  # noqa: DTZ901
    ]
    query = "select t, extract(epoch from t) from unnest($1::timestamptz[]) t"
    plain = await asyncpg.connect(database_url)
    assert await pool.fetch(query, times) == await plain.fetch(query, times)
    await plain.close()
