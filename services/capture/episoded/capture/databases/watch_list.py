"""What the database sources must be told, because capture does not read the projections itself."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from episoded.capture.databases.panda.tasks import Run
from episoded.store.database import Connection, Pool


class MonitorTargets(NamedTuple):
    executions: list[str]
    """Ids of the executions whose episode is live with a deadline to come, or has a verdict that awaits the monitor."""
    passed_deadline: datetime | None
    """The latest deadline, up to the time asked about, of a verdict that awaits the monitor."""
    running_agents: list[str]
    """Agents whose session is known from the monitor's rows and has no exit; at most the 500 seen last."""


class BrokerGap(NamedTuple):
    """A closed gap of any source but the monitor. The field names are the keys of a gap event."""

    source: str
    started_at: datetime
    ended_at: datetime
    reason: str


class CopyCheck(NamedTuple):
    """Whether the messages copied from the monitor fill a gap."""

    projected: bool
    """The log is projected up to the position asked about. Until it is, `complete` means nothing."""
    complete: bool
    """Each STF and TF file that the monitor registered during the gap is named by a message of its episode."""


class BackfillRun(NamedTuple):
    run: Run
    execution_id: str


class BackfillTask(NamedTuple):
    task_id: str
    execution_id: str


class WatchList(Protocol):
    """Tells the monitor source, the PanDA source and a backfill what to read.

    Every method only reads, on the connection or pool that it is given, and keeps no state. It lets
    database errors pass, and the caller may call it again. Answers come from the projections, so they may
    be behind the log.

    A backfill's selection is `only`, a list of execution ids, and `since`, the earliest start of an
    episode. None means no limit. An episode with no known start is never selected.
    """

    async def row_digests(self, db: Connection | Pool, identities: Sequence[bytes]) -> dict[bytes, bytes]:
        """For each `Row.identity()`, the `digest_of` its latest projected version. Unknown rows are left out."""

    async def monitor_targets(self, db: Connection | Pool, at: datetime) -> MonitorTargets:
        """What the next poll of the monitor must cover, all from one snapshot."""

    async def earliest_awaited_deadline(self, db: Connection | Pool) -> datetime | None:
        """The earliest deadline of a verdict that awaits the monitor, or None if there is no such verdict."""

    async def stale_executions(self, db: Connection | Pool) -> set[str]:
        """Execution ids of the 100 latest stale episodes. The monitor may know how they ended."""

    async def unhealed_gaps(self, db: Connection | Pool, ended_by: datetime) -> list[BrokerGap]:
        """The 100 latest gaps that ended by that time and are not healed, latest first."""

    async def check_copy(self, db: Connection | Pool, gap: BrokerGap, position: int) -> CopyCheck:
        """Checks the messages that were appended up to `position`. Both answers come from one snapshot."""

    async def recent_runs(self, db: Connection | Pool, since: datetime) -> list[Run]:
        """The runs of the live episodes that have a deadline to come, or received something since that time.

        Each has the period of its episode. The order is stable, because the caller compares two answers.
        """

    async def recent_tasks(self, db: Connection | Pool, since: datetime) -> list[str]:
        """Ids of the tasks of those same episodes, and of open tasks heard of from a week before `since`. Sorted."""

    async def executions_under_way(self, db: Connection | Pool) -> set[str]:
        """Execution ids of the live episodes that have a deadline to come."""

    async def runs_to_backfill(
        self, db: Connection | Pool, only: list[str] | None, since: datetime | None
    ) -> list[BackfillRun]:
        """The runs of the selected episodes, oldest first, so that a batch of them covers a short period."""

    async def tasks_to_backfill(
        self, db: Connection | Pool, only: list[str] | None, since: datetime | None
    ) -> list[BackfillTask]:
        """The tasks linked to the selected episodes, except those linked only through a campaign."""

    async def has_live_profile(self, db: Connection | Pool) -> bool:
        """Whether a profile is in force for live events. There is none until a daemon has run."""
