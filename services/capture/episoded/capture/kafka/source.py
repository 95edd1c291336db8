"""The Kafka source."""

import asyncio
import logging
from contextlib import closing, suppress
from datetime import datetime
from functools import partial

from aiokafka import errors

from episoded.capture.brokers.batches import Batches
from episoded.capture.brokers.connections import cause_of, one_line
from episoded.capture.brokers.settings import KafkaSettings
from episoded.capture.kafka.catch_up import CatchUpCheck
from episoded.capture.kafka.cluster import Cluster
from episoded.capture.kafka.groups.watch import GroupWatch
from episoded.capture.kafka.progress import Progress
from episoded.capture.kafka.session import PartitionReader
from episoded.capture.live.intake import Intake, State
from episoded.capture.live.reconnecting import Reconnector
from episoded.capture.live.tasks import at_most, race
from episoded.capture.registry.supply import SchemaSupply
from episoded.schemas.errors import InputError
from episoded.store.database import Pool

SNAPSHOT_SECONDS = 2
_ADVICE = {
    errors.GroupAuthorizationFailedError: "Kafka refuses the group {0}; grant Read or change kafka.group",
    errors.TopicAuthorizationFailedError: "Kafka refuses the topic {0}; grant Read or leave it out",
    errors.InvalidSessionTimeoutError: "Kafka does not allow this kafka.session_seconds; try 10",
    errors.InconsistentGroupProtocolError: "another program uses this consumer group; change kafka.group",
}


class KafkaSource:
    name = "kafka"

    def __init__(self, settings: KafkaSettings, pool: Pool, schemas: SchemaSupply | None = None) -> None:
        self._settings = settings
        self._intake = Intake(self.name, pool, rereads=True, schemas=schemas)
        self._batches = Batches(self._intake)
        self._groups = GroupWatch(settings, self._intake)
        self._catch_up: CatchUpCheck | None = None
        self._reconnector = Reconnector(self._intake)

    @property
    def ready(self) -> bool:
        return self._intake.state == State.CONNECTED

    async def run(self, stop: asyncio.Event) -> None:
        # aiokafka logs every failed retry, ten a second. This source reports an outage once instead.
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
        await race(
            stop.wait(), self._groups.run(), self._capture(), self._batches.run(), self._intake.keep_status()
        )

    async def caught_up(self) -> datetime | None:
        if self._catch_up and self.ready:
            with suppress(OSError, InputError):
                async with asyncio.timeout(3):
                    recorded = await self._catch_up.caught_up()
                    return recorded and await self._groups.caught_up(recorded)
        return None

    async def check(self) -> list[tuple[bool, str]]:
        settings = self._settings
        try:
            with closing(Cluster(settings)) as cluster:
                snapshot = await cluster.snapshot()
                group_error, _ = await cluster.coordinator(settings.group)
        except (InputError, ConnectionError) as error:
            return [(False, str(error))]
        topics = sorted({partition.topic for partition in snapshot})
        results = [(True, f"connected to Kafka at {', '.join(settings.bootstrap_servers)}")]
        if group_error == errors.GroupAuthorizationFailedError.errno:
            results.append((False, _ADVICE[errors.GroupAuthorizationFailedError].format(settings.group)))
        if topics:
            results.append((True, f"found the topics {', '.join(topics)}"))
        unseen = [topic for topic in settings.topics if topic not in topics]
        if unseen or not topics:
            wanted = ", ".join(unseen) or f"matching {settings.subscription}"
            results.append((False, f"no topic {wanted} is visible yet; create it, or grant Describe on it"))
        return results

    async def _capture(self) -> None:
        with closing(Cluster(self._settings)) as cluster:
            await self._reconnector.run([partial(self._connect, cluster, Progress(self._intake, cluster))])

    async def _connect(self, cluster: Cluster, progress: Progress) -> None:
        try:
            await cluster.snapshot()  # the consumer would not say why it cannot connect
            if self._settings.start_from == "now":
                await progress.pass_over_history(self._settings.subscription)
            reader = PartitionReader(self._settings, cluster.client_options, progress, self._batches)
            self._catch_up = CatchUpCheck(self._intake, cluster, progress, reader)
            await race(self._watch(self._catch_up), reader.run(), progress.keep_saved())
        except (OSError, errors.KafkaError) as error:
            if advice := _ADVICE.get(type(error)):
                raise InputError(advice.format(*error.args, "")) from None
            raise ConnectionError(one_line(cause_of(error), self._settings)) from None
        finally:
            self._catch_up = None

    async def _watch(self, catch_up: CatchUpCheck) -> None:
        try:
            while True:
                async with at_most(SNAPSHOT_SECONDS):
                    await catch_up.reader.positioned.wait()
                goal = await catch_up.refresh()
                if not catch_up.reader.positioned.is_set():
                    continue
                topics = {partition.topic for partition in goal.snapshot}
                self._reconnector.connected(f"group {self._settings.group}, topics: {len(topics)}")
                await asyncio.sleep(0.2 if catch_up.has_gaps else SNAPSHOT_SECONDS)
                self._reconnector.is_stable()
                if catch_up.has_gaps:
                    await catch_up.caught_up()
        except ConnectionError as error:
            # Reported at once, because leaving the group takes a while.
            self._intake.report(State.DOWN, one_line(cause_of(error), self._settings))
            raise
