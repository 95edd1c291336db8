"""Offsets alone give verdicts, for ordinary consumers on real Kafka that record nothing."""

import asyncio
import json
import sys
from contextlib import AsyncExitStack
from subprocess import PIPE

from aiokafka import AIOKafkaConsumer, TopicPartition

from tests.support.brokers import unique
from tests.support.story import snapshot
from tests.support.waiting import until

PROFILE = """
[fields]
msg_type = "type"
execution_id = "order"
"""
EXPECT = """
[[expect]]
message = "{name}"
consumer = "{name}"
group = "{prefix}.{name}"
within = "3s"
commit_interval = "1s"
"""
FOLLOWED = 'followed_by = { message = "billed", match = { order = "order" } }\n'
COMMITS_THEN_CRASHES = """
import os, signal, sys, confluent_kafka
servers, topic = sys.argv[1:]
consumer = confluent_kafka.Consumer({"bootstrap.servers": servers, "group.id": topic, "auto.offset.reset": "earliest"})
consumer.subscribe([topic], on_assign=lambda *_: print("ready", flush=True))
consumer.commit(consumer.poll(90), asynchronous=False)
os.kill(os.getpid(), signal.SIGKILL)
"""
BACKLOG = 40


async def test_a_consumer_that_is_stopped_one_that_is_behind_and_one_that_commits_and_crashes(
    kafka, serve, story, database_url, tmp_path
):
    prefix = unique("shop")
    topics = {name: f"{prefix}.{name}" for name in ("stopped", "behind", "crashes")}
    for topic in topics.values():
        await kafka.create_topic(topic)
    profile = tmp_path / "shop.toml"
    profile.write_text(
        PROFILE + "".join(EXPECT.format(name=name, prefix=prefix) for name in topics) + FOLLOWED
    )
    settings = {"BOOTSTRAP_SERVERS": kafka.bootstrap, "PATTERN": rf"{prefix}\..*", "GROUP": prefix}
    variables = {f"EPISODED_KAFKA__{key}": value for key, value in settings.items()}
    daemon = serve(database_url, env=variables | {"EPISODED_PROFILE": str(profile)})

    def consumer(name):
        options = {"group_id": topics[name], "client_id": f"{name}-1", "enable_auto_commit": False}
        return AIOKafkaConsumer(topics[name], bootstrap_servers=kafka.bootstrap, **options)

    async def publish(name, count):
        await kafka.publish(
            topics[name], [json.dumps({"type": name, "order": f"{name}-{n}"}) for n in range(count)]
        )

    def agent(name, state):
        return story.rows("select backlog from agents where agent = $1 and state = $2", f"{name}-1", state)

    async def verdicts(name):
        return await story.rows("select verdict, reason from verdicts where consumer = $1", name)

    async with AsyncExitStack() as stack:
        crashing = await asyncio.create_subprocess_exec(
            sys.executable, "-c", COMMITS_THEN_CRASHES, kafka.bootstrap, topics["crashes"], stdout=PIPE
        )
        stack.callback(lambda: crashing.returncode is None and crashing.kill())
        behind = await stack.enter_async_context(consumer("behind"))
        async with consumer("stopped") as stopped:
            for name, each in (("stopped", stopped), ("behind", behind)):
                await each.seek_to_beginning()
                await each.commit({TopicPartition(topics[name], 0): 0})
            await until(lambda: agent("stopped", "up"))
        await until(lambda: agent("stopped", "gone"))
        assert await crashing.stdout.readline() == b"ready\n"

        # The backlog is the oldest, so its first deadline has passed by the time that the others have alerts.
        for name, count in (("behind", BACKLOG), ("stopped", 1), ("crashes", 1)):
            await publish(name, count)
        while len(await story.open_alerts()) < 2:
            taken = await behind.getone()
            assert taken.offset < BACKLOG - 1
            await behind.commit()
            await until(lambda taken=taken: _has_backlog(agent("behind", "up"), BACKLOG - taken.offset - 1))
        assert {verdict for verdict, _ in await verdicts("behind")} == {"consumed", "pending"}
        while (await behind.getone()).offset < BACKLOG - 1:
            pass
        await behind.commit()
        await until(lambda: _has_backlog(agent("behind", "up"), 0))
        await crashing.wait()

    assert [verdict for verdict, _ in await verdicts("behind")] == ["consumed"] * BACKLOG
    [(verdict, reason)] = await verdicts("crashes")
    assert (verdict, reason.partition(":")[0]) == ("unconsumed", "committed but not answered")
    [(verdict, reason)] = await verdicts("stopped")
    assert (verdict, reason.partition(":")[0]) == ("unconsumed", "never fetched")
    assert "has had no member since" in reason
    assert await agent("stopped", "gone") == [(1,)]
    assert await story.column("select consumer from alerts order by 1") == ["crashes", "stopped"]

    assert daemon.stop() == 0
    await story.projector.catch_up()
    live = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == live


async def _has_backlog(rows, count):
    return await rows == [(count,)]
