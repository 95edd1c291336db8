"""A consumer's progress through its backlog, and the deadlines that follow from it."""

from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.capture.parsing.times import BEGINNING
from episoded.consumption.rules.deadlines import Progress, deadlines
from episoded.episodes.profiles import Profiles
from episoded.schemas.profile import ANY
from episoded.store.database import Connection

_ON_KNOWN_MESSAGES = """
select received_at, progress_at from obligations
where (namespace, consumer) = ($1, $2) and progress_at > $3 and progress_at <= $4 and received_at <= $5
"""
# After a start in mid-run, or a gap, the head of a backlog is made of messages that we never saw.
_ON_UNSEEN_MESSAGES = """
select received_at, null, consumer from answers a
where (namespace, consumer) = ($1, $2) and received_at > $3 and received_at <= $4
  and (select true from obligations o where o.match_key = a.match_key and o.episode_id in (a.episode_id, '') limit 1)
      is null
union all
select received_at, agent, (select min(declared_kind) from lives l where (l.agent, l.namespace) = (r.agent, $1))
from receipts r where message is null and coalesce(namespace, '') = $1 and received_at > $3 and received_at <= $4
"""


class Queue(NamedTuple):
    namespace: str
    consumer: str
    within: timedelta
    live: bool


async def deadlines_of(
    db: Connection, queue: Queue, received: list[datetime], profiles: Profiles
) -> list[datetime]:
    """For messages of one queue, in the order received."""
    kind_of = profiles.in_force(queue.live).kind
    progress: list[Progress] = []
    after, through = received[0], received[-1] + queue.within
    # Progress matters up to the last deadline, which it may itself push back.
    while True:
        period = (queue.namespace, queue.consumer, after, through)
        progress += [Progress(*row) for row in await db.fetch(_ON_KNOWN_MESSAGES, *period, received[-1])]
        if queue.consumer != ANY:
            unseen = await db.fetch(_ON_UNSEEN_MESSAGES, *period)
            progress += [
                Progress(BEGINNING, at)
                for at, agent, kind in unseen
                if (kind or kind_of(agent)) == queue.consumer
            ]
        due = list(deadlines(received, progress, queue.within))
        if due[-1] <= through:
            return due
        after, through = through, due[-1] + (due[-1] - received[-1])
