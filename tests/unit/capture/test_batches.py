"""Events are cut into batches by number and by size, and an import reads one batch ahead."""

import asyncio
from datetime import UTC, datetime

import pytest

from episoded.capture.files.batches import in_batches, reading_ahead
from episoded.schemas.errors import InputError
from episoded.store.events import Event, Kind
from episoded.store.log import BATCH_BYTES, BATCH_EVENTS

NOW = datetime(2026, 1, 1, tzinfo=UTC)


def events(count, body=b"{}"):
    return [Event("import", Kind.MESSAGE, b"%d" % number, NOW, body) for number in range(count)]


async def give_way():
    """Until every other task has ended."""
    await asyncio.wait(asyncio.all_tasks() - {asyncio.current_task()})


@pytest.mark.parametrize(
    ("count", "size", "lengths"),
    [
        (0, 2, []),
        (3, None, [3]),
        (BATCH_EVENTS, 2, [BATCH_EVENTS]),
        (2 * BATCH_EVENTS + 1, 2, [BATCH_EVENTS, BATCH_EVENTS, 1]),
        (20, BATCH_BYTES // 8, [8, 8, 4]),
        (2, BATCH_BYTES + 1, [1, 1]),
    ],
)
async def test_a_batch_ends_at_either_limit(count, size, lengths):
    given = events(count, size and bytes(size))
    batches = list(in_batches(given))
    assert list(map(len, batches)) == lengths
    assert [event for batch in batches for event in batch] == given
    async with reading_ahead(given) as read:
        assert [batch async for batch in read] == batches


async def test_one_batch_and_no_more_is_read_while_the_caller_waits():
    unread = iter(events(3 * BATCH_EVENTS))
    async with reading_ahead(unread) as batches:
        await anext(batches)
        await give_way()
    assert len(list(unread)) == BATCH_EVENTS


async def test_damage_further_on_does_not_disturb_the_batch_in_hand():
    def damaged():
        yield from events(BATCH_EVENTS + 1)
        raise InputError("damaged")

    async with reading_ahead(damaged()) as batches:
        assert len(await anext(batches)) == BATCH_EVENTS
        await give_way()
        with pytest.raises(InputError, match="damaged"):
            await anext(batches)


async def test_reading_stops_when_the_caller_does():
    unread = iter(events(2 * BATCH_EVENTS))
    async with reading_ahead(unread) as batches:
        await anext(batches)
        await asyncio.sleep(0)
    assert asyncio.all_tasks() == {asyncio.current_task()}
    assert 0 < len(list(unread)) < BATCH_EVENTS
