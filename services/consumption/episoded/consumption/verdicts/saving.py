"""Stores obligations, and reopens the verdicts that news may overturn."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from operator import attrgetter

from episoded.consumption.rules.obligations import COLUMNS, FAULTS, Obligation, Verdict
from episoded.store.database import Connection, columns

_row = attrgetter(*COLUMNS)
_FORGET = """
delete from obligations o using unnest($1::bigint[], $2::smallint[]) as old (message, slot)
where (o.message, o.slot) = (old.message, old.slot)
"""
_QUEUE = """
insert into queues
select namespace, consumer, within, live, min(received_at) + within from {pending} group by 1, 2, 3, 4
on conflict (namespace, consumer, within, live) do update set due_at = excluded.due_at
where excluded.due_at < queues.due_at
"""
_QUEUE_GIVEN = _QUEUE.format(
    pending="""unnest($1::text[], $2::text[], $3::interval[], $4::boolean[], $5::timestamptz[])
               as n (namespace, consumer, within, live, received_at)"""
)
_REOPEN = f"""
with reopened as (
    update obligations o set verdict = 'pending', deadline = null, reason = null {{which}} returning o.*
), queued as ({_QUEUE.format(pending="reopened")})
insert into recounts select distinct episode_id from reopened where evidence_at is null on conflict do nothing
"""
_REOPEN_EPISODES = _REOPEN.format(
    which="where episode_id = any($1::text[]) and verdict in ('unconsumed', 'unknown')"
)
_REOPEN_AWAITING = _REOPEN.format(which="where verdict = 'awaiting'")
_REOPEN_PERIODS = _REOPEN.format(
    which="""
    from unnest($1::timestamptz[], $2::timestamptz[]) as n (started_at, ended_at)
    where o.deadline >= n.started_at and o.received_at <= coalesce(n.ended_at, 'infinity') and o.evidence_at is null"""
)
_REOPEN_BEHIND = _REOPEN.format(
    which="""
    from unnest($1::text[], $2::text[], $3::timestamptz[], $4::timestamptz[], $5::timestamptz[])
         as n (namespace, consumer, oldest, first, last)
    where (o.namespace, o.consumer) = (n.namespace, n.consumer) and o.deadline >= n.first
      and o.received_at between n.oldest and n.last"""
)
_REOPEN_AROUND = _REOPEN.format(which="where deadline >= $1 and received_at <= $2")
_RECOUNT = "insert into recounts select unnest($1::text[]) on conflict do nothing"


async def replace(db: Connection, old: Collection[Obligation], new: Collection[Obligation]) -> None:
    if old:
        await db.execute(_FORGET, *columns((obligation.message, obligation.slot) for obligation in old))
    if new:
        await db.copy_records_to_table("obligations", records=map(_row, new), columns=COLUMNS)
    await recount(db, {obligation.episode_id for obligation in (*old, *new) if obligation.verdict in FAULTS})


async def recount(db: Connection, episodes: Collection[str]) -> None:
    """Has their alerts counted again at the next watermark."""
    if episodes:
        await db.execute(_RECOUNT, episodes)


async def enqueue(db: Connection, obligations: Iterable[Obligation]) -> None:
    oldest: dict[tuple[str, str, timedelta, bool], datetime] = {}
    for each in obligations:
        if each.verdict == Verdict.PENDING:
            queue = (each.namespace, each.consumer, each.within, each.live)
            oldest[queue] = min(each.received_at, oldest.get(queue, each.received_at))
    if oldest:
        await db.execute(_QUEUE_GIVEN, *columns((*queue, at) for queue, at in oldest.items()))


async def reopen_episodes(db: Connection, episodes: Collection[str]) -> None:
    if episodes:
        await db.execute(_REOPEN_EPISODES, episodes)


async def reopen_awaiting(db: Connection) -> None:
    await db.execute(_REOPEN_AWAITING)


async def reopen_periods(db: Connection, periods: Collection[tuple[datetime, datetime | None]]) -> None:
    if periods:
        await db.execute(_REOPEN_PERIODS, *columns(periods))


async def reopen_behind(db: Connection, progressed: Iterable[Obligation]) -> None:
    """Progress that we learn of late may stretch the deadlines of the messages queued behind it."""
    spans: dict[tuple[str, str], list[tuple[datetime, datetime]]] = {}
    for each in progressed:
        if each.progress_at:
            spans.setdefault((each.namespace, each.consumer), []).append((each.received_at, each.progress_at))
    bounds = []
    for consumer, moments in spans.items():
        received, progress = columns(moments)
        bounds.append((*consumer, min(received), min(progress), max(progress)))
    if bounds:
        await db.execute(_REOPEN_BEHIND, *columns(bounds))


async def reopen_around(db: Connection, moments: Collection[datetime]) -> None:
    """For progress, or the loss of it, on messages that we never saw."""
    if moments:
        await db.execute(_REOPEN_AROUND, min(moments), max(moments))
