"""Loads the mentions from which the ranges of some executions, and of their runs, are worked out again.

A producer may give every execution the same run number. So a run is read only from the first change onward,
wherever that gives the same ranges as reading it whole.
"""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import NamedTuple

from episoded.episodes import tables
from episoded.episodes.lifecycle.ranges import Mention, runs_settled_before
from episoded.store.database import Connection
from episoded.store.sql.derived import select_by
from episoded.store.sql.statements import Statement

_EVER = datetime(1900, 1, 1, tzinfo=UTC)
RUN_SINCE = [tables.episode_ranges.c.run_id, tables.episode_ranges.c.since]
_OF_EXECUTIONS = select_by(tables.execution_mentions.c.execution_id)
# The recursion steps from one namespace of a run to the next in the index, and so reads no other rows.
_FROM_THE_LAST_BEFORE = Statement(
    """
    with recursive used as (
        select run_id, since,
               (select min(namespace) from execution_mentions m where m.run_id = batch.run_id) as namespace
        from :batch
        union all
        select run_id, since, (select min(namespace) from execution_mentions m
                               where m.run_id = used.run_id and m.namespace > used.namespace)
        from used where namespace is not null
    )
    select m.* from used cross join lateral (
        select * from execution_mentions m
        where (m.run_id, m.namespace) = (used.run_id, used.namespace) and m.at >= coalesce((
            select max(at) from execution_mentions b
            where (b.run_id, b.namespace) = (used.run_id, used.namespace) and b.at < used.since), used.since)
        offset 0) m
    """,
    RUN_SINCE,
)
_OF_RUNS = Statement("""
select * from execution_mentions
where execution_id = any(array(select execution_id from execution_mentions where run_id = any(:runs)))
""")


class RunSince(NamedTuple):
    run_id: str
    since: datetime


class Related(NamedTuple):
    mentions: set[Mention]
    """All those of each execution that is among them."""
    since: dict[str, datetime]
    """For each run that the changed executions name: from when the mentions give its ranges."""


async def load_related(db: Connection, changed: Collection[str]) -> Related:
    own = await _OF_EXECUTIONS.objects(db, Mention, values=changed)
    since: dict[str, datetime] = {}
    for each in own:
        if each.run_id:
            since[each.run_id] = min(each.at, since.get(each.run_id, each.at))
    of_runs = await _FROM_THE_LAST_BEFORE.objects(
        db, Mention, batch=[RunSince(*item) for item in since.items()]
    )
    mentions = set(own)
    if others := {each.execution_id for each in of_runs}.difference(changed):
        mentions.update(await _OF_EXECUTIONS.objects(db, Mention, values=others))
    earlier = [each for each in of_runs if each.at < since[each.run_id]]
    settled = runs_settled_before(since, earlier, own, mentions)
    if partly_read := {each.run_id for each in earlier} - settled:
        mentions.update(await _OF_RUNS.objects(db, Mention, runs=partly_read))
    return Related(mentions, {run: at if run in settled else _EVER for run, at in since.items()})
