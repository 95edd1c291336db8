import asyncio
import signal
from datetime import UTC, datetime

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from episoded.capture.kafka import session as kafka_reader
from episoded.capture.kafka.source import KafkaSource
from episoded.store.database import open_pool
from episoded.store.embedded.launcher import embedded_postgres, ensure_running
from episoded.store.embedded.server import Server
from episoded.store.log import BATCH_EVENTS
from episoded.store.migration import migrate
from tests.support.brokers import unique
from tests.support.marks import first
from tests.support.sources import (
    an_append_is_waiting,
    appends_blocked,
    bodies,
    gaps,
    in_a_process,
    kafka_settings,
    logged,
    messages,
    numbered,
    running,
    settled,
    status,
)
from tests.support.waiting import until


@pytest.fixture
async def topic(kafka):
    name = unique("topic")
    await kafka.create_topic(name, partitions=3)
    return name


@pytest.fixture
def settings(kafka, topic):
    return kafka_settings(kafka, topic)


async def spread(kafka, topic, sent):
    for partition in range(3):
        await kafka.publish(topic, sent[partition::3], partition=partition)


@pytest.mark.parametrize("batch_events", first(1, [200, BATCH_EVENTS]), indirect=True)
@pytest.mark.slow
async def test_postgres_stopping_in_a_batch_over_three_partitions_loses_nothing(
    kafka, topic, settings, tmp_path, monkeypatch, batch_events
):
    taken = []
    as_events = kafka_reader.as_events
    monkeypatch.setattr(
        kafka_reader, "as_events", lambda got, at: taken.append(len(got)) or as_events(got, at)
    )
    sent = numbered(4 * batch_events)
    with embedded_postgres(tmp_path) as url:
        async with open_pool(url) as pool, open_pool(url) as other:
            await migrate(pool, url)
            async with running(KafkaSource(settings, pool)) as source:
                await other.execute("select pg_advisory_lock(hashtext('episoded'), 1)")
                await spread(kafka, topic, sent[:60])
                await until(lambda: an_append_is_waiting(pool))
                await asyncio.to_thread(Server(tmp_path).stop)
                await spread(kafka, topic, sent[60:])
                assert await source.caught_up() is None
                assert 60 <= sum(taken) <= 3 * batch_events
                await asyncio.to_thread(ensure_running, tmp_path)
                await settled(source)
            assert sorted(await bodies(pool)) == sorted(sent)
            assert await gaps(pool) == []


async def test_a_second_instance_joining_and_leaving_under_load_doubles_nothing_and_keeps_repeats(
    kafka, topic, settings, pool
):
    sent = []

    async def flow(enough):
        async with kafka.producer() as producer:
            while not enough.is_set():
                for partition, body in enumerate([*numbered(1, len(sent)), b"repeat", b"repeat"]):
                    await producer.send_and_wait(topic, body, partition=partition)
                    sent.append(body)

    enough = asyncio.Event()
    async with running(KafkaSource(settings, pool)) as one:
        flowing = asyncio.create_task(flow(enough))
        await logged(pool, 30)
        async with running(KafkaSource(settings, pool)) as other:
            await settled(other)
            await settled(one)
        await logged(pool, len(sent) + 30)
        enough.set()
        await flowing
        await settled(one)
    assert sorted(await bodies(pool)) == sorted(sent)
    assert await gaps(pool) == []


@pytest.mark.parametrize(
    "fate", [signal.SIGSTOP, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)], ids=["frozen", "killed"]
)
async def test_no_process_is_caught_up_until_a_lost_members_partitions_are_read(
    kafka, topic, settings, pool, database_url, fate
):
    async with in_a_process(settings, database_url) as other, running(KafkaSource(settings, pool)) as source:
        await spread(kafka, topic, numbered(30))
        await settled(source)
        other.send_signal(fate)
        await spread(kafka, topic, numbered(30, start=30))
        await settled(source)
        assert sorted(await bodies(pool)) == sorted(numbered(60))
    assert await gaps(pool) == []


@pytest.mark.parametrize("count", [3, 25], ids=["fewer", "more"])
@pytest.mark.parametrize("meanwhile", first(1, ["running", "stopped"]))
async def test_a_recreated_topic_is_read_from_its_start_and_leaves_a_gap(
    kafka, topic, settings, pool, count, meanwhile
):
    async def recreate():
        await kafka.delete_topic(topic)
        await kafka.create_topic(topic)
        # The same bodies at the same offsets are new messages all the same.
        await kafka.publish(topic, numbered(count))

    await kafka.publish(topic, numbered(10), partition=0)
    async with running(KafkaSource(settings, pool)) as source:
        await settled(source)
        deleted_at = datetime.now(UTC)
        if meanwhile == "running":
            await recreate()
            await settled(source)
            await settled(source)  # the first may have asked before the loss was noticed
    if meanwhile == "stopped":
        await recreate()
        async with running(KafkaSource(settings, pool)) as source:
            await settled(source)
    rows = await messages(pool)
    assert sorted(row["body"] for row in rows) == sorted(numbered(10) + numbered(count))
    [gap] = await gaps(pool)
    assert f"{topic}[0] was deleted" in gap["reason"]
    assert rows[0]["broker_at"] <= gap["started_at"] <= datetime.now(UTC)
    assert gap["ended_at"] >= deleted_at


