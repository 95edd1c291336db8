"""One installation: a database, two topics of three partitions, and its daemons."""

import asyncio
import signal
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

import asyncpg

from episoded.store.database import UNAVAILABLE
from episoded.store.events import Event, Kind, delivery_key
from tests.support import workload
from tests.support.brokers import unique
from tests.support.daemon import Daemon
from tests.support.story import rows
from tests.support.waiting import until

HOLD_APPENDS = "select pg_advisory_xact_lock(hashtext('episoded'), 1)"
# It lets a batch lock the checkpoint and do all its work, but not record that it has.
HOLD_COMMITS = "lock episoded_state.checkpoints in share mode"
_NUMBERS = "select (payload ->> 'number')::int from messages where msg_type = 'job' order by position"
_HELD_UP = "select pid from pg_locks where not granted and pg_backend_pid() = any(pg_blocking_pids(pid))"


def as_events(bodies):
    """For a writer other than the daemon."""
    return [Event("kafka", Kind.MESSAGE, delivery_key(body=body), datetime.now(UTC), body) for body in bodies]


async def held_up_by(connection):
    """Waits for some backend to queue behind this one's locks, and gives its process id."""
    return await until(lambda: connection.fetchval(_HELD_UP))


class Site:
    def __init__(self, url, pool, kafka, folder):
        self.url, self.pool, self._kafka, self._folder = url, pool, kafka, folder
        self.group = unique("group")
        self._daemons = []

    async def use_topics(self, topics):
        self.jobs, self.records = self.topics = topics or (unique("jobs"), unique("records"))
        for topic in () if topics else self.topics:
            await self._kafka.create_topic(topic, partitions=3)

    def variables(self, within=3600, session_seconds=None):
        profile = {"EPISODED_PROFILE": str(workload.profile_file(self._folder, within))}
        return profile | workload.kafka_variables(self._kafka, self.topics, self.group, session_seconds)

    async def serve(self, count=1, url=None, **settings):
        variables = self.variables(**settings)
        started = [Daemon(url or self.url, env=variables) for _ in range(count)]
        self._daemons += started
        await asyncio.gather(*(asyncio.to_thread(daemon.start) for daemon in started))
        return started if count > 1 else started[0]

    def close(self):
        for daemon in self._daemons:
            daemon.stop(signal.SIGKILL)
            print(daemon.output())

    async def publish(self, topic, bodies):
        """Over all three partitions."""
        async with self._kafka.producer() as producer:
            sent = [await producer.send(topic, body, partition=n % 3) for n, body in enumerate(bodies)]
            await asyncio.gather(*sent)

    async def send_jobs(self, numbers, receipts=False):
        await self.publish(self.jobs, jobs := [workload.job(number) for number in numbers])
        if receipts:
            await self.publish(self.records, map(workload.receipt, jobs))
        return jobs

    async def rows(self, query):
        return await rows(self.pool, query)

    async def shows(self, query, expected, timeout=60):
        found = None

        async def agrees():
            nonlocal found
            with suppress(*UNAVAILABLE):
                found = await self.rows(query)
            return found == expected

        with suppress(AssertionError):
            await until(agrees, timeout)
        assert found == expected, f"{query} gives {found}"

    async def shows_jobs(self, count, timeout=60):
        """Waits for jobs 0 to `count` - 1, each once, and gives their numbers in the order of the log."""
        await self.shows(
            f"select count(*) >= {count} from messages where msg_type = 'job'", [(True,)], timeout
        )
        numbers = [number for (number,) in await self.rows(_NUMBERS)]
        assert sorted(numbers) == list(range(count))
        return numbers

    @asynccontextmanager
    async def holding(self, statement, url=None):
        """Another client's open transaction. It is rolled back unless the test commits it."""
        connection = await asyncpg.connect(url or self.url)
        try:
            await connection.execute(f"begin; {statement}")
            yield connection
        finally:
            connection.terminate()
