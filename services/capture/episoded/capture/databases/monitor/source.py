"""Polls the monitor for the executions that are running, or were recently."""

import time
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import asyncpg

from episoded.capture.databases import rows
from episoded.capture.databases.monitor import tables as monitor_tables
from episoded.capture.databases.monitor.executions import ExecutionState, read_execution, read_outline
from episoded.capture.databases.monitor.healing import GapHealer
from episoded.capture.databases.monitor.states import OUTCOMES
from episoded.capture.databases.polling import LINGER_SECONDS, PollingSource, PollSchedule
from episoded.capture.databases.remote import Refused, SeenRows
from episoded.capture.databases.watch_list import WatchList
from episoded.capture.live.intake import open_gaps
from episoded.capture.live.tasks import now
from episoded.store.database import Pool
from episoded.store.events import Kind, note

# An open execution is polled for this long at most, because a dead runner leaves it open for ever.
_LONGEST_OPEN = timedelta(days=1)
# A poll skips the messages of the last second, so it covers only deadlines that are older than this.
_MARGIN = timedelta(seconds=2)
# The longer the table of executions, the less often it is scanned, unless a new execution appears on the bus.
_LISTED_PER_SECOND, _SLOWEST_LISTING_SECONDS = 1_000, 30
_EXITED = """
a.instance_name = any($1::text[]) and coalesce(to_jsonb(a) ->> 'operational_state', to_jsonb(a) ->> 'status') = 'EXITED'
"""


@dataclass
class _Watch:
    state: ExecutionState
    schedule: PollSchedule = field(default_factory=PollSchedule)


class MonitorSource(PollingSource):
    name = rows.MONITOR
    tables = monitor_tables.TABLES

    def __init__(
        self,
        url: str,
        pool: Pool,
        watch_list: WatchList,
        poll_seconds: float = 2,
        timeout_seconds: float = 15,
    ) -> None:
        super().__init__(url, pool, watch_list, poll_seconds, timeout_seconds)
        self._watches: dict[str, _Watch] = {}
        self._listed: dict[str, int] | None = None
        self._fingerprint: asyncpg.Record | None = None
        self._list_at = 0.0
        self._under_way: set[str] = set()
        self._exits: SeenRows = {}
        self._healer = GapHealer(self.remote, self.intake, watch_list)

    async def read(self, everything: bool) -> None:
        targets = await self.intake.persist(self.watch_list.monitor_targets, now() - _MARGIN)
        has_new_execution = not self._under_way.issuperset(targets.executions)
        if everything or has_new_execution or time.monotonic() >= self._list_at:
            await self._find_changed_executions()
        self._under_way = set(targets.executions)
        for execution_id in targets.executions:
            if execution_id in (self._listed or ()):
                self._watches.setdefault(execution_id, _Watch(ExecutionState(execution_id)))
        gaps = await self._healer.due()
        self.errors = []
        for watch in list(self._watches.values()):
            if everything or targets.passed_deadline or gaps or watch.schedule.due:
                await self._read(watch)
            self.errors += watch.state.errors
        if targets.running_agents and self.remote.has(monitor_tables.AGENTS):
            # These are read by name: the monitor may mark an agent as dead much later, with no new time in its row.
            query = monitor_tables.agents(self.remote, _EXITED)
            await self.remote.changes(
                rows.AGENTS, query, [targets.running_agents], self._exits, self.writer.write
            )
        await self._healer.heal(gaps, self.writer.write)
        if targets.passed_deadline:
            watermark = note(self.name, Kind.WATERMARK, targets.passed_deadline)
            await self.intake.save_state({}, [watermark], rewinds=self.rewinds)

    def forget_rows(self) -> None:
        self._watches = {name: _Watch(ExecutionState(name)) for name in self._watches}
        self._listed, self._fingerprint, self._list_at, self._exits = None, None, 0, {}
        self._healer = GapHealer(self.remote, self.intake, self.watch_list)

    async def on_outage(self, since: datetime, reason: str) -> None:
        if not open_gaps(await self.intake.load_state()):
            awaited = await self.intake.persist(self.watch_list.earliest_awaited_deadline)
            await self.intake.open_gap(min(since, awaited or since), reason)

    async def on_recovery(self) -> None:
        for gap in open_gaps(await self.intake.load_state()):
            await self.intake.close_gap(gap, now())

    async def _read(self, watch: _Watch) -> None:
        began, state = time.monotonic(), watch.state
        try:
            outline = await read_outline(self.remote, state)
            changed = outline and await read_execution(
                self.remote, state, outline, self.writer.write, polling=True
            )
        except Refused as error:
            raise Refused(f"reading {state.execution_id} from {self.remote.address}: {error}") from None
        watch.schedule.record_read(changed or 0, time.monotonic() - began)
        watch_seconds = _LONGEST_OPEN.total_seconds() if outline and outline.open else LINGER_SECONDS
        if outline is None or watch.schedule.quiet_seconds > watch_seconds:
            del self._watches[state.execution_id]

    async def _find_changed_executions(self) -> None:
        """Scans the whole table, which has no update time. That is cheap: each execution is one short row."""
        columns = self.remote.columns(monitor_tables.EXECUTIONS)
        end, namespace = (name if name in columns else "null" for name in ("end_time", "namespace"))
        digest = f"hashtextextended(concat_ws(' ', execution_id, start_time, status, {end}), 0)"
        [fingerprint] = await self.remote.fetch(
            f"select count(*) as total, sum({digest}) as digest from {rows.EXECUTIONS}"
        )
        self._list_at = time.monotonic() + min(
            fingerprint["total"] / _LISTED_PER_SECOND, _SLOWEST_LISTING_SECONDS
        )
        if fingerprint == self._fingerprint:
            return
        listed = await self.remote.fetch(
            f"select execution_id, {digest} as digest, status, greatest(start_time, {end}) as last_at, "
            f"{namespace} as namespace from {rows.EXECUTIONS} order by start_time"
        )
        if self._listed is None:
            changed = await self._executions_to_read_at_start(listed)
        else:
            changed = [
                row["execution_id"]
                for row in listed
                if self._listed.get(row["execution_id"]) != row["digest"]
            ]
        # Each watch starts again, because a monitor that was reset gives an old id to a new execution.
        self._watches |= {execution_id: _Watch(ExecutionState(execution_id)) for execution_id in changed}
        self._fingerprint, self._listed = fingerprint, {row["execution_id"]: row["digest"] for row in listed}

    async def _executions_to_read_at_start(self, listed: list[asyncpg.Record]) -> list[str]:
        """The recent, running and stale executions. Older ones are left to a backfill, which notifies nobody."""
        stale = await self.intake.persist(self.watch_list.stale_executions)
        # Only the very first poll adds the newest executions. Later, they are already stored or archived.
        unseen = [] if await self.last_polled_at() else listed
        newest = {row["namespace"]: row["execution_id"] for row in unseen}

        def may_be_running(row: asyncpg.Record) -> bool:
            recent = (
                row["last_at"] >= self.since - _LONGEST_OPEN
                or newest.get(row["namespace"]) == row["execution_id"]
            )
            return recent and str(row["status"]).lower() not in OUTCOMES

        return [
            row["execution_id"]
            for row in listed
            if row["last_at"] >= self.since
            or may_be_running(row)
            or row["execution_id"] in stale
            or row in unseen[-1:]
        ]