async def test_records_lost_to_retention_are_a_gap_that_lasts_until_the_rest_is_read(
    kafka, topic, settings, pool
):
    async with running(KafkaSource(settings, pool)) as source:
        await kafka.publish(topic, numbered(5), partition=0)
        await settled(source)
    lost_from = datetime.now(UTC)
    await kafka.publish(topic, numbered(15, start=5), partition=0)
    backlog = numbered(BATCH_EVENTS + 1, start=100)
    await kafka.publish(topic, backlog, partition=1)
    async with kafka.admin() as admin:
        await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(12)})
    async with running(KafkaSource(settings, pool)) as source:
        await settled(source)
    rows = await messages(pool)
    assert sorted(row["body"] for row in rows) == sorted(numbered(5) + numbered(8, start=12) + backlog)
    [gap] = await gaps(pool)
    assert gap["reason"] == f"{topic}[0] dropped offsets 5 to 11 before they were read"
    assert rows[4]["broker_at"] <= gap["started_at"] <= lost_from
    assert gap["ended_at"] >= rows[-1]["received_at"]


async def test_retention_of_what_is_already_recorded_is_no_gap(kafka, topic, settings, pool):
    await kafka.publish(topic, numbered(5), partition=0)
    async with running(KafkaSource(settings, pool)) as source:
        await settled(source)
    async with kafka.admin() as admin:
        await admin.delete_records({TopicPartition(topic, 0): RecordsToDelete(5)})
    async with running(KafkaSource(settings, pool)) as source:
        await settled(source)
    assert await gaps(pool) == []


@pytest.mark.parametrize(
    ("outage", "seconds"),
    [
        ("freeze", 0),
        pytest.param("kill", 60, marks=pytest.mark.slow),
        pytest.param("stop", 0, marks=pytest.mark.slow),
        pytest.param("freeze", 60, marks=pytest.mark.slow),
    ],
)
async def test_a_broker_that_is_away_makes_the_source_unready_and_leaves_no_gap(
    kafka, topic, settings, pool, outage, seconds
):
    async with running(KafkaSource(settings, pool)) as source:
        await spread(kafka, topic, numbered(9))
        await settled(source)
        try:
            await asyncio.to_thread(getattr(kafka, outage))
            await until(lambda: not source.ready)
            await asyncio.sleep(seconds)  # the length of the outage
            assert not source.ready
            assert await source.caught_up() is None
        finally:
            await asyncio.to_thread(kafka.thaw if outage == "freeze" else kafka.start)
        await until(lambda: source.ready)
        await spread(kafka, topic, numbered(9, start=9))
        await settled(source)
    assert sorted(await bodies(pool)) == sorted(numbered(18))
    assert await gaps(pool) == []


@pytest.mark.parametrize("seconds", [1, pytest.param(100, marks=pytest.mark.slow)])
async def test_a_quiet_topic_stays_healthy_and_adds_nothing_to_the_log(settings, pool, seconds):
    async with running(KafkaSource(settings, pool)) as source:
        for _ in range(seconds * 10):
            await asyncio.sleep(0.1)
            assert source.ready
        assert await source.caught_up()
    # Once, that the consumer groups can be read.
    assert await pool.fetchval("select array_agg(kind) from episoded_log.events") == ["group"]


async def test_transactions_leave_no_aborted_record_no_gap_and_no_lag(kafka, topic, settings, pool):
    async with (
        running(KafkaSource(settings, pool)) as source,
        kafka.producer(transactional_id=unique("writer")) as producer,
    ):
        async with producer.transaction():
            await producer.send(topic, b"committed", partition=0)
        await producer.begin_transaction()
        await producer.send_and_wait(topic, b"aborted", partition=0)
        await kafka.publish(topic, [b"behind the open one"], partition=0)
        held_at = datetime.now(UTC)
        instant = await source.caught_up()
        assert instant is None or instant < held_at
        await producer.abort_transaction()
        await settled(source)
        await source.caught_up()
    assert await bodies(pool) == [b"committed", b"behind the open one"]
    assert await gaps(pool) == []
    assert (await status(pool))["lag"] == 0


async def test_a_database_restored_from_a_backup_reads_again_what_came_since(
    kafka, topic, settings, new_database
):
    await spread(kafka, topic, numbered(9))
    for _ in range(2):
        async with open_pool(new_database()) as pool, running(KafkaSource(settings, pool)) as source:
            await settled(source)
            assert sorted(await bodies(pool)) == numbered(9)


async def test_stopping_while_appends_are_blocked_loses_nothing(kafka, topic, settings, pool):
    async with appends_blocked(pool), running(KafkaSource(settings, pool)):
        await spread(kafka, topic, numbered(9))
        await until(lambda: an_append_is_waiting(pool))
    async with running(KafkaSource(settings, pool)) as source:
        await settled(source)
    assert sorted(await bodies(pool)) == numbered(9)
