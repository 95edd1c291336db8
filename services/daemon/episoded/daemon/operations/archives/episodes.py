"""Archives episodes, a group at a time: writes its files, and then removes it in one short transaction.

A kill at any point therefore leaves each episode either whole, or in a file and summarized.
"""

from collections.abc import AsyncIterator, Callable, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from episoded.daemon.operations.archives.files import check_folder, sync_folder, write_file
from episoded.daemon.operations.archives.removal import remove
from episoded.daemon.operations.archives.selection import (
    Execution,
    answering_others,
    at_rest,
    episodes_of,
    in_groups,
)
from episoded.daemon.operations.archives.summaries import summarize
from episoded.daemon.operations.episode_events import one_snapshot, own_positions, shared_positions
from episoded.episodes.archive.format import Sections, only
from episoded.episodes.archive.removal import plan_removal
from episoded.episodes.profiles import profile_of
from episoded.schemas.errors import InputError
from episoded.store.database import Connection, Pool
from episoded.store.projector.projector import Projector
from episoded.store.projector.rebuild import Progress, no_progress
from episoded.store.sql.statements import Statement

# Every version of the log lines that were copied to the files, and that no remaining episode has.
_UNSHARED_LOG_LINES = Statement("""
with copied as (select key from episode_logs where episode_id = any(:episodes) and position = any(:copied))
select position from row_versions where key = any(array(
    table copied except
    select key from episode_logs where key = any(array(table copied)) and episode_id <> all(:episodes)))
""")


class ArchiveUnderWay(InputError):
    pass


@dataclass
class Outcome:
    files: dict[str, Path] = field(default_factory=dict)
    """By execution id, for those that were archived."""
    events: int = 0


class _Written(NamedTuple):
    """A group, as it was when its files were written."""

    executions: list[Execution]
    changed_at: dict[str, int | None]
    own: dict[str, list[int]]
    copied: set[int]
    files: dict[str, Path]
    summary: Sections


@asynccontextmanager
async def sole_archiver(pool: Pool) -> AsyncIterator[None]:
    """A second archiver would write files of the same episodes."""
    async with pool.acquire() as db:
        if not await db.fetchval("select pg_try_advisory_lock(hashtext('episoded archive'), 0)"):
            raise ArchiveUnderWay("another archive of this database is under way; wait for it to end")
        try:
            yield
        finally:
            await db.execute("select pg_advisory_unlock(hashtext('episoded archive'), 0)")


@dataclass
class Archiver:
    pool: Pool
    projector: Projector
    folder: Path
    pack: bool = False
    """Whether a file holds a whole group, rather than one execution."""
    little_room: bool = False
    """If so, all are removed at once, and the projections are left to be rebuilt."""
    now: Callable[[], datetime] = lambda: datetime.now(UTC)

    async def archive(self, executions: list[Execution], progress: Progress = no_progress) -> Outcome:
        """An execution that is not at rest, or changes meanwhile, is left for next time."""
        check_folder(self.folder)
        outcome, left = Outcome(), executions
        # An episode that answers another's message can go only after that one.
        while left:
            written = []
            for group in in_groups(left):
                if files := await self._write(group):
                    written.append(files)
                if written and not self.little_room:
                    await self._remove([written.pop()], outcome)
                progress(len(outcome.files), len(executions))
            if written:
                await self._remove(written, outcome)
            tried, left = left, [each for each in left if each.execution_id not in outcome.files]
            if self.little_room or len(left) == len(tried):
                break
        return outcome

    @asynccontextmanager
    async def removing(self) -> AsyncIterator[Connection | None]:
        """The transaction of a removal, once any rebuild has ended. None if the projections await another."""
        async with self.projector.sole_rebuild() as rebuild, rebuild.removing_events() as (db, checkpoints):
            yield None if self.projector.needs_rebuild(checkpoints) else db

    async def _write(self, group: list[Execution]) -> _Written | None:
        async with self.pool.acquire() as db, one_snapshot(db):
            changed_at = await at_rest(db, group)
            group, own = await _removable(db, _within(group, changed_at))
            if not group:
                return None
            files: dict[str, Path] = {}
            copied: set[int] = set()
            profile = await profile_of(db, group[0].episodes[0])
            for part in [group] if self.pack else [[each] for each in group]:
                episodes = episodes_of(part)
                shared = await shared_positions(db, episodes)
                name = part[0].execution_id + (f"-and-{len(part) - 1}-more" if len(part) > 1 else "")
                positions = {*shared, *(position for each in episodes for position in own.get(each, ()))}
                path = await write_file(db, self.folder, name, part[0].started_at, profile, positions)
                files |= dict.fromkeys(episodes, path)
                copied.update(shared)
            summary = await summarize(db, files, own)
        sync_folder(self.folder)
        return _Written(group, changed_at, own, copied, files, summary)

    async def _remove(self, groups: list[_Written], outcome: Outcome) -> None:
        async with self.removing() as db:
            if not db:
                return
            files: dict[str, Path] = {}
            positions: set[int] = set()
            episodes, summaries = [], []
            for written in groups:
                executions, own = await _unchanged(db, written)
                if ids := episodes_of(executions):
                    files |= {each.execution_id: written.files[each.episodes[0]] for each in executions}
                    episodes += ids
                    positions.update(*own.values())
                    summaries.append(only(written.summary, set(ids)))
            if not episodes:
                return
            copied = set().union(*(written.copied for written in groups))
            positions.update(await _UNSHARED_LOG_LINES.column(db, episodes=episodes, copied=copied))
            removal = await plan_removal(db, episodes, positions)
            removed = await remove(db, removal, summaries, self.now(), self.little_room)
        outcome.files |= files
        outcome.events += removed


def _within(executions: list[Execution], episodes: Collection[str]) -> list[Execution]:
    return [each for each in executions if all(episode in episodes for episode in each.episodes)]


async def _removable(
    db: Connection, executions: list[Execution], written: dict[str, list[int]] | None = None
) -> tuple[list[Execution], dict[str, list[int]]]:
    """Those that can go together, and their events. Given what was `written`, they must have no other event."""
    while executions:
        own = await own_positions(db, episodes_of(executions))
        staying = await answering_others(db, own)
        if written is not None:
            in_files = set[int]().union(*written.values())
            staying |= {episode for episode, positions in own.items() if not in_files.issuperset(positions)}
        if not staying:
            return executions, own
        executions = _within(executions, set(episodes_of(executions)) - staying)
    return [], {}


async def _unchanged(db: Connection, written: _Written) -> tuple[list[Execution], dict[str, list[int]]]:
    same = (await at_rest(db, written.executions)).items() & written.changed_at.items()
    return await _removable(db, _within(written.executions, {episode for episode, _ in same}), written.own)
