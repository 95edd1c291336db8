"""Puts decided obligations back in their queues, where news may change their deadline or their coverage."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import Column

from episoded.capture.databases.rows import MONITOR
from episoded.capture.parsing.times import BEGINNING, REORDERING
from episoded.consumption import tables
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.rules.verdicts import decide
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.matching import Matched
from episoded.consumption.verdicts.participants import ParticipantChange, consumers_affected_by
from episoded.consumption.verdicts.storage import VerdictChanges, replace_obligations
from episoded.episodes.agents.reports import Reporter, agent_of
from episoded.episodes.agents.session import AgentSession, SessionWitness
from episoded.episodes.changes import Changes
from episoded.episodes.clock import FOREVER
from episoded.episodes.groups.rows import GroupCoverage, GroupOffset, GroupRows
from episoded.schemas.records import AgentExited, AgentHeartbeat, AgentStarted
from episoded.store.database import Connection
from episoded.store.events import Event, Kind
from episoded.store.sql.declaring import Timestamp
from episoded.store.sql.statements import Statement

_PAGE = 5_000
# One message may have many follow-ups, which come within this time of the first.
_FOLLOW_UPS_LAST = timedelta(hours=1)
_TIMES = [Column("started_at", Timestamp), Column("ended_at", Timestamp)]

# Each of these stops matching an obligation once that is reopened, so each can be read a page at a time.
_NOT_MET_IN_EPISODES = Statement(f"""
select * from obligations where episode_id = any(:episodes) and verdict in ('unconsumed', 'unknown') limit {_PAGE}
""")
_NOT_MET_BY_CONSUMERS = Statement(
    f"""
    select o.* from :batch cross join lateral (
        select * from obligations o where (o.episode_id, o.consumer) = (batch.episode_id, batch.consumer)
          and verdict in ('unconsumed', 'unknown') offset 0) o
    limit {_PAGE}
    """,
    [tables.obligations.c.episode_id, tables.obligations.c.consumer],
)
_WAITING_FOR_MONITOR = Statement(f"select * from obligations where waiting_for = 'monitor' limit {_PAGE}")
_OPEN_DURING = "o.deadline >= batch.started_at and o.received_at <= batch.ended_at"
_DECIDED_OVER_PERIODS = Statement(
    f"select o.* from :batch join obligations o on {_OPEN_DURING} limit {_PAGE}", _TIMES
)
_NOT_MET_OVER_PERIODS = Statement(
    f"select o.* from :batch join obligations o on {_OPEN_DURING} and o.evidence_at is null limit {_PAGE}",
    _TIMES,
)
_WITHOUT_KEY_SINCE = Statement(f"""
select * from obligations where deadline >= :since and evidence_at is null and match_key is null limit {_PAGE}
""")
_DECIDED_SINCE = Statement(
    f"select * from obligations where deadline >= :since and live = :live limit {_PAGE}"
)
_NOT_MET_BY_GROUPS = Statement(f"""
select * from obligations where deadline >= :since and evidence_at is null and group_id = any(:groups) limit {_PAGE}
""")
_NOT_MET_NEAR_UNREADABLE = Statement(f"""
select * from obligations o
where exists (select from unreadable_messages) and deadline >= :since and evidence_at is null
  and exists (select from unreadable_messages u
              where u.received_at between o.received_at - cast(:reordering as interval) and o.deadline)
limit {_PAGE}
""")
_DECIDED_BEHIND = Statement(
    f"""
    select o.* from :batch join obligations o using (namespace, consumer)
    where {_OPEN_DURING} and o.received_at >= batch.received_at limit {_PAGE}
    """,
    [
        tables.obligations.c.namespace,
        tables.obligations.c.consumer,
        tables.obligations.c.received_at,
        *_TIMES,
    ],
)
# A report that arrives late shortens a drop that was known before, so the drop's former start counts too.
_DROPS = Statement(
    """
    select least(d.started_at, case when d.position < :first_position then (
               select started_at from previous_report(d.agent, d.namespace, d.at, :first_position)) end) as started_at,
           d.ended_at, d.position, d.grew
    from :batch join dropped_records d on d.namespace = batch.namespace and d.ended_at >= batch.at
    """,
    [tables.obligations.c.namespace, Column("at", Timestamp)],
)


class _Period(NamedTuple):
    started_at: datetime
    ended_at: datetime


class _Progress(NamedTuple):
    """One consumer's progress over a period, on messages of which the oldest was received at that time."""

    namespace: str
    consumer: str
    received_at: datetime
    started_at: datetime
    ended_at: datetime


