"""Assigns the monitor's executions and PanDA's tasks to episodes."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from episoded.episodes import tables
from episoded.episodes.decoding.panda_rows import TaskLink
from episoded.episodes.decoding.row_versions import Owner, OwnerKind
from episoded.episodes.external.rows import RowChanges
from episoded.episodes.external.summaries import update_summaries
from episoded.episodes.lifecycle.assignment import Names, RangeChanges, load_ranges
from episoded.episodes.lifecycle.ranges import EpisodeRanges
from episoded.store.database import Connection
from episoded.store.sql.derived import insert_new, update, upsert
from episoded.store.sql.statements import Statement

_SAVE_LINKS = upsert(tables.task_links, where=lambda stored, new: new.at < stored.at, returning=["task_id"])
_ADD_UNREAD_TASKS = insert_new(tables.tasks, ["task_id"])
_EXECUTIONS = Statement("""
select execution_key, execution_id, started_at, episode_id from executions
where execution_key = any(:keys) or execution_id = any(:executions)
""")
_MOVE_EXECUTIONS = update(tables.executions, ["episode_id"])
_TASKS_WITH_LINKS = Statement("""
select t.episode_id, t.link_method, l.* from tasks t join task_links l using (task_id)
where t.task_id = any(cast(:tasks as text[]) || array(
    select task_id from task_links where execution_id = any(:executions) or run_id = any(:runs)))
""")
_MOVE_TASKS = update(tables.tasks, ["episode_id", "link_method"])
_EPISODES_OF_OWNERS = Statement("""
select 'execution' as owner_kind, execution_key as owner_id, episode_id from executions
where execution_key = any(:executions) and episode_id is not null
union all
select 'task', task_id, episode_id from tasks where task_id = any(:tasks) and episode_id is not null
""")


class _ExecutionEpisode(NamedTuple):
    execution_key: str
    episode_id: str | None


class TaskEpisode(NamedTuple):
    task_id: str
    episode_id: str | None
    link_method: int | None


@dataclass
class LinkChanges:
    episodes: set[str] = field(default_factory=set)
    """Those whose executions, files or tasks changed."""
    shrunk_episodes: set[str] = field(default_factory=set)
    """Those among them whose totals must be counted again."""
    with_changed_execution: set[str] = field(default_factory=set)
    """Those among them whose execution's own row came, went or changed."""
    moved_executions: list[str] = field(default_factory=list)
    episode_by_owner: dict[Owner, str] = field(default_factory=dict)
    """For the executions and tasks that have rows in this batch."""


def episode_of_task(task_id: str, links: Iterable[TaskLink], ranges: EpisodeRanges) -> TaskEpisode:
    """The most reliable link that leads to an episode counts; of two such links, the earlier."""
    found = []
    for link in links:
        if link.execution_id or link.namespace:
            episode = ranges.episode_of(link.execution_id, link.namespace, link.run_id, link.at)
        else:
            episode = ranges.latest_episode_of_run(link.run_id, link.at)
        if episode:
            found.append((link.method, link.at, episode))
    if not found:
        return TaskEpisode(task_id, None, None)
    method, _, episode = min(found)
    return TaskEpisode(task_id, episode, method)


async def link_to_episodes(
    db: Connection, rows: RowChanges, ranges: RangeChanges, links_on_the_bus: Iterable[TaskLink]
) -> LinkChanges:
    changes = LinkChanges()
    links = [*(link for version in rows.versions for link in version.links), *links_on_the_bus]
    linked_tasks = await _save_links(db, links)
    if rows.executions or ranges.executions:
        await _assign_executions(db, rows.executions, ranges, changes)
    if linked_tasks or ranges.executions:
        await _assign_tasks(db, linked_tasks, ranges, changes)
    if owners := {version.owner for version in rows.versions if version.owner and version.times}:
        changes.episode_by_owner = await _episodes_of(db, owners)
    for owner, episode in changes.episode_by_owner.items():
        changes.episodes.add(episode)
        if owner.owner_kind == OwnerKind.EXECUTION and owner.owner_id in rows.executions:
            changes.with_changed_execution.add(episode)
    changes.episodes |= changes.with_changed_execution
    changes.shrunk_episodes = await update_summaries(db, changes.episodes)
    return changes


async def _save_links(db: Connection, links: list[TaskLink]) -> set[str]:
    """Returns the tasks that have a new or earlier link."""
    earliest = {
        link.key: link for link in sorted(links, key=lambda link: (link.at, link.position), reverse=True)
    }
    tasks = set(await _SAVE_LINKS.column(db, batch=earliest.values()))
    await _ADD_UNREAD_TASKS.run(db, batch=[TaskEpisode(task, None, None) for task in tasks])
    return tasks


async def _assign_executions(
    db: Connection, keys: set[str], changed: RangeChanges, changes: LinkChanges
) -> None:
    rows = await _EXECUTIONS.rows(db, keys=keys, executions=changed.executions)
    ranges = await load_ranges(db, (Names(row["execution_id"], None) for row in rows))
    moved = []
    for row in rows:
        episode = ranges.episode_of(row["execution_id"], None, None, row["started_at"])
        if episode != row["episode_id"]:
            moved.append(_ExecutionEpisode(row["execution_key"], episode))
            changes.with_changed_execution.update(filter(None, (row["episode_id"], episode)))
    await _MOVE_EXECUTIONS.run(db, batch=moved)
    changes.moved_executions = [each.execution_key for each in moved]


async def _assign_tasks(db: Connection, tasks: set[str], changed: RangeChanges, changes: LinkChanges) -> None:
    links: dict[TaskEpisode, list[TaskLink]] = defaultdict(list)
    rows = await _TASKS_WITH_LINKS.rows(db, tasks=tasks, executions=changed.executions, runs=changed.runs)
    for row in map(dict, rows):
        stored = TaskEpisode(row["task_id"], row.pop("episode_id"), row.pop("link_method"))
        links[stored].append(TaskLink(**row))
    ranges = await load_ranges(db, (Names(row["execution_id"], row["run_id"]) for row in rows))
    moved = []
    for stored, own in links.items():
        if (decided := episode_of_task(stored.task_id, own, ranges)) != stored:
            moved.append(decided)
            changes.episodes.update(filter(None, (stored.episode_id, decided.episode_id)))
    await _MOVE_TASKS.run(db, batch=moved)


async def _episodes_of(db: Connection, owners: Collection[Owner]) -> dict[Owner, str]:
    rows = await _EPISODES_OF_OWNERS.rows(
        db,
        executions=[owner.owner_id for owner in owners if owner.owner_kind == OwnerKind.EXECUTION],
        tasks=[owner.owner_id for owner in owners if owner.owner_kind == OwnerKind.TASK],
    )
    return {Owner(row["owner_kind"], row["owner_id"]): row["episode_id"] for row in rows}
