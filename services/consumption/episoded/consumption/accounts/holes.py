"""Decides, for each hole in a tally, whether its messages are missing."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from asyncpg import Record

from episoded.consumption import tables
from episoded.consumption.accounts.tallies import CountedType
from episoded.consumption.rules.counts import HoleCoverage, decide_hole, holes_in, numbering_problem
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.consumption.verdicts.coverage import load_monitor_coverage
from episoded.episodes.clock import FOREVER, Clock
from episoded.episodes.gaps.storage import load_gaps
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete_by, select_by
from episoded.store.sql.statements import Statement

_WAITING = Statement("""
select distinct episode_id from missing_ranges where waiting_for is not null and (
    waiting_for = 'monitor'
    or deadline <= case when live then :live_horizon else cast(:past_horizon as timestamptz) end)
""")
_EPISODES = Statement("""
select episode_id, coalesce(namespace, '') as namespace, live, first_at,
       exists (select from execution_mentions m
               where m.execution_id = e.execution_id and m.kind = 'start' and m.at between e.first_at and e.last_at)
           as saw_start
from episodes e where episode_id = any(:episodes) and first_at is not null
""")
_UNANNOUNCED_FILES = Statement("""
select min(created_at) from (
    select f.name, f.created_at, false as announced from executions x join file_rows f using (execution_key)
    where x.episode_id = :episode and f.kind = :kind
    union all
    select file_name, null, true from messages where episode_id = :episode and msg_type = :msg_type
) files group by name having not bool_or(announced)
""")
_STORED = select_by(tables.missing_ranges.c.episode_id)
_DELETE = delete_by(tables.missing_ranges.c.episode_id)


class _MissingRange(NamedTuple):
    episode_id: str
    namespace: str
    msg_type: str
    live: bool
    first_number: int | None
    size: int
    state: str
    deadline: datetime
    reason: str
    waiting_for: str | None


@dataclass
class HoleChanges:
    dirty_episodes: set[str] = field(default_factory=set)
    any_withdrawn: bool = False


async def episodes_with_due_holes(db: Connection, clock: Clock) -> set[str]:
    horizons = {"live_horizon": clock.horizon(live=True), "past_horizon": clock.horizon(live=False)}
    return set(await _WAITING.column(db, **horizons))


async def update_holes(
    db: Connection,
    episodes: Collection[str],
    tallies: dict[str, list[CountedType]],
    contexts: EpisodeContexts,
    clock: Clock,
) -> HoleChanges:
    if not episodes:
        return HoleChanges()
    before = set(await _STORED.objects(db, _MissingRange, values=episodes))
    with_holes = [episode for episode, own in tallies.items() if any(any(holes_in(*each)) for each in own)]
    after = await _decide(db, with_holes, tallies, contexts, clock) if with_holes else set()
    if changed := {each.episode_id for each in before ^ after}:
        await _DELETE.run(db, values=changed)
        await copy(db, tables.missing_ranges, [each for each in after if each.episode_id in changed])
    was_missing, is_missing = ({each for each in side if each.state == "missing"} for side in (before, after))
    # Within one batch, a hole may be missing for a while before the monitor's rows make it unknown.
    newly_unknown = any(each.state == "unknown" and not each.waiting_for for each in after - before)
    return HoleChanges(
        dirty_episodes={each.episode_id for each in was_missing ^ is_missing},
        any_withdrawn=newly_unknown or not was_missing <= is_missing,
    )


async def _decide(
    db: Connection,
    episodes: list[str],
    tallies: dict[str, list[CountedType]],
    contexts: EpisodeContexts,
    clock: Clock,
) -> set[_MissingRange]:
    rows = await _EPISODES.rows(db, episodes=episodes)
    gaps = await load_gaps(db, min((row["first_at"] for row in rows), default=FOREVER), FOREVER)
    monitor = await load_monitor_coverage(db, episodes, gaps, clock)
    decided: set[_MissingRange] = set()
    for row in rows:
        episode = row["episode_id"]
        for counted in tallies[episode]:
            coverage = HoleCoverage(
                clock.horizon(row["live"]),
                row["first_at"],
                row["live"],
                row["saw_start"],
                gaps,
                episode_id=episode,
            )
            kind = contexts.of(episode, row["live"]).expectations.kind_of_file_announced_by(
                counted.entry.message
            )
            if kind and episode in monitor:
                files = await _UNANNOUNCED_FILES.column(
                    db, episode=episode, kind=kind, msg_type=counted.entry.message
                )
                coverage = coverage._replace(
                    monitor=monitor[episode]._replace(file_kind=kind), unannounced_files=files
                )
            decided.update(_ranges(row, counted, coverage))
    return decided


def _ranges(episode: Record, counted: CountedType, coverage: HoleCoverage) -> Iterator[_MissingRange]:
    problem = numbering_problem(*counted)
    place = (episode["episode_id"], episode["namespace"], counted.entry.message, episode["live"])
    for hole in holes_in(*counted):
        yield _MissingRange(
            *place, hole.first, hole.size, *decide_hole(hole, counted.entry, problem, coverage)
        )
