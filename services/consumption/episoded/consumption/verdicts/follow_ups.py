"""Saves the messages and file rows that may be follow-ups, and finds the first one for an obligation."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from episoded.capture.parsing.times import REORDERING
from episoded.consumption import tables
from episoded.consumption.rules.evidence import FollowUp
from episoded.consumption.rules.expectations import StoredMessage
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.episodes.changes import Changes
from episoded.episodes.decoding.messages import Message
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
_SAME_KEY = "select f.message, f.file, f.received_at from follow_ups f where f.match_key = batch.match_key"
# Where either side has no episode, the follow-up must be a message of the same namespace, and not much earlier.
_BY_NAMESPACE_AND_TIME = """
f.received_at >= batch.received_at - cast(:reordering as interval) and f.message <> batch.message
and (select batch.namespace in ('', coalesce(m.namespace, batch.namespace))
     from messages m where m.position = f.message)
"""
_FIRST = Statement(
    f"""
    select batch.message as original, batch.expectation, first.* from :batch cross join lateral (
        ({_SAME_KEY} and f.episode_id = batch.episode_id and batch.episode_id <> ''
           and f.received_at >= coalesce(batch.not_before, '-infinity') and f.message is distinct from batch.message
         order by f.received_at limit 1)
        union all
        ({_SAME_KEY} and batch.episode_id <> '' and f.episode_id = '' and {_BY_NAMESPACE_AND_TIME}
         order by f.received_at limit 1)
        union all
        ({_SAME_KEY} and batch.episode_id = '' and {_BY_NAMESPACE_AND_TIME} order by f.received_at limit 1)
        order by received_at limit 1
    ) first
    """,
    [
        tables.obligations.c[name]
        for name in (
            "message",
            "expectation",
            "match_key",
            "episode_id",
            "namespace",
            "not_before",
            "received_at",
        )
    ],
)


class StoredFollowUp(NamedTuple):
    """A row of `follow_ups`."""

    match_key: bytes
    episode_id: str
    received_at: datetime
    message: int | None = None
    file: bytes | None = None
    namespace: str | None = None
    consumer: str | None = None


async def remove_follow_ups_of(db: Connection, messages: Collection[int]) -> list[StoredFollowUp]:
    return await _DELETE_OF_MESSAGES.objects(db, StoredFollowUp, values=messages) if messages else []


async def save_message_follow_ups(
    db: Connection, messages: Iterable[Message | StoredMessage], contexts: EpisodeContexts
) -> list[StoredFollowUp]:
    follow_ups = list(_follow_ups_in(messages, contexts))
    await copy(db, tables.follow_ups, follow_ups)
    return follow_ups


def _follow_ups_in(
    messages: Iterable[Message | StoredMessage], contexts: EpisodeContexts
) -> Iterator[StoredFollowUp]:
    for message in messages:
        expectations, participants, workflow, run_id = contexts.of(message.episode_id, message.live)
        for key, consumer in expectations.follow_up_keys(message, workflow, participants).items():
            episode, namespace = message.episode_id or "", message.namespace or ""
            follow_up = StoredFollowUp(
                key, episode, message.received_at, message.position, None, namespace, consumer
            )
            yield follow_up
            # It names one execution and the run of another, so its original may be in either episode.
            if run_id and message.run_id and message.run_id != run_id:
                yield follow_up._replace(episode_id="", consumer=None)


async def update_file_follow_ups(
    db: Connection, changes: Changes, contexts: EpisodeContexts
) -> list[StoredFollowUp]:
    """For new file rows, and those whose execution changed its episode. Returns all that came or went."""
    moved = changes.links.moved_executions
    if not changes.rows.new_files and not moved:
        return []
    removed = await _DELETE_OF_EXECUTIONS.objects(db, StoredFollowUp, executions=moved)
    files = await _FILES.rows(db, keys=list(changes.rows.new_files), executions=moved)
    await contexts.load(db, [file["episode_id"] for file in files])
    added = []
    for file in files:
        expectations = contexts.of(file["episode_id"], live=False).expectations
        for key, delay in expectations.file_follow_up_keys(
            file["kind"], file["name"], file["parent"]
        ).items():
            added.append(
                StoredFollowUp(key, file["episode_id"], file["created_at"] + delay, file=file["key"])
            )
    await copy(db, tables.follow_ups, added)
    return removed + added


async def first_follow_ups(
    db: Connection, obligations: Iterable[Obligation]
) -> dict[tuple[int, int], FollowUp]:
    """By message and expectation."""
    rows = await _FIRST.rows(
        db, batch=[each for each in obligations if each.match_key], reordering=REORDERING
    )
    return {
        (row["original"], row["expectation"]): FollowUp(row["received_at"], row["message"], row["file"])
        for row in rows
    }
