"""Looks names up. Every query here is answered from an index, and reads a bounded number of rows."""

from datetime import datetime
from typing import NamedTuple

from episoded.store.database import Connection
from episoded.view.find.words import all_of, loosely, words_in

KINDS = ("episode", "incident", "alert", "agent", "file", "message", "task", "job")
"""In the order in which they are listed."""
_MOST_READ = 5_000
_SHORTEST_ID_START = 6

# The parameters are the tsquery, the whole text, the number of rows wanted, and the episodes to keep to, if any.
_IN_SCOPE = "($4::text[] is null or episode_id = any($4))"
_NAMES = f"select kind, name, episode_id, run_id, at from episoded.names where {_IN_SCOPE}"
_EPISODES_AND_AGENTS = f"""
select kind, name, episode_id, at, null::bigint as position,
       lower(name) = lower($2) or starts_with(name, $2 || '~') or run_id is not distinct from $2 as exact
from (({_NAMES} and kind = 'episode' and words @@ $1::text::tsquery and name <> $2 limit {_MOST_READ})
      union all {_NAMES} and kind = 'episode' and name = $2
      union all {_NAMES} and kind = 'agent' and words @@ $1::text::tsquery) read
order by exact desc, at desc nulls last, name limit $3
"""
# Of names with the same words, the shortest is nearest: a file comes before those that are named after it.
_FILES = f"""
select 'file' as kind, filename as name, episode_id, min(at) as at, null::bigint as position,
       lower(filename) = lower($2) as exact
from (select filename, episode_id, at from episoded.file_mentions
      where words @@ $1::text::tsquery and {_IN_SCOPE} limit {_MOST_READ}) read
group by filename, episode_id order by exact desc, length(filename), at desc, filename limit $3
"""
# The parameters are the text, the end of the range of ids that begin with it, and the number of rows wanted.
# An incident is named after an alert, through which it is found even after it has become part of another.
_IDS = """
(select 'message' as kind, message_id as name, episode_id, sent_at as at, position,
        message_id = $1 or starts_with(message_id, $1 || '~') as exact
 from episoded.messages where message_id ~>=~ $1 and message_id ~<=~ $2 order by message_id using ~<~ limit $3)
union all
(select distinct on (2) case when is_incident then 'incident' else 'alert' end,
        case when is_incident then incident_id else alert_id end, episode_id, raised_at, null::bigint, alert_id = start
 from episoded.alerts, (select regexp_replace(lower($1), '^inc-', ''), $1 ilike 'inc-%') typed (start, is_incident)
 where length(start) >= 4 and alert_id between start and start || 'z' and starts_with(alert_id, start) limit $3)
union all
select 'task', task_id, episode_id, created_at, null, true from episoded.tasks where task_id = $1
union all
select 'job', job_id, episode_id, created_at, null, true from episoded.jobs
where job_id = regexp_replace($1, '^job-', '')
"""


class Candidate(NamedTuple):
    kind: str
    name: str
    episode_id: str | None
    at: datetime | None
    position: int | None
    exact: bool
    """The text is its whole name, or the number of its run."""


async def prefer_indexes(db: Connection) -> None:
    """Until the transaction ends. Given common words and a limit, the planner would read a table from its start."""
    await db.execute("set local enable_seqscan = off; set local max_parallel_workers_per_gather = 0")


async def by_id(db: Connection, text: str, most: int) -> list[Candidate]:
    """Things whose id is the text, or begins with it."""
    last = text + "\U0010ffff" * (len(text) >= _SHORTEST_ID_START)
    return [Candidate(**row) for row in await db.fetch(_IDS, text, last, most)]


async def by_words(
    db: Connection,
    text: str,
    most: int,
    *,
    loose: bool = False,
    files: bool = True,
    episodes: list[str] | None = None,
) -> list[Candidate]:
    """Things whose name has all the text's words."""
    words = words_in(text)

    async def read(query: str, every_prefix: bool) -> list[Candidate]:
        wanted = loosely(words, every_prefix) if loose else all_of(words)
        return [Candidate(**row) for row in await db.fetch(query, wanted or None, text, most, episodes)]

    return await read(_EPISODES_AND_AGENTS, True) + (await read(_FILES, False) if files else [])
