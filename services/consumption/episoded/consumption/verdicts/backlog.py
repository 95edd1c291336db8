"""Loads a consumer's progress through its backlog, from which its deadlines follow."""

from datetime import datetime

from episoded.capture.parsing.times import BEGINNING
from episoded.consumption.rules.deadlines import Progress, deadlines
from episoded.consumption.verdicts.storage import Queue
from episoded.episodes.profiles import Profiles
from episoded.schemas.profile import ANY
from episoded.store.database import Connection
from episoded.store.sql.statements import Statement

_ON_KNOWN_MESSAGES = Statement("""
select coalesce(copy_of_at, received_at) as message_received_at, progress_at as at from obligations_and_copies
where (namespace, consumer) = (:namespace, :consumer) and progress_at > :after and progress_at <= :through
  and coalesce(copy_of_at, received_at) <= :last_received_at
union all
select received_at, progress_at from archived_progress
where (namespace, consumer) = (:namespace, :consumer) and progress_at > :after and progress_at <= :through
  and received_at <= :last_received_at
""")
# After a start in mid-run, or a gap, the head of a backlog is made of messages that we never saw.
_ON_UNSEEN_MESSAGES = Statement("""
select unnest(times) as received_at, null as agent, consumer as kind from (
    select match_key, episode_id, consumer, array_agg(received_at) as times from follow_ups
    where (namespace, consumer) = (:namespace, :consumer) and received_at > :after and received_at <= :through
    group by 1, 2, 3 offset 0) f
where (select true from obligations o where o.match_key = f.match_key and o.episode_id in (f.episode_id, '') limit 1)
      is null
union all
select received_at, agent,
       (select min(declared_kind) from agent_sessions s where (s.agent, s.namespace) = (r.agent, :namespace))
from receipts r
where message is null and coalesce(namespace, '') = :namespace and received_at > :after and received_at <= :through
""")
# A commit may pass messages of other types, or ones that we never saw. It counts for the next that is expected.
_BY_COMMITS = Statement("""
select next.received_at as message_received_at, g.read_at as at from group_offsets g cross join lateral (
    select received_at from obligations o
    where (o.group_id, o.destination, o.partition, o.live) = (g.group_id, g.topic, g.partition, g.live)
      and o.partition_offset >= coalesce(g.previous, g.committed) and (namespace, consumer) = (:namespace, :consumer)
    order by o.partition_offset, received_at limit 1
) next
where g.group_id = any(:groups) and g.read_at > :after and g.read_at <= :through and g.live = :live
  and g.attended and g.committed > coalesce(g.previous, 0)
""")


async def load_deadlines(
    db: Connection, queue: Queue, received: list[datetime], profiles: Profiles
) -> list[datetime]:
    """For messages of one queue, in the order received."""
    reader = profiles.in_force(queue.live)
    groups = {each.group for each in reader.profile.expect if each.group and each.consumer == queue.consumer}
    progress: list[Progress] = []
    after, through = received[0], received[-1] + queue.within
    # Progress matters up to the last deadline, but may itself make that deadline later. So load until it does not.
    while True:
        period = {
            "namespace": queue.namespace,
            "consumer": queue.consumer,
            "after": after,
            "through": through,
        }
        progress += await _ON_KNOWN_MESSAGES.objects(db, Progress, **period, last_received_at=received[-1])
        if groups:
            progress += await _BY_COMMITS.objects(db, Progress, **period, groups=groups, live=queue.live)
        if queue.consumer != ANY:
            progress += [
                Progress(BEGINNING, row["received_at"])
                for row in await _ON_UNSEEN_MESSAGES.rows(db, **period)
                if (row["kind"] or reader.kind(row["agent"])) == queue.consumer
            ]
        due = list(deadlines(received, progress, queue.within))
        if due[-1] <= through:
            return due
        after, through = through, due[-1] + (due[-1] - received[-1])
