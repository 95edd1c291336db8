"""Saves the messages and file rows that may be follow-ups, and loads those that may serve an obligation."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

from episoded.consumption import tables
from episoded.consumption.rules.evidence import FollowUp
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.episodes.changes import Changes
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete_by
from episoded.store.sql.statements import Statement

_DELETE_OF_MESSAGES = delete_by(tables.follow_ups.c.message)
_DELETE_OF_EXECUTIONS = Statement("""
delete from follow_ups where file in (select key from file_rows where execution_key = any(:executions)) returning *
""")
_FILES = Statement("""
select f.key, x.episode_id, f.kind, f.name, f.parent, f.created_at
from (select * from file_rows where key = any(:keys) and execution_key <> all(:executions)
      union all select * from file_rows where execution_key = any(:executions)) f
join executions x using (execution_key) where x.episode_id is not null
""")
_BY_KEY = Statement(
    """
    select f.* from :batch cross join lateral (
        select * from follow_ups f where (f.match_key, f.episode_id) = (batch.match_key, batch.episode_id) offset 0) f
    """,
    [tables.follow_ups.c.match_key, tables.follow_ups.c.episode_id],
)
_BY_KEY_ANYWHERE = Statement("select * from follow_ups where match_key = any(:keys)")


class _Place(NamedTuple):
    match_key: bytes
    episode_id: str


async def remove_follow_ups_of(db: Connection, messages: Collection[int]) -> list[FollowUp]:
    return await _DELETE_OF_MESSAGES.objects(db, FollowUp, values=messages) if messages else []


async def save_follow_ups(db: Connection, follow_ups: Collection[FollowUp]) -> None:
    await copy(db, tables.follow_ups, follow_ups)


async def update_file_follow_ups(
    db: Connection, changes: Changes, contexts: EpisodeContexts
) -> list[FollowUp]:
    """For new file rows, and those whose execution changed its episode. Returns all that came or went."""
    moved = changes.links.moved_executions
    if not changes.rows.new_files and not moved:
        return []
    removed = await _DELETE_OF_EXECUTIONS.objects(db, FollowUp, executions=moved)
    files = await _FILES.rows(db, keys=list(changes.rows.new_files), executions=moved)
    await contexts.load(db, [file["episode_id"] for file in files])
    added = []
    for file in files:
        expectations = contexts.of(file["episode_id"], live=False).expectations
        for key, delay in expectations.file_follow_up_keys(
            file["kind"], file["name"], file["parent"]
        ).items():
            at = file["created_at"] + delay
            added.append(FollowUp(at, None, file["key"], at, key, file["episode_id"]))
    await save_follow_ups(db, added)
    return removed + added


async def load_follow_ups(
    db: Connection, groups: Sequence[Sequence[Obligation]], unsaved: Iterable[FollowUp]
) -> list[Sequence[FollowUp]]:
    """For each group of peers: those of its episode, and where either side has none, messages of its namespace."""
    firsts = [group[0] for group in groups]
    anywhere = {each.match_key for each in firsts if each.match_key and not each.episode_id}
    places = {
        _Place(each.match_key, episode)
        for each in firsts
        if each.match_key and each.match_key not in anywhere
        for episode in (each.episode_id, "")
    }
    found = [*unsaved, *await _BY_KEY.objects(db, FollowUp, batch=places)]
    if anywhere:
        found += await _BY_KEY_ANYWHERE.objects(db, FollowUp, keys=anywhere)
    in_episodes: dict[tuple[bytes | None, str], list[FollowUp]] = defaultdict(list)
    for_no_episode: dict[bytes | None, list[FollowUp]] = defaultdict(list)
    for follow_up in found:
        in_episodes[follow_up.match_key, follow_up.episode_id].append(follow_up)
        if follow_up.match_key in anywhere and follow_up.message:
            for_no_episode[follow_up.match_key].append(follow_up)

    def candidates(first: Obligation) -> Sequence[FollowUp]:
        key, episode, namespace = first.match_key, first.episode_id, first.namespace
        own = in_episodes.get((key, episode), []) if episode else []
        others = in_episodes.get((key, "")) if episode else for_no_episode.get(key)
        if not others:
            return own
        return own + [each for each in others if not namespace or each.namespace in ("", namespace)]

    return list(map(candidates, firsts))
