"""Reads the consumer groups again and again, and appends what has changed."""

import asyncio
import time
from contextlib import closing
from datetime import datetime, timedelta

from pydantic import TypeAdapter

from episoded.capture.brokers.settings import KafkaSettings
from episoded.capture.kafka.cluster import Cluster
from episoded.capture.kafka.groups.changes import EVERY_GROUP, Comparison, GroupState, compare
from episoded.capture.kafka.groups.reader import REFUSED, SOME_HIDDEN, GroupReader
from episoded.capture.live.intake import Intake
from episoded.capture.live.tasks import at_most, now
from episoded.schemas.errors import InputError
from episoded.store import log
from episoded.store.database import Connection
from episoded.store.events import Kind, note

POLL_SECONDS = 1
# A coordinator that moves is away for a moment. Deadlines wait this long for it, and then go on without its groups.
PATIENCE_SECONDS = 10
_READING_SECONDS = 0.7
_TURNED_OFF = "kafka.watch_groups is off"
_LASTING = (REFUSED, SOME_HIDDEN, _TURNED_OFF)
_STATES = TypeAdapter(dict[str, GroupState])

_LOAD = "select read_at, groups from episoded_log.consumer_groups where source = $1"
# Several processes may watch. A reading counts only if no other was saved while it was made, so offsets stay in order.
_SAVE = """
insert into episoded_log.consumer_groups as known (source, read_at, groups) values ($1, $2, $3)
on conflict (source) do update set read_at = $2, groups = $3 where known.read_at = $4 returning true
"""


class GroupWatch:
    def __init__(self, settings: KafkaSettings, intake: Intake) -> None:
        self._settings, self._intake = settings, intake
        self._through: datetime | None = None
        self._wanted, self._progressed = asyncio.Event(), asyncio.Condition()
        self._last_read_at: dict[str, datetime] = {}
        self._failing_since: dict[str, float] = {}

    async def run(self) -> None:
        """Until cancelled. It has connections of its own, so that a slow coordinator does not delay recording."""
        with closing(Cluster(self._settings)) as cluster:
            reader = GroupReader(cluster, self._settings.group)
            while True:
                self._wanted.clear()
                await self._record(reader)
                async with at_most(POLL_SECONDS):
                    await self._wanted.wait()

    async def caught_up(self, goal: datetime) -> datetime | None:
        """The goal, or an earlier time, up to which the log has each group's state or says why not."""
        self._wanted.set()
        async with at_most(_READING_SECONDS), self._progressed:
            await self._progressed.wait_for(lambda: self._through and self._through >= goal)
        return self._through and min(goal, self._through)

    async def _record(self, reader: GroupReader) -> None:
        row = await self._intake.persist(lambda connection: connection.fetchrow(_LOAD, self._intake.source))
        saved_at, known = (row["read_at"], _STATES.validate_json(row["groups"])) if row else (None, {})
        started_at = now()
        read = await self._read(reader, known)
        settled = self._without_recent_failures(read)
        at = max(now(), saved_at + timedelta(microseconds=1)) if saved_at else now()
        comparison = compare(known, settled, at, self._last_read_at)
        if comparison.changes and not await self._intake.persist(self._save, comparison, at, saved_at):
            return
        for change in comparison.changes:
            if change.problem not in (None, _TURNED_OFF):
                self._intake.logger.warning(
                    "cannot read consumer groups", group=change.group or "all", cause=change.problem
                )
        self._last_read_at = {
            group: self._last_read_at[group] for group in comparison.states if group in self._last_read_at
        } | {group: started_at for group, state in read.items() if not state.problem}
        if len(settled) == len(read):
            async with self._progressed:
                self._through = started_at
                self._progressed.notify_all()

    async def _read(self, reader: GroupReader, known: dict[str, GroupState]) -> dict[str, GroupState]:
        problem = _TURNED_OFF
        if self._settings.watch_groups:
            try:
                return await reader.read(known)
            except (ConnectionError, InputError) as error:
                problem = str(error)
        return dict.fromkeys([EVERY_GROUP, *known], GroupState(problem=problem))

    def _without_recent_failures(self, read: dict[str, GroupState]) -> dict[str, GroupState]:
        moment = time.monotonic()
        self._failing_since = {
            group: self._failing_since.get(group, moment)
            for group, state in read.items()
            if state.problem not in (None, *_LASTING)
        }
        recent = {group for group, since in self._failing_since.items() if moment - since < PATIENCE_SECONDS}
        return {group: state for group, state in read.items() if group not in recent}

    async def _save(
        self, connection: Connection, comparison: Comparison, at: datetime, saved_at: datetime | None
    ) -> bool:
        source, states = self._intake.source, _STATES.dump_json(comparison.states).decode()
        events = [
            note(source, Kind.GROUP, at, **each.model_dump(mode="json", exclude_defaults=True))
            for each in comparison.changes
        ]
        await connection.execute("begin")
        if saved := await connection.fetchval(_SAVE, source, at, states, saved_at):
            await log.append(connection, events)
        await connection.execute("commit")
        return bool(saved)
