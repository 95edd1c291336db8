"""Notes each live episode the first time that it settles, which earns it one closing summary."""

from collections.abc import Collection

from episoded.store.database import Connection
from episoded.store.sql.statements import Statement

_NOTE = Statement("""
with settled as (
    insert into settled_episodes select episode_id from episodes
    where episode_id = any(:episodes) and live and status not in ('running', 'draining') and first_at is not null
    on conflict do nothing returning episode_id
)
insert into episoded_log.summaries (episode_id, started_at)
select episode_id, first_at from settled join episodes using (episode_id) where :notify
on conflict do nothing
""")


async def note_settled(db: Connection, episodes: Collection[str], notify: bool) -> None:
    """A rebuild notes them without `notify`, so that a later change to an old episode sends nothing."""
    if episodes:
        await _NOTE.run(db, episodes=episodes, notify=notify)