async def reopen_for_progress(db: Connection, matched: Matched, changes: VerdictChanges) -> None:
    """Progress that we learn of late, or that is withdrawn, moves the deadlines of the messages queued behind it."""
    by_consumer: dict[tuple[str, str], list[tuple[datetime, datetime]]] = defaultdict(list)
    for each in (*matched.removed, *matched.updated, *matched.new):
        if each.progress_at:
            by_consumer[each.namespace, each.consumer].append(
                (each.copy_of_at or each.received_at, each.progress_at)
            )
    # A group's commits count as progress on the next message that we know of, so each message may change that.
    for each in (*matched.removed, *matched.new):
        if each.group_id:
            at = each.received_at
            by_consumer[each.namespace, each.consumer] += (at, at), (at, FOREVER)
    progress = []
    for (namespace, consumer), moments in by_consumer.items():
        received, done = zip(*moments, strict=True)
        progress.append(_Progress(namespace, consumer, min(received), min(done), max(done)))
    await _reopen(db, _DECIDED_BEHIND, changes, batch=progress)


async def reopen_for_unmatched_follow_ups(db: Connection, matched: Matched, changes: VerdictChanges) -> None:
    """While its original is unknown, a follow-up counts as progress on a message that we never saw."""
    unmatched = [
        each.received_at
        for each in matched.new_follow_ups
        if each.consumer and each.match_key not in matched.match_keys
    ]
    just_saved = {None, *(each.message for each in matched.new_follow_ups)}
    no_longer_unmatched = [
        each.progress_at + delay
        for each in (*matched.new, *matched.removed)
        if each.progress_at and (each.follow_up_file or each.follow_up_message not in just_saved)
        for delay in (timedelta(), _FOLLOW_UPS_LAST)
    ]
    await reopen_for_unseen_progress(db, unmatched + no_longer_unmatched, changes)


async def reopen_for_unseen_progress(
    db: Connection, moments: Collection[datetime], changes: VerdictChanges
) -> None:
    """For progress on messages that we never saw, which came or went at these times."""
    if moments:
        await _reopen(db, _DECIDED_OVER_PERIODS, changes, batch=[_Period(min(moments), max(moments))])


async def reopen_episodes(db: Connection, episodes: Collection[str], changes: VerdictChanges) -> None:
    if episodes:
        await _reopen(db, _NOT_MET_IN_EPISODES, changes, episodes=episodes)


async def reopen_for_participants(
    db: Connection,
    participants: Iterable[ParticipantChange],
    contexts: EpisodeContexts,
    batch: Changes,
    changes: VerdictChanges,
) -> None:
    consumers = await consumers_affected_by(db, participants, contexts, batch)
    await _reopen(db, _NOT_MET_BY_CONSUMERS, changes, batch=consumers)


async def reopen_for_gaps(db: Connection, batch: Changes, changes: VerdictChanges) -> None:
    """For periods in which we, or an agent's recorder, turn out to have been blind, or not to have been."""
    periods = [_Period(gap.started_at, FOREVER) for gap in batch.gaps]
    earliest: dict[str, Reporter] = {}
    for record, event in batch.records if batch.overview.has_drops else ():
        if isinstance(record, AgentHeartbeat | AgentStarted | AgentExited):
            reporter = Reporter(*agent_of(record), event.received_at)
            if reporter.at <= earliest.get(reporter.namespace, reporter).at:
                earliest[reporter.namespace] = reporter
    for drop in await _DROPS.rows(db, batch=earliest.values(), first_position=batch.first_position):
        periods.append(_Period(drop["started_at"], drop["ended_at"]))
        if drop["grew"]:
            changes.drop_reports.add(drop["position"])
    await _reopen(db, _NOT_MET_OVER_PERIODS, changes, batch=periods)


