"""Loads the mentions from which the ranges of some executions, and of their runs, are worked out again.

A producer may give every execution the same run number. So a run is read only from the first change onward, or
only in windows around the changes, wherever that gives the same ranges as reading it whole.
"""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Column

from episoded.episodes import tables
from episoded.episodes.clock import FOREVER
from episoded.episodes.lifecycle.ranges import Mention, runs_settled_before
from episoded.episodes.lifecycle.windows import EVER, Window, checked_windows, merged_windows
from episoded.store.database import Connection
from episoded.store.sql.declaring import Timestamp
from episoded.store.sql.derived import select_by
from episoded.store.sql.statements import Statement

WINDOW = [tables.episode_ranges.c.run_id, tables.episode_ranges.c.since, Column("until", Timestamp)]
# Up to this many mentions of other executions are simply read, which is cheaper than to find the windows.
_FEW_OTHERS = 50
_OF_EXECUTIONS = select_by(tables.execution_mentions.c.execution_id)
_WITH_RUNS = "(select * from execution_mentions where run_id <> '')"
_NEIGHBOURS = f"from {_WITH_RUNS} n where (n.run_id, n.namespace) = (used.run_id, used.namespace)"
# For each namespace, from the last mention before a window to the first one after it.
# The recursion steps from one namespace of a run to the next in the index, and so reads no other rows.
_AROUND_WINDOWS = Statement(
    f"""
    with recursive used as (
        select run_id, since, until,
               (select min(namespace) from {_WITH_RUNS} m where m.run_id = batch.run_id) as namespace
        from :batch
        union all
        select run_id, since, until, (select min(namespace) from {_WITH_RUNS} m
                                      where m.run_id = used.run_id and m.namespace > used.namespace)
        from used where namespace is not null
    )
    select m.* from used cross join lateral (
        select * from {_WITH_RUNS} m where (m.run_id, m.namespace) = (used.run_id, used.namespace)
          and m.at >= coalesce((select max(at) {_NEIGHBOURS} and n.at < used.since), used.since)
          and m.at <= case when used.until = :forever then used.until
                           else coalesce((select min(at) {_NEIGHBOURS} and n.at > used.until), used.until) end
        offset 0) m
    where used.namespace is not null limit :most
    """,
    WINDOW,
)
_UP_TO_THE_NEXT = Statement(
    f"""
    select run_id, at as since, coalesce((select min(at) {_NEIGHBOURS} and n.at > used.at), :forever) as until
    from (select distinct * from :batch) used
    """,
    list(tables.execution_mentions.c["run_id", "namespace", "at"]),
)
_OF_RUNS = Statement(f"""
select * from execution_mentions
where execution_id = any(array(select execution_id from {_WITH_RUNS} m where run_id = any(:runs)))
""")


class Related(NamedTuple):
    mentions: set[Mention]
    """All those of each execution that is among them."""
    windows: list[Window]
    """For each run that the changed executions name: the periods in which the mentions give its ranges."""


async def load_related(db: Connection, changed: Collection[str], former: Collection[Mention]) -> Related:
    """`former` are the mentions that have just been given an earlier time, as they were."""
    own = await _OF_EXECUTIONS.objects(db, Mention, values=changed)
    mentions, changes = set(own), [each for each in (*own, *former) if each.run_id]
    onward = merged_windows(Window(each.run_id, each.at, FOREVER) for each in changes)
    windows: list[Window] = []
    most = 2 * len(own) + _FEW_OTHERS
    of_runs = await _around(db, onward, most)
    if len(of_runs) == most:
        windows = merged_windows(await _UP_TO_THE_NEXT.objects(db, Window, batch=changes, forever=FOREVER))
        near = await _around(db, windows)
        await _add_executions(db, mentions, near)
        windows = checked_windows(windows, changes, near, mentions)
        done = {each.run_id for each in windows}
        onward = [each for each in onward if each.run_id not in done]
        of_runs = await _around(db, onward)
    await _add_executions(db, mentions, of_runs)

    since = {each.run_id: each.since for each in onward}
    earlier = [each for each in of_runs if each.at < since[each.run_id]]
    settled = runs_settled_before(since, earlier, own, mentions)
    if partly_read := {each.run_id for each in earlier} - settled:
        mentions.update(await _OF_RUNS.objects(db, Mention, runs=partly_read))
    windows += [each if each.run_id in settled else each._replace(since=EVER) for each in onward]
    return Related(mentions, sorted(windows))


async def _around(db: Connection, windows: list[Window], most: int | None = None) -> list[Mention]:
    return await _AROUND_WINDOWS.objects(db, Mention, batch=windows, forever=FOREVER, most=most)


async def _add_executions(db: Connection, mentions: set[Mention], found: list[Mention]) -> None:
    if others := {each.execution_id for each in found} - {each.execution_id for each in mentions}:
        mentions.update(await _OF_EXECUTIONS.objects(db, Mention, values=others))
