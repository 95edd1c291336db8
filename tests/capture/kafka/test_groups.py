"""Consumer groups as a witness, on a real broker."""

import asyncio
import json
from contextlib import AsyncExitStack

import confluent_kafka.admin
from aiokafka import AIOKafkaConsumer, TopicPartition

from episoded.capture.kafka.groups.checks import check_groups
from episoded.capture.kafka.source import KafkaSource
from tests.support.brokers import unique
from tests.support.sources import kafka_settings, numbered, running, settled
from tests.support.waiting import until


def consumer(kafka, group, *topics, **options):
    timing = {"heartbeat_interval_ms": 100, "fetch_max_wait_ms": 100}
    return AIOKafkaConsumer(
        *topics,
        bootstrap_servers=kafka.bootstrap,
        group_id=group,
        enable_auto_commit=False,
        **timing | options,
    )


async def changes(pool, group=None):
    rows = await pool.fetch("select body from episoded_log.events where kind = 'group' order by position")
    found = [json.loads(row["body"]) for row in rows]
    return [each for each in found if group in (None, each["group"])]


async def moves(pool, group):
    return [
        (move.get("previous"), move.get("committed"), change.get("attended", True))
        for change in await changes(pool, group)
        for move in change.get("offsets", ())
    ]


async def test_offsets_and_members_are_logged_before_a_watermark_and_only_when_they_change(
    kafka, story, pool
):
    topic, other, group, unrelated = map(unique, ("topic", "other", "billing", "unrelated"))
    await kafka.publish(topic, numbered(9))
    await kafka.publish(other, numbered(1))
    settings, partition = kafka_settings(kafka, topic), TopicPartition(topic, 0)
    async with AsyncExitStack() as stack:
        # Two processes of one installation, and an installation with a group of its own.
        sources = [await stack.enter_async_context(running(KafkaSource(settings, pool))) for _ in range(2)]
        await stack.enter_async_context(running(KafkaSource(kafka_settings(kafka, topic), pool)))
        await stack.enter_async_context(consumer(kafka, unrelated, other))

        async def current():
            await asyncio.gather(*map(settled, sources))

        async with consumer(kafka, group, topic, client_id="billing-1") as first:
            await first.commit({partition: 2})
            await current()
            assert await moves(pool, group) == [(None, 2, True)]
            async with consumer(kafka, group, topic):
                await current()
            await until(first.assignment)
            await current()
            assert (await check_groups(settings)) == (True, f"the topics are read by {group}")
        await current()
        async with consumer(kafka, group) as operator:
            operator.assign([partition])
            await operator.commit({partition: 1})
        await current()
        assert (await moves(pool, group))[1:] == [(2, 1, False)]
        logged = await changes(pool)
        await current()
    async with running(KafkaSource(settings, pool)) as source:
        await settled(source)
    assert await changes(pool) == logged
    assert {each["group"] for each in logged} == {"", group}
    assert logged[0] == {"group": "", "readable": True}

    await story.projector.catch_up()
    assert await story.rows("select agent, kind, state, evidence from agents order by since") == [
        (f"{group}@127.0.0.1", group, "gone", "broker"),
        ("billing-1", group, "gone", "broker"),
    ]
    assert await story.column("select subscriptions from agents where agent = 'billing-1'") == [[topic]]
    assert await story.column("select partition_offset from episoded_state.messages order by 1") == [
        *range(9)
    ]


async def test_a_group_of_the_new_protocol_is_read_until_it_is_deleted_or_watching_is_off(kafka, pool):
    topic, group = unique("topic"), unique("billing")
    await kafka.publish(topic, numbered(3))
    options = {"bootstrap.servers": kafka.bootstrap, "group.id": group, "client.id": "billing-1"}
    options |= {"group.protocol": "consumer", "auto.offset.reset": "earliest", "enable.auto.commit": False}
    async with running(KafkaSource(kafka_settings(kafka, topic), pool)) as source:
        with confluent_kafka.Consumer(options) as modern:
            modern.subscribe([topic])
            modern.commit(await asyncio.to_thread(modern.poll, 60), asynchronous=False)
            await settled(source)
        members = [each for change in await changes(pool, group) for each in change.get("members", ())]
        assert (members[0]["client_id"], members[0]["topics"]) == ("billing-1", [topic])
    async with running(KafkaSource(kafka_settings(kafka, topic, watch_groups=False), pool)) as source:
        await settled(source)
    assert {each["problem"] for each in (await changes(pool))[-2:]} == {"kafka.watch_groups is off"}
    admin = confluent_kafka.admin.AdminClient({"bootstrap.servers": kafka.bootstrap})
    await asyncio.wrap_future(admin.delete_consumer_groups([group])[group])
    async with running(KafkaSource(kafka_settings(kafka, topic), pool)) as source:
        await settled(source)
    assert [move[:2] for move in await moves(pool, group)] == [(None, 1), (1, None)]
    assert (await changes(pool, group))[-1]["readable"]
