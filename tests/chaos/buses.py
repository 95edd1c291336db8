"""The brokers that a run can use, behind one interface: set up, publish, count what was captured, and strike."""

import asyncio
from contextlib import asynccontextmanager, suppress

from aiokafka.errors import KafkaError

from tests.chaos.strikes import Process
from tests.support import workload
from tests.support.brokers import unique
from tests.support.kafka_broker import Kafka, KafkaCluster
from tests.support.stomp_brokers import Artemis
from tests.support.waiting import until

_BOOKMARKS = """
select coalesce(sum((value ->> 1)::bigint) filter (where (value ->> 1)::bigint > 0), 0)
from episoded_log.source_status, jsonb_each(source_state) where source = 'kafka' and key like 'partition %'
"""


class KafkaBus:
    broker_type = Kafka
    replays = True
    """What was read can be read again, so no strike may leave a gap."""
    broker_targets = ("broker",)

    def __init__(self, broker):
        self._broker, self._group = broker, unique("group")
        self.topics = unique("jobs"), unique("records")

    def variables(self, session_seconds):
        return workload.kafka_variables(self._broker, self.topics, self._group, session_seconds)

    async def prepare(self):
        for topic in self.topics:
            await self._broker.create_topic(topic, partitions=3)

    @asynccontextmanager
    async def publisher(self):
        """Gives a function that returns once the broker has acknowledged all the bodies."""
        # Idempotent, or its own retries would put doubles on the topic; patient, so that it gives nothing up.
        async with self._broker.producer(enable_idempotence=True, request_timeout_ms=600_000) as client:

            async def publish(topic, bodies):
                await asyncio.gather(*[await client.send(topic, body) for body in bodies])

            yield publish

    async def captured(self, pool):
        return await pool.fetchval(_BOOKMARKS)

    def target(self, _name):
        return Process(self._broker)


class ClusterBus(KafkaBus):
    broker_type = KafkaCluster
    broker_targets = ("leader", "coordinator")

    def target(self, name):
        async def find():
            if name == "coordinator":
                return await self._broker.coordinator(self._group)
            return await self._broker.leader(self.topics[1])

        return _Node(self._broker, self.topics, find)


class _Node:
    """Whichever node has a role at the time of the strike."""

    def __init__(self, cluster, topics, find):
        self._cluster, self._topics, self._find = cluster, topics, find

    async def strike(self, strike):
        number = await self._find()
        node = Process(self._cluster.nodes[number])
        await node.strike(strike)
        self._struck = number, node

    async def heal(self, strike):
        number, node = self._struck
        # The node stays away until another has its role. Otherwise this would only be a restart.
        successor = await _until_other(self._find, number)
        await node.heal(strike)
        await self._cluster.until_in_sync(self._topics)
        return f"node {successor} took over from node {number}"


async def _until_other(find, number):
    async def other():
        with suppress(KafkaError, OSError, TimeoutError):
            found = await asyncio.wait_for(find(), 3)
            return found not in (number, -1) and found

    return await until(other, 120)


class ArtemisBus:
    broker_type = Artemis
    replays = False
    broker_targets = ("broker",)

    def __init__(self, broker):
        self._broker, self._client_id = broker, unique("id")
        self.topics = f"/topic/{unique('jobs')}", f"/topic/{unique('records')}"
        self._is_up = asyncio.Lock()

    def variables(self, _session_seconds):
        own = {"DESTINATIONS": ",".join(self.topics), "CLIENT_ID": self._client_id}
        return self._broker.environment | {f"EPISODED_STOMP__{name}": value for name, value in own.items()}

    async def prepare(self):
        """A topic comes into being with its first subscription."""

    @asynccontextmanager
    async def publisher(self):
        async def publish(topic, bodies):
            async with self._is_up:
                await self._broker.publish(topic, bodies, {"persistent": "true"})

        yield publish

    async def captured(self, pool):
        return await pool.fetchval("select count(*) from episoded_log.events where kind = 'message'")

    def target(self, _name):
        return _BetweenSends(self._broker, self._is_up)


class _BetweenSends(Process):
    """A STOMP producer cannot tell what an interrupted send delivered, so its ledger would be in doubt."""

    def __init__(self, broker, is_up):
        super().__init__(broker)
        self._is_up = is_up

    async def strike(self, strike):
        await self._is_up.acquire()
        await super().strike(strike)

    async def heal(self, strike):
        await super().heal(strike)
        self._is_up.release()


BUSES = {"kafka": KafkaBus, "cluster": ClusterBus, "artemis": ArtemisBus}
