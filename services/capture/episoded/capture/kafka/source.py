"""The Kafka source."""

import asyncio
import logging
import time
from contextlib import closing, suppress
from datetime import datetime
from typing import NamedTuple

from aiokafka import errors

from episoded.capture.brokers.batches import Batches
from episoded.capture.brokers.connections import cause_of, one_line
from episoded.capture.brokers.settings import KafkaSettings
from episoded.capture.kafka.cluster import Cluster, Survey
from episoded.capture.kafka.progress import Progress, bookmarks, lag
from episoded.capture.kafka.session import Reader
from episoded.capture.live.intake import STATUS_SECONDS, Intake, State, open_gaps
from episoded.capture.live.tasks import Backoff, at_most, now, race
from episoded.schemas.errors import InputError
from episoded.store.database import Pool

SURVEY_SECONDS = 2
_CATCH_UP_SECONDS = 0.7
_REMEDIES = {
    errors.GroupAuthorizationFailedError: "Kafka refuses the group {0}; grant Read or change kafka.group",
    errors.TopicAuthorizationFailedError: "Kafka refuses the topic {0}; grant Read or leave it out",
    errors.InvalidSessionTimeoutError: "Kafka does not allow this kafka.session_seconds; try 10",
    errors.InconsistentGroupProtocolError: "another program uses this consumer group; change kafka.group",
}


class _Goal(NamedTuple):
    """What the cluster held at an instant."""

    at: datetime
    survey: Survey


class KafkaSource:
    name = "kafka"

    def __init__(self, settings: KafkaSettings, pool: Pool) -> None:
        self._settings = settings
        self._intake = Intake(self.name, pool)
        self._batches = Batches(self._intake)
        self._session: _Session | None = None
        self._has_worked = False

    @property
    def ready(self) -> bool:
        return self._intake.state == State.CONNECTED

    async def run(self, stop: asyncio.Event) -> None:
        # It logs every failed retry, ten a second; an outage is reported here, once.
        logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
        await race(stop.wait(), self._capture(), self._batches.run(), self._intake.keep_status())

    async def caught_up(self) -> datetime | None:
        if self._session and self.ready:
            with suppress(OSError, InputError):
                async with asyncio.timeout(3):
                    return await self._session.caught_up()
        return None

    async def check(self) -> list[tuple[bool, str]]:
        settings = self._settings
        try:
            with closing(Cluster(settings)) as cluster:
                survey, group_error = await cluster.survey(), await cluster.group_error()
        except (InputError, ConnectionError) as error:
            return [(False, str(error))]
        topics = sorted({partition.topic for partition in survey})
        results = [(True, f"connected to Kafka at {', '.join(settings.bootstrap_servers)}")]
        if group_error == errors.GroupAuthorizationFailedError.errno:
            results.append((False, _REMEDIES[errors.GroupAuthorizationFailedError].format(settings.group)))
        if topics:
            results.append((True, f"found the topics {', '.join(topics)}"))
        unseen = [topic for topic in settings.topics if topic not in topics]
        if unseen or not topics:
            wanted = ", ".join(unseen) or f"matching {settings.subscription}"
            results.append((False, f"no topic {wanted} is visible yet; create it, or grant Describe on it"))
        return results

    async def _capture(self) -> None:
        backoff = Backoff()
        with closing(Cluster(self._settings)) as cluster:
            progress = Progress(self._intake, cluster)
            while True:
                try:
                    await cluster.survey()  # the consumer would not say why it cannot connect
                    reader = Reader(self._settings, cluster.client_options, progress, self._batches)
                    self._session = _Session(self._intake, cluster, progress, reader)
                    await race(self._watch(self._session, backoff), reader.run(), progress.keep_saved())
                except (OSError, errors.KafkaError, InputError) as error:
                    self._failed(error)
                finally:
                    self._session = None
                await backoff.pause()

    def _failed(self, error: Exception) -> None:
        if remedy := _REMEDIES.get(type(error)):
            error = InputError(remedy.format(*error.args, ""))
        # Settings that worked once are not at fault, and other sources should carry on.
        if isinstance(error, InputError) and not self._has_worked:
            raise error from None
        self._intake.report(State.DOWN, one_line(cause_of(error), self._settings))

    async def _watch(self, session: "_Session", backoff: Backoff) -> None:
        try:
            while True:
                async with at_most(SURVEY_SECONDS):
                    await session.reader.placed.wait()
                goal = await session.look()
                if not session.reader.placed.is_set():
                    continue
                topics = {partition.topic for partition in goal.survey}
                self._intake.report(State.CONNECTED, f"group {self._settings.group}, topics: {len(topics)}")
                self._has_worked = True
                await asyncio.sleep(0.2 if session.has_gaps else SURVEY_SECONDS)
                backoff.reset()
                if session.has_gaps:
                    await session.caught_up()
        except ConnectionError as error:
            self._failed(error)  # now, because leaving the group takes a while
            raise


class _Session:
    """Compares what the cluster holds with what the whole group has recorded."""

    def __init__(self, intake: Intake, cluster: Cluster, progress: Progress, reader: Reader) -> None:
        self._intake, self._cluster, self._progress, self.reader = intake, cluster, progress, reader
        self.has_gaps = False
        self._unmet: _Goal | None = None
        self._saved_at = time.monotonic()
        self._turn = asyncio.Lock()

    async def look(self) -> _Goal:
        memory = await self._intake.recall()
        goal = _Goal(now(), await self._cluster.survey())
        marks = bookmarks(memory)
        self.has_gaps = bool(open_gaps(memory))
        self._intake.lag = lag(marks, goal.survey)
        self._progress.confirm(goal.survey, goal.at)
        if self.reader.placed.is_set():
            self.reader.review(goal.survey, bool(self._progress.deleted(marks, goal.survey)))
        if time.monotonic() - self._saved_at > STATUS_SECONDS:
            self._saved_at = time.monotonic()
            await self._progress.save()
        return goal

    async def caught_up(self) -> datetime | None:
        async with self._turn:
            goal = await self.look()
            give_up = time.monotonic() + _CATCH_UP_SECONDS
            while not (met := await self._has_met(goal)) and time.monotonic() < give_up:
                await asyncio.sleep(0.05)
            if met:
                self._unmet = None
                return goal.at
            # A group that stays seconds behind still reaches what the cluster held a while ago.
            earlier, self._unmet = self._unmet, goal
            if earlier and await self._has_met(earlier):
                return earlier.at
            if earlier and _same_partitions(earlier.survey, goal.survey):
                self._unmet = earlier
            return None

    async def _has_met(self, goal: _Goal) -> bool:
        memory = await self._intake.recall()
        marks = bookmarks(memory)
        if lag(marks, goal.survey) != 0 or self._progress.deleted(marks, goal.survey):
            return False
        self._progress.confirm(goal.survey, goal.at)
        await self._progress.save()
        # Only now: a message whose receipt was lost may itself have been waiting in any partition.
        for gap in open_gaps(memory):
            if gap.noticed_at <= goal.at:
                await self._intake.close_gap(gap, now())
        return True


def _same_partitions(earlier: Survey, later: Survey) -> bool:
    """Whether the earlier survey can still be met."""
    return earlier.keys() == later.keys() and all(
        extent.end is not None and extent.topic_id == later[each].topic_id for each, extent in earlier.items()
    )
