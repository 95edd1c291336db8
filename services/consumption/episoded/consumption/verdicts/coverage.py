"""Loads everything that may have kept us from seeing an obligation's evidence."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from datetime import datetime

from episoded.capture.databases.rows import MONITOR
from episoded.capture.parsing.times import BEGINNING
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.rules.offsets import Standing
from episoded.consumption.rules.subscribers import Subscribers
from episoded.consumption.rules.verdicts import Coverage, Drop, MonitorCoverage
from episoded.consumption.tables import bridged_gaps
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.offsets import load_standings
from episoded.consumption.verdicts.storage import Queue
from episoded.consumption.verdicts.subscribers import load_subscribers
from episoded.consumption.verdicts.unreadable import load_unreadable_follow_ups
from episoded.episodes.clock import Clock
from episoded.episodes.decoding.messages import Witness
from episoded.episodes.gaps.coverage import Gap
from episoded.episodes.gaps.storage import load_gaps
from episoded.store.database import Connection
from episoded.store.sql.derived import select_by
from episoded.store.sql.statements import Statement

_DROPS = Statement("""
select agent, kind, started_at, ended_at from dropped_records
where namespace in ('', :namespace) and ended_at >= :start and started_at <= :end and grew order by started_at, agent
""")
_RECORDING_KINDS = Statement("""
select distinct coalesce(declared_kind, kind) from agent_sessions
where witness = 'record' and namespace in ('', :namespace) and alive_until >= :start and born_at <= :end
""")
# An agent whose start we missed was recording for some time before its first report.
_RECORDED_SINCE = Statement("""
select min(born_at - case when num_nonnulls(heartbeat, pid, declared_kind) = 0 then :within else interval '0' end)
from agent_sessions
where witness = 'record' and (namespace in ('', :namespace) or :namespace = '')
  and :consumer in ('*', coalesce(declared_kind, kind))
""")
_COPIES = Statement(
    f"select position from messages where position = any(:messages) and witness = {Witness.COPY:d}"
)
_BRIDGED_GAPS = select_by(bridged_gaps.c.episode_id)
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
    monitors = await load_monitor_coverage(db, episodes, gaps, clock)
    subscribers = await load_subscribers(db, episodes, queue.consumer, start, end)
    overdue = [
        replace(each, deadline=due)
        for each, due in zip(obligations, deadlines, strict=True)
        if not each.evidence_at and due <= horizon
    ]
    unreadable = await load_unreadable_follow_ups(db, [each for each in overdue if each.follow_up_type])
    standings = await load_standings(db, overdue)
    needs_receipts = any(not each.match_key for each in overdue)
    recorded_since = await _RECORDED_SINCE.value(db, **queue._asdict()) if needs_receipts else None
    held_from: dict[str, dict[tuple[str, datetime], datetime]] = defaultdict(dict)
    for row in await _BRIDGED_GAPS.rows(db, values=episodes) if gaps else ():
        held_from[row["episode_id"]][row["source"], row["started_at"]] = row["held_from"]

    coverage = []
    for each, deadline in zip(obligations, deadlines, strict=True):
        context = contexts.of(each.episode_id, each.live)
        monitor = MonitorCoverage()
        if each.episode_id in monitors:
            monitor = monitors[each.episode_id]._replace(
                file_kind=context.expectations.file_kind(each.expectation)
            )
        coverage.append(
            Coverage(
                deadline,
                horizon,
                gaps=gaps,
                held_from=held_from[each.episode_id],
                drops=drops,
                participants=context.participants,
                recording_kinds=recording_kinds,
                monitor=monitor._replace(message_is_a_copy=each.message in copies),
                subscribers=subscribers.get(each.episode_id, Subscribers()),
                recorded_since=recorded_since,
                unreadable_follow_up=unreadable.get((each.message, each.expectation)),
                group=standings.get((each.message, each.expectation), Standing()),
            )
        )
    return coverage


async def load_monitor_coverage(
    db: Connection, episodes: Collection[str], gaps: Sequence[Gap], clock: Clock
) -> dict[str, MonitorCoverage]:
    """For those of the episodes whose execution was read from the monitor."""
    read_through = clock.watermarks.get(MONITOR, BEGINNING)
    outage = next((gap.reason for gap in gaps if gap.source == MONITOR and gap.ended_at is None), None)
    return {
        row["episode_id"]: MonitorCoverage(
            unread=row["unread"], polled=row["live"], read_through=read_through, outage=outage
        )
        for row in await _LATEST_EXECUTIONS.rows(db, episodes=episodes)
    }
