"""Loads what consumer groups show of messages, and finds the messages that new readings concern."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from episoded.capture.kafka.groups.changes import EVERY_GROUP
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.rules.offsets import Commit, GroupHistory, Standing, find_commits, standing_of
from episoded.episodes.groups.rows import GroupCoverage, GroupMember, GroupOffset, GroupRows
from episoded.episodes.tables import group_members, group_offsets
from episoded.store.database import Connection
from episoded.store.sql.statements import Statement

_Key = tuple[int, int]
"""An obligation's message and expectation."""

_MOVE = [
    group_offsets.c[name]
    for name in ("group_id", "topic", "partition", "live", "read_at", "previous", "committed")
]
_IN_PARTITION = "(group_id, topic, partition, live) = (:group_id, :topic, :partition, :live)"
_MOVES_PAST = Statement(f"""
with passing as (
    select * from group_offsets where {_IN_PARTITION} and committed > :lowest and coalesce(previous, 0) <= :highest
)
table passing
union select * from group_offsets
      where {_IN_PARTITION} and coalesce(committed, 0) < previous and read_at > (select min(read_at) from passing)
order by read_at, position
""")
_MOVES_DURING = Statement(f"""
select * from group_offsets where {_IN_PARTITION} and read_at <= :end and read_at >= coalesce(
    (select max(read_at) from group_offsets where {_IN_PARTITION} and read_at <= :start), :start)
order by read_at, position
""")
# Of the members that were gone before the period, only the last can matter.
_MEMBERS = Statement("""
select * from group_members where (group_id, live) = (:group_id, :live) and joined_at <= :end
  and coalesce(ended_at, 'infinity') >= coalesce(
      (select max(coalesce(ended_at, 'infinity')) from group_members
       where (group_id, live) = (:group_id, :live) and coalesce(ended_at, 'infinity') < :start), :start)
""")
_READINGS = Statement(
    "select * from group_coverage where (group_id, live) = (:group_id, :live) order by read_at, position"
)
# Whether a group's first offset shows anything depends on who was a member before.
_FIRST_OFFSETS_SINCE = Statement(
    """
    select distinct g.* from :batch join group_offsets g using (group_id, live)
    where g.previous is null and g.read_at >= batch.joined_at
    """,
    [group_members.c.group_id, group_members.c.live, group_members.c.joined_at],
)
# A commit changes nothing where there is stronger evidence. A rewind concerns only messages that came after it.
_CONCERNED = Statement(
    """
    select distinct o.message from :batch cross join lateral (
        select * from obligations_and_copies o
        where (o.group_id, o.destination, o.partition, o.live)
              = (batch.group_id, batch.topic, batch.partition, batch.live)
          and o.partition_offset >= least(coalesce(batch.previous, 0), coalesce(batch.committed, 0))
          and o.partition_offset < greatest(batch.previous, batch.committed) offset 0) o
    where coalesce(o.evidence, 'broker') = 'broker'
      and (batch.committed > o.partition_offset or o.received_at > batch.read_at)
    order by 1
    """,
    _MOVE,
)


class _Partition(NamedTuple):
    """As one group reads it."""

    group_id: str
    topic: str | None
    partition: int | None
    live: bool


async def messages_concerned_by(db: Connection, news: GroupRows) -> list[int]:
    moves = news.offsets + await _FIRST_OFFSETS_SINCE.objects(db, GroupOffset, batch=news.members)
    return await _CONCERNED.column(db, batch=moves)


async def load_commits(db: Connection, obligations: Iterable[Obligation]) -> dict[_Key, Commit]:
    """For those of the obligations that their group has passed."""
    commits = {}
    for partition, own in _by_partition(obligations).items():
        offsets = [each.partition_offset or 0 for each in own]
        moves = await _MOVES_PAST.objects(
            db, GroupOffset, **partition._asdict(), lowest=min(offsets), highest=max(offsets)
        )
        members = []
        if any(each.previous is None for each in moves):
            members = await _load_members(db, partition, own, max(each.earliest_deadline for each in own))
        for each, commit in find_commits(own, GroupHistory(moves, members)):
            commits[each.message, each.expectation] = commit
    return commits


async def load_standings(db: Connection, overdue: Iterable[Obligation]) -> dict[_Key, Standing]:
    """For those of the obligations that name a group. Each must have its `deadline`."""
    standings = {}
    for partition, own in _by_partition(overdue).items():
        deadlines = [each.deadline or each.earliest_deadline for each in own]
        place, end = partition._asdict(), max(deadlines)
        history = GroupHistory(
            await _MOVES_DURING.objects(db, GroupOffset, **place, start=min(deadlines), end=end),
            await _load_members(db, partition, own, end),
            await _READINGS.objects(db, GroupCoverage, **place),
            await _READINGS.objects(db, GroupCoverage, **place | {"group_id": EVERY_GROUP}),
        )
        for each, deadline in zip(own, deadlines, strict=True):
            standings[each.message, each.expectation] = standing_of(each, deadline, history)
    return standings


async def _load_members(
    db: Connection, partition: _Partition, obligations: Sequence[Obligation], end: datetime
) -> list[GroupMember]:
    start = min(min(each.sent_at, each.received_at) for each in obligations)
    return await _MEMBERS.objects(db, GroupMember, **partition._asdict(), start=start, end=end)


def _by_partition(obligations: Iterable[Obligation]) -> Mapping[_Partition, list[Obligation]]:
    found = defaultdict(list)
    for each in obligations:
        if each.group_id:
            found[_Partition(each.group_id, each.destination, each.partition, each.live)].append(each)
    return found
