"""Loads everything that may have kept us from seeing an obligation's evidence."""

from collections.abc import Sequence
from datetime import datetime

from episoded.capture.databases.rows import MONITOR
from episoded.capture.parsing.times import BEGINNING
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.rules.verdicts import Coverage, Drop, MonitorCoverage
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.storage import Queue
from episoded.episodes.clock import Clock
from episoded.episodes.decoding.messages import Witness
from episoded.episodes.gaps.storage import load_gaps
from episoded.store.database import Connection
from episoded.store.sql.statements import Statement

_DROPS = Statement("""
select agent, kind, started_at, ended_at from dropped_records
where namespace in ('', :namespace) and ended_at >= :start and started_at <= :end and grew order by started_at, agent
""")
_RECORDING_KINDS = Statement("""
select distinct coalesce(declared_kind, kind) from agent_sessions
where witness = 'record' and namespace in ('', :namespace) and alive_until >= :start and born_at <= :end
""")
_COPIES = Statement(
    f"select position from messages where position = any(:messages) and witness = {Witness.COPY:d}"
)
_LATEST_EXECUTIONS = Statement("""
select distinct on (episode_id) episode_id, live, unread from executions where episode_id = any(:episodes)
order by episode_id, started_at desc
""")


async def load_coverage(
    db: Connection,
    queue: Queue,
    obligations: Sequence[Obligation],
    deadlines: Sequence[datetime],
    contexts: EpisodeContexts,
    clock: Clock,
) -> list[Coverage]:
    """For each of some obligations of one queue, in the order received."""
    horizon, start, end = clock.horizon(queue.live), obligations[0].received_at, deadlines[-1]
    if all(each.evidence_at or due > horizon for each, due in zip(obligations, deadlines, strict=True)):
        return [Coverage(due, horizon) for due in deadlines]
    episodes = {each.episode_id for each in obligations}
    period = {"namespace": queue.namespace, "start": start, "end": end}
    await contexts.load(db, episodes)
    gaps = await load_gaps(db, start, end)
    drops = await _DROPS.objects(db, Drop, **period)
    recording_kinds = frozenset(await _RECORDING_KINDS.column(db, **period) if "" in episodes else ())
    copies = set(await _COPIES.column(db, messages=[each.message for each in obligations]))
    executions = {row["episode_id"]: row for row in await _LATEST_EXECUTIONS.rows(db, episodes=episodes)}

    coverage = []
    for each, deadline in zip(obligations, deadlines, strict=True):
        context = contexts.of(each.episode_id, each.live)
        monitor = MonitorCoverage(message_is_a_copy=each.message in copies)
        if execution := executions.get(each.episode_id):
            monitor = monitor._replace(
                unread=execution["unread"],
                file_kind=context.expectations.file_kind(each.expectation),
                polled=execution["live"],
                read_through=clock.watermarks.get(MONITOR, BEGINNING),
            )
        coverage.append(
            Coverage(deadline, horizon, gaps, drops, context.participants, recording_kinds, monitor)
        )
    return coverage