async def reopen_for_subscribers(db: Connection, batch: Changes, changes: VerdictChanges) -> None:
    """A reason may say that nobody was subscribed, which depends on the broker's sessions and on who takes part."""
    since = [
        min(before.last_seen_at, after.last_seen_at) if before and after else session.born_at
        for before, after in batch.sessions
        if (session := before or after) and session.witness == SessionWitness.BROKER
    ]
    if since:
        await _reopen(db, _NOT_MET_OVER_PERIODS, changes, batch=[_Period(min(since), FOREVER)])
    if batch.overview.has_subscribers:
        await reopen_episodes(db, batch.with_changed_members - batch.new_episodes, changes)


async def reopen_for_groups(db: Connection, news: GroupRows, changes: VerdictChanges) -> None:
    """A verdict depends on how its group stood at the deadline, and on the commits that stretched that."""
    readings: list[GroupOffset | GroupCoverage] = [*news.offsets, *news.coverage]
    for live in {each.live for each in readings}:
        since = min(each.read_at for each in readings if each.live == live)
        await _reopen(db, _DECIDED_SINCE, changes, since=since, live=live)
    if news.members:
        since, groups = min(each.joined_at for each in news.members), {each.group_id for each in news.members}
        await _reopen(db, _NOT_MET_BY_GROUPS, changes, since=since, groups=groups)


async def reopen_for_recorders(db: Connection, batch: Changes, changes: VerdictChanges) -> None:
    """Where only a receipt can show anything, the verdict depends on when the consumer's kind began to record."""
    since = [
        side.born_at
        for before, after in batch.sessions
        if not (before and after and _as_recorder(before) == _as_recorder(after))
        for side in (before, after)
        if side and side.witness == SessionWitness.RECORD
    ]
    if since:
        await _reopen(db, _WITHOUT_KEY_SINCE, changes, since=min(since))


def _as_recorder(session: AgentSession) -> tuple[object, ...]:
    return session.born_at, session.declared_kind, session.heartbeat, session.pid


async def reopen_for_unreadable(
    db: Connection, batch: Changes, unreadable_at: Collection[datetime], changes: VerdictChanges
) -> None:
    """A reject may be a lacking follow-up. Follow-ups that come late may show that it is on another destination."""
    if unreadable_at:
        period = _Period(min(unreadable_at), max(unreadable_at) + REORDERING)
        await _reopen(db, _NOT_MET_OVER_PERIODS, changes, batch=[period])
    decided_through = max(batch.clock_before.watermarks.values(), default=BEGINNING)
    since = min((each.received_at for each in batch.identified.messages.values()), default=FOREVER)
    if since <= decided_through:
        await _reopen(db, _NOT_MET_NEAR_UNREADABLE, changes, since=since, reordering=REORDERING)


async def reopen_for_monitor(
    db: Connection, batch: Changes, events: Iterable[Event], changes: VerdictChanges
) -> None:
    """For the verdicts that depended on how far the monitor had been read."""
    episodes = batch.links.with_changed_execution
    await reopen_episodes(db, episodes, changes)
    if episodes or any(event.kind == Kind.WATERMARK and event.source == MONITOR for event in events):
        await _reopen(db, _WAITING_FOR_MONITOR, changes)


async def _reopen(db: Connection, which: Statement, changes: VerdictChanges, **values: Any) -> None:
    while found := await which.objects(db, Obligation, **values):
        old = {(each.message, each.expectation): each for each in found}.values()
        await replace_obligations(db, old, [decide(each).applied_to(each) for each in old], changes)
        if len(found) < _PAGE:
            return
