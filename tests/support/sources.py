"""Runs live sources inside a test, and reads back what they logged."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path
from subprocess import PIPE

from episoded.capture.brokers.settings import KafkaSettings, StompSettings
from episoded.capture.faststream.settings import NatsSettings, RabbitMQSettings
from episoded.store.events import Event
from tests.support.brokers import unique
from tests.support.waiting import until


def kafka_settings(kafka, *topics, **settings):
    defaults = {"bootstrap_servers": kafka.bootstrap, "group": unique("group"), "session_seconds": 3}
    return KafkaSettings(topics=list(topics), **defaults | settings)


def stomp_settings(broker, *destinations, **settings):
    defaults = {"host": broker.host, "port": broker.port, "user": broker.user, "password": broker.password}
    return StompSettings(destinations=list(destinations), **defaults | {"client_id": unique("id")} | settings)


def rabbitmq_settings(broker, *exchanges, **settings):
    defaults = {"host": broker.host, "port": broker.port, "user": broker.user, "password": broker.password}
    return RabbitMQSettings(exchanges=list(exchanges), **defaults | {"queue": unique("episoded")} | settings)


def nats_settings(broker, *streams, **settings):
    defaults = {"servers": f"{broker.host}:{broker.port}", "user": broker.user, "password": broker.password}
    return NatsSettings(streams=list(streams), **defaults | settings)


def numbered(count, start=0):
    return [b'{"n": %d}' % number for number in range(start, start + count)]


@asynccontextmanager
async def running(source, ready=True):
    stop = asyncio.Event()
    task = asyncio.create_task(source.run(stop))
    try:
        if ready:
            await until(lambda: source.ready or task.done())
            if task.done():
                task.result()
        yield source
    finally:
        stop.set()
        await asyncio.wait_for(task, 10)


@asynccontextmanager
async def in_a_process(settings, database_url):
    """A source that can be killed or frozen, once it is ready."""
    fields = settings.model_dump(mode="json") | {
        "password": settings.password and settings.password.get_secret_value()
    }
    arguments = ["-m", "tests.support.source_process", json.dumps(fields), database_url]
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, cwd=Path(__file__).parents[2], stdin=PIPE, stdout=PIPE
    )
    try:
        assert await process.stdout.readline() == b"ready\n"
        yield process
    finally:
        if process.returncode is None:
            process.kill()
        await process.communicate()


async def messages(pool):
    return await pool.fetch("select * from episoded.events where kind = 'message' order by position")


async def logged_events(pool):
    """The messages, as the log keeps them."""
    rows = await pool.fetch("select * from episoded_log.events where kind = 'message' order by position")
    return [Event(**row) for row in rows]


async def bodies(pool):
    return [row["body"] for row in await messages(pool)]


async def logged(pool, count):
    """Waits for at least that many messages."""

    async def enough():
        return await pool.fetchval("select count(*) from episoded_log.events where kind = 'message'") >= count

    await until(enough)
    return await messages(pool)


async def settled(source):
    """Waits until the source vouches for all that was sent before this call."""
    asked_at = datetime.now(UTC)

    async def passed():
        instant = await source.caught_up()
        return instant and instant >= asked_at

    await until(passed)


async def gaps(pool):
    """The last word on each gap, oldest first."""
    latest = {}
    for row in await pool.fetch("select body from episoded_log.events where kind = 'gap' order by position"):
        gap = json.loads(row["body"])
        for name in ("started_at", "ended_at"):
            gap[name] = gap[name] and datetime.fromisoformat(gap[name])
        latest[gap["started_at"]] = gap
    return [latest[started_at] for started_at in sorted(latest)]


async def status(pool):
    return await pool.fetchrow("select * from episoded_log.source_status")


async def why_down(pool):
    """Waits until the source reports an outage."""
    query = "select detail from episoded_log.source_status where state = 'down'"
    return await until(lambda: pool.fetchval(query))


@asynccontextmanager
async def appends_blocked(pool):
    async with pool.acquire() as connection:
        await connection.execute("select pg_advisory_lock(hashtext('episoded'), 1)")
        try:
            yield
        finally:
            await connection.execute("select pg_advisory_unlock(hashtext('episoded'), 1)")


async def an_append_is_waiting(pool):
    return await pool.fetchval(
        "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'advisory'"
    )
