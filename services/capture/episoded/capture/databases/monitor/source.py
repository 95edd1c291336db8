"""Polls the monitor for the executions that are under way, or were lately."""

import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import asyncpg

from episoded.capture.databases import rows
from episoded.capture.databases.monitor import tables as monitor_tables
from episoded.capture.databases.monitor.executions import Reading, read_execution, read_outline
from episoded.capture.databases.monitor.healing import Healer
from episoded.capture.databases.monitor.states import OUTCOMES
from episoded.capture.databases.polling import LINGER_SECONDS, Pace, PollingSource
from episoded.capture.databases.remote import Refused, Seen
from episoded.capture.live.intake import open_gaps
from episoded.capture.live.tasks import now
from episoded.store.database import Pool
from episoded.store.events import Kind, note

# A dead runner leaves its execution open for ever.
_LONGEST_OPEN = timedelta(days=1)
# Longer than the newest messages are held back.
_MARGIN = timedelta(seconds=2)
# A long table of executions is looked through less often, unless the bus tells of a new one.
_LISTED_A_SECOND, _SLOWEST_LISTING_SECONDS = 1_000, 30
_WANTED = """
select array(select execution_id from episodes where live and due_at is not null
             union select execution_id from awaited_rows join episodes using (episode_id)),
       (select max(deadline) from awaited_rows where deadline <= $1),
       array(select agent from lives where witness = 'monitor' and exited_at is null
             order by last_seen_at desc limit 500)
"""
_STALE = "select execution_id from episodes where status = 'stale' order by last_at desc limit 100"
_EXITED = """
a.instance_name = any($1::text[]) and coalesce(to_jsonb(a) ->> 'operational_state', to_jsonb(a) ->> 'status') = 'EXITED'
"""


@dataclass
class _Watch:
    reading: Reading
    pace: Pace = field(default_factory=Pace)


class MonitorSource(PollingSource):
    name = rows.MONITOR
    tables = monitor_tables.TABLES

    def __init__(self, url: str, pool: Pool, poll_seconds: float = 2, timeout_seconds: float = 15) -> None:
        super().__init__(url, pool, poll_seconds, timeout_seconds)
        self._watches: dict[str, _Watch] = {}
        self._listed: dict[str, int] | None = None
        self._fingerprint: asyncpg.Record | None = None
        self._list_at = 0.0
        self._under_way: set[str] = set()
        self._exits: Seen = {}
        self._healer = Healer(self.remote, self.ask, self.intake.append)

    async def read(self, everything: bool) -> None:
        under_way, awaited, alive = (await self.ask(_WANTED, now() - _MARGIN))[0]
        news = not self._under_way.issuperset(under_way)
        if everything or news or time.monotonic() >= self._list_at:
            await self._notice_executions()
        self._under_way = set(under_way)
        for execution_id in under_way:
            if execution_id in (self._listed or ()):
                self._watches.setdefault(execution_id, _Watch(Reading(execution_id)))
        gaps = await self._healer.due()
        self.troubles = []
        for watch in list(self._watches.values()):
            if everything or awaited or gaps or watch.pace.due:
                await self._read(watch)
            self.troubles += watch.reading.troubles
        if alive and self.remote.has(monitor_tables.AGENTS):
            # The monitor may mark an agent as dead at any later time, and changes none of its times.
            query = monitor_tables.agents(self.remote, _EXITED)
            await self.remote.changes(rows.AGENTS, query, [alive], self._exits, self.writer.write)
        await self._healer.work(gaps, self.writer.write)
        if awaited:
            await self.intake.append([note(self.name, Kind.WATERMARK, awaited)])

    async def went_blind(self, since: datetime, reason: str) -> None:
        if not open_gaps(await self.intake.recall()):
            awaited = (await self.ask("select min(deadline) from awaited_rows"))[0][0]
            await self.intake.open_gap(min(since, awaited or since), reason)

    async def can_see_again(self) -> None:
        for gap in open_gaps(await self.intake.recall()):
            await self.intake.close_gap(gap, now())

    async def _read(self, watch: _Watch) -> None:
        began, reading = time.monotonic(), watch.reading
        try:
            outline = await read_outline(self.remote, reading)
            changed = outline and await read_execution(
                self.remote, reading, outline, self.writer.write, polling=True
            )
        except Refused as error:
            raise Refused(f"reading {reading.execution_id} from {self.remote.address}: {error}") from None
        watch.pace.note(changed or 0, time.monotonic() - began)
        patience = _LONGEST_OPEN.total_seconds() if outline and outline.open else LINGER_SECONDS
        if outline is None or watch.pace.quiet_seconds > patience:
            del self._watches[reading.execution_id]

    async def _notice_executions(self) -> None:
        """The table has no update time and no index on a time, but only one short row for each execution."""
        columns = self.remote.columns(monitor_tables.EXECUTIONS)
        end, namespace = (name if name in columns else "null" for name in ("end_time", "namespace"))
        digest = f"hashtextextended(concat_ws(' ', execution_id, start_time, status, {end}), 0)"
        fingerprint = (await self.remote.fetch(f"select count(*), sum({digest}) from {rows.EXECUTIONS}"))[0]
        self._list_at = time.monotonic() + min(fingerprint[0] / _LISTED_A_SECOND, _SLOWEST_LISTING_SECONDS)
        if fingerprint == self._fingerprint:
            return
        listed = await self.remote.fetch(
            f"select execution_id, {digest} as digest, status, greatest(start_time, {end}) as last_at, "
            f"{namespace} as namespace from {rows.EXECUTIONS} order by start_time"
        )
        if self._listed is None:
            noticed = await self._worth_a_first_look(listed)
        else:
            noticed = [row[0] for row in listed if self._listed.get(row[0]) != row["digest"]]
        # Afresh, since a monitor that was reset gives the id to another execution with other runs.
        self._watches |= {execution_id: _Watch(Reading(execution_id)) for execution_id in noticed}
        self._fingerprint, self._listed = fingerprint, {row[0]: row["digest"] for row in listed}

    async def _worth_a_first_look(self, listed: list[asyncpg.Record]) -> list[str]:
        """The rest of the past is left to a backfill, which wakes nobody."""
        stale = {row[0] for row in await self.ask(_STALE)}
        # At a later start the newest are known already, or have been archived.
        unseen = [] if await self.last_polled_at() else listed
        newest = {row["namespace"]: row[0] for row in unseen}

        def may_be_running(row: asyncpg.Record) -> bool:
            lately = row["last_at"] >= self.since - _LONGEST_OPEN or newest.get(row["namespace"]) == row[0]
            return lately and str(row["status"]).lower() not in OUTCOMES

        return [
            row[0]
            for row in listed
            if row["last_at"] >= self.since or may_be_running(row) or row[0] in stale or row in unseen[-1:]
        ]
