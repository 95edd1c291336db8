"""The monitor's file rows as evidence of consumption, where the profile says that they are."""

from episoded.capture.databases.rows import MONITOR
from episoded.consumption.verdicts import saving as ledger
from episoded.consumption.verdicts.context import Stages
from episoded.episodes.external.linking import Joined
from episoded.store.database import Connection
from episoded.store.events import Event, Kind

_FILES = """
select f.id, x.episode_id, f.kind, f.name, f.parent, f.created_at
from (select * from file_rows where id = any($1::bigint[]) and execution <> all($2::text[])
      union all select * from file_rows where execution = any($2::text[])) f
join executions x using (execution) where x.episode_id is not null
"""
_WITHDRAW = """
delete from answers where message in (select id from file_rows where execution = any($1::text[]))
returning match_key, episode_id
"""


async def answer_with_files(db: Connection, stages: Stages, joined: Joined) -> set[tuple[bytes, str]]:
    """Returns the match keys, with their episodes, whose answers changed."""
    if not joined.new_files and not joined.moved_executions:
        return set()
    answered = {(row[0], row[1]) for row in await db.fetch(_WITHDRAW, joined.moved_executions)}
    files = await db.fetch(_FILES, joined.new_files, joined.moved_executions)
    await stages.load(db, [file[1] for file in files])
    answers = [
        (number, key, episode, created_at + delay)
        for number, episode, kind, name, parent, created_at in files
        for key, delay in stages.of(episode, False).expectations.file_answers(kind, name, parent).items()
    ]
    if answers:
        await db.copy_records_to_table(
            "answers", records=answers, columns=["message", "match_key", "episode_id", "received_at"]
        )
    return answered | {(key, episode) for _, key, episode, _ in answers}


async def reopen_awaited(db: Connection, joined: Joined, last: Event) -> None:
    """Reopens the verdicts that turned on how far the monitor had been read."""
    await ledger.reopen_episodes(db, joined.reread)
    if joined.reread or (last.kind, last.source) == (Kind.WATERMARK, MONITOR):
        await ledger.reopen_awaiting(db)
