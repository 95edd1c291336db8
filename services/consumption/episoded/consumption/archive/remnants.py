"""This part's section of a remnant: consumers' progress on removed messages.

It stretches the deadlines of later messages, and shows who was at work before an outage.
"""

from episoded.consumption import tables
from episoded.episodes.archive.format import Section, Sections, as_json
from episoded.episodes.archive.removal import Removal
from episoded.store.database import Connection

_PROGRESS = Section(
    "progress",
    tables.archived_progress,
    "namespace, consumer, progress_at, message, received_at, live, agent",
)
# Of each consumer: its last, and all from just before each remaining message that was not consumed in time.
_READ = as_json("""
with done as (
    select namespace, consumer, progress_at, message, coalesce(copy_of_at, received_at) as received_at, live,
           follow_up_message,
           lead(progress_at) over (partition by namespace, consumer, live order by progress_at, message) as next_at
    from obligations_and_copies where message = any(:messages) and progress_at is not null
), beside as (
    select array(select '' union all
                 select episode_id from episodes where due_at is null and not archived and first_at <= last.at
                 union all select episode_id from episodes where due_at is not null and first_at <= last.at
                 except select unnest(cast(:episodes as text[]))) as episodes
    from (select max(progress_at) + interval '1 hour' as at from done) last
), slow as (
    select namespace, consumer,
           range_agg(tstzrange(received_at, case when verdict <> 'pending'
                               then greatest(received_at + within, deadline, evidence_at) end, '[]')) as periods
    from (select * from obligations where episode_id = any(cast((table beside) as text[]))
             and verdict in ('pending', 'unconsumed', 'failed', 'unknown')
          union all
          select * from obligations where episode_id = any(cast((table beside) as text[]))
             and evidence_at - received_at > within) o
    group by 1, 2
)
select namespace, consumer, progress_at, message, received_at, live,
       coalesce((select sender from messages where position = done.follow_up_message),
                (select min(agent) from receipts r where r.message = done.message
                 and done.progress_at in (r.first_received_at, r.received_at))) as agent
from done left join slow using (namespace, consumer)
where next_at is null or periods && tstzrange(progress_at, next_at, '[]')
""")


async def read_remnant(db: Connection, removal: Removal) -> Sections:
    return {_PROGRESS.name: await _READ.column(db, **removal._asdict())}


async def save_remnant(db: Connection, remnant: Sections) -> None:
    await _PROGRESS.save(db, remnant)
