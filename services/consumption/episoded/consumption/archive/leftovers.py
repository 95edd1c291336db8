"""The periods on which remaining verdicts rest, and the old messages and offsets that no verdict needs."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime, timedelta
from itertools import chain
from operator import attrgetter

from episoded.episodes.archive.leftovers import KEPT, Leftovers, OldEvents
from episoded.episodes.groups.rows import GroupRows
from episoded.episodes.tables import group_offsets
from episoded.store.database import Connection, Pool
from episoded.store.events import Event
from episoded.store.sql.statements import Statement

_SPARE = "cast(:spare as interval)"
# An alert on messages in no episode counts every such fault that there ever was, so those messages never go.
_KEPT = Statement(f"""
with unarchived as (
    select * from episodes where due_at is null and not archived and first_at < cast(:horizon as timestamptz) + {_SPARE}
    union all select * from episodes where due_at is not null and first_at < cast(:horizon as timestamptz) + {_SPARE}
), periods (since, until, spare) as (
    select cast(:horizon as timestamptz), cast('infinity' as timestamptz), {_SPARE}
    union all
    select least(first_at, last_received_at), case when status in ('running', 'draining') then 'infinity' else greatest(
               greatest(last_at, last_received_at) + silence_limit,
               (select max(greatest(raised_at, resolved_at)) from alerts a where a.episode_id = e.episode_id)) end,
           {_SPARE}
    from unarchived e
    union all
    select received_at, case when verdict = 'pending' then 'infinity'
                             else greatest(received_at + within, deadline, evidence_at) end, interval '1 minute'
    from (select * from obligations where episode_id = '' and verdict in ('pending', 'unconsumed', 'failed')
          union all
          select * from obligations where episode_id = '' and evidence_at - received_at > within and verdict = 'late') o
    union all
    select at, at, interval '1 minute' from (
        select m.received_at from unexpected_consumptions u join messages m on m.position = u.message
        where u.episode_id = ''
        union all select unnest(array[raised_at, resolved_at]) from alerts where episode_id = '') moments (at)
    where at is not null
)
select cast(range_agg(tstzrange(since - spare, greatest(since, until) + spare, '[]')) as text) from periods
""")
_LOOSE = Statement("select position from messages where position = any(:old) and episode_id is null")
# Each of these must stay with a message that is not among them: its follow-up, its original, or another attempt.
_TIED = Statement("""
with leaving as (select unnest(cast(:messages as bigint[])) as position),
own as (select * from obligations_and_copies where message = any(:messages)),
others as (
    select o.* from (select distinct match_key from own union select match_key from follow_ups
                     where message = any(:messages)) keys
    cross join lateral (select * from obligations_and_copies o where o.match_key = keys.match_key offset 0) o
    where o.message not in (table leaving)
    union all
    select o.* from (select distinct content from own where match_key is null) bodies cross join lateral (
        select * from obligations_and_copies o
        where o.match_key is null and (o.content, o.episode_id) = (bodies.content, '') offset 0) o
    where o.message not in (table leaving)
)
select message from own where follow_up_message not in (table leaving) or dead_letter not in (table leaving)
union select position from leaving where position in (select unnest(array[follow_up_message, dead_letter]) from others)
union select own.message from own join others on (others.content, others.evidence_at) = (own.content, own.evidence_at)
union select own.message from own join others on others.copy_of_at = own.received_at
""")
_EVENTS_OF = Statement("""
with own as (
    select unnest(cast(:messages as bigint[])) as position
    union select position from deliveries where message = any(:messages)
    union select unnest(positions) from receipts where message = any(:messages)
)
table own union select v.position from own join row_versions one using (position) join row_versions v using (key)
""")
_EVENTS = Statement("select * from episoded_log.events where position = any(:old) and kind = 'group'")
# A partition's first offset, its resets and its last commit before each kept period stay.
_COMMITS = Statement(
    f"""
    select g.* from :batch join group_offsets g using (group_id, topic, partition, read_at, position)
    where g.committed >= g.previous and not {KEPT} && tstzrange(g.read_at, (
        select min(read_at) from group_offsets later
        where (later.group_id, later.topic, later.partition, later.live) = (g.group_id, g.topic, g.partition, g.live)
          and later.read_at > g.read_at), '[]')
      and not exists (
        select from obligations_and_copies o
        where (o.group_id, o.destination, o.partition, o.live) = (g.group_id, g.topic, g.partition, g.live)
          and o.partition_offset >= g.previous and o.partition_offset < g.committed
          and o.message not in (select unnest(cast(:leaving as bigint[]))))
    """,
    list(group_offsets.primary_key),
)
# While an incident is open, its notices decide what each destination is told next.
_FORGET_NOTICES = Statement("""
with routed as (delete from episoded_log.notices where routed_at < :horizon),
     summarized as (delete from episoded_log.summaries s where routed_at < :horizon
                    and exists (select from archived_episodes a where a.episode_id = s.episode_id))
delete from episoded_log.outbox o where sent_at < :horizon
   and not exists (select from episoded_log.outbox later
                   where later.alert_id = o.alert_id and (later.sent_at < :horizon) is not true)
   and not exists (select from alerts where resolved_at is null and incident_id
                   = coalesce((select incident_id from alerts own where own.alert_id = o.alert_id), o.alert_id))
""")


async def kept_periods(db: Connection, horizon: datetime, spare: timedelta) -> str:
    """A multirange, as text. It reaches `spare` before the horizon, and to either side of each remaining episode."""
    periods: str = await _KEPT.value(db, horizon=horizon, spare=spare)
    return periods


async def events_of_loose_messages(db: Connection, old: Collection[int]) -> set[int]:
    """Of those among these events that are messages in no episode, and that no other message needs."""
    leaving = set(await _LOOSE.column(db, old=old))
    while leaving and (tied := await _TIED.column(db, messages=leaving)):
        leaving.difference_update(tied)
    return set(await _EVENTS_OF.column(db, messages=leaving))


async def find_commits(db: Connection, events: OldEvents, found: Leftovers) -> None:
    """Readings of consumer groups that tell of nothing but commits, each of which passed no remaining message."""
    readings = GroupRows()
    for event in await _EVENTS.objects(db, Event, old=set(events.old) - found.positions):
        readings.add(event)
    commits = await _COMMITS.rows(db, batch=readings.offsets, kept=events.kept, leaving=found.positions)
    needed = Counter(
        map(attrgetter("position"), chain(readings.offsets, readings.members, readings.coverage))
    )
    needed.subtract(row["position"] for row in commits)
    found.add(group_offsets, [row for row in commits if not needed[row["position"]]])


async def forget_notices(pool: Pool, horizon: datetime) -> None:
    """Those that were sent before then, and that bear on no later one."""
    await _FORGET_NOTICES.run(pool, horizon=horizon)
