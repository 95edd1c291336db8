"""What is said of an episode whose events are archived."""

import shlex

from episoded.schemas.errors import InputError
from episoded.store.database import Connection, Pool
from episoded.view.find.outcomes import counted
from episoded.view.lookup import find_episode

_ARCHIVE = """
select archived_at, archive_file, late_message_count from episoded.episodes
where episode_id = $1 and archived_at is not null
"""


async def where_archived(db: Connection | Pool, episode_id: str) -> str | None:
    """When it was archived, and how to bring it back. None if it is not archived."""
    if not (row := await db.fetchrow(_ARCHIVE, episode_id)):
        return None
    late = row["late_message_count"]
    since = f", and {counted(late, 'message')} came after that" if late else ""
    command = f"episoded import {shlex.quote(row['archive_file'])}"
    return f"archived on {row['archived_at']:%Y-%m-%d}{since}; `{command}` brings its messages back"


async def find_unarchived(db: Connection | Pool, name: str) -> str:
    """As `find_episode`, for work that needs the messages."""
    episode_id = await find_episode(db, name)
    if where := await where_archived(db, episode_id):
        raise InputError(f"{episode_id} was {where}")
    return episode_id
