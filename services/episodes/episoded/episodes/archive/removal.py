"""Deletes the rows that were made from events which leave the log."""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple

from episoded.store.database import Connection
from episoded.store.sql.statements import Statement


class Removal(NamedTuple):
    """What one transaction removes. The fields after the first two let each table be searched by an index."""

    episodes: Collection[str]
    positions: Collection[int]
    """Of all the events."""
    messages: Collection[int]
    digests: Collection[bytes]
    """By which records name those messages."""
    agents: Collection[str]
    """Those that sent the records among the events."""
    since: datetime | None
    """With `until`, the period in which they did."""
    until: datetime | None


_OF_MESSAGES = Statement("""
with gone as (select position, digest from messages where position = any(:positions)),
named as (select digest from gone union select unnest(cast(:refs as bytea[]))), records as (
    select agent, at, coalesce(finished_at, at) as until from receipts where message in (select position from gone)
    union all select agent, at, coalesce(finished_at, at) from receipts where ref = any(:refs) and message is null
    union all select agent, at, at from named join sends using (digest)
    where position in (select unnest(cast(:positions as bigint[])))
)
select array(select position from gone) as messages,
       array(select digest from named where digest is not null) as digests,
       coalesce(array_agg(distinct agent), '{}') as agents,
       min(at) - interval '1 hour' as since, max(until) + interval '1 hour' as until
from records
""")
SEEN_REPORTS = """
select r.*, r.ctid as place, r.at = s.born_at or r.last_at = s.last_seen_at as bounds_session
from agent_sessions s join agent_reports r on (r.agent, r.namespace) = (s.agent, s.namespace)
 and r.at between greatest(s.born_at, :since) and least(s.last_seen_at, :until) and r.report_type = 'seen'
where s.agent = any(:agents) and s.witness = 'record' and s.last_seen_at >= :since and s.born_at <= :until
"""

_EPISODES, _EVENTS = "episode_id = any(:episodes)", "position = any(:positions)"
_ROWS = f"key = any(array(select key from row_versions where {_EVENTS})) and {_EVENTS}"
_EXECUTIONS = f"any(array(select execution_key from executions where {_EPISODES}))"
_TASKS = f"any(array(select task_id from tasks where {_EPISODES}))"
REMOVED = {
    "masked_events": _EVENTS,
    "rejects": _EVENTS,
    "awaited_schemas": _EVENTS,
    # With a join, stale statistics may lead to a search of the agent's reports for each of them.
    "agent_reports": f"""ctid = any(array(
        select place from ({SEEN_REPORTS}) seen where {_EVENTS} and not bounds_session))""",
    "receipts": """message = any(:messages)
        or (ref = any(:digests) and message is null and positions[1] = any(:positions))""",
    "pairing_marks": """ref = any(cast(:digests as bytea[]) || array(
        select ref from message_aliases where message = any(:messages)))""",
    "sends": "digest = any(:digests) and position in (select unnest(cast(:positions as bigint[])))",
    "deliveries": "message = any(:messages)",
    "message_aliases": "message = any(:messages)",
    "message_links": "message = any(:messages)",
    "worker_results": "message = any(:messages)",
    "episode_agents": _EPISODES,
    "episode_sessions": _EPISODES,
    "external_summaries": _EPISODES,
    "external_periods": f"""(owner_kind = 'execution' and owner_id = {_EXECUTIONS})
                            or (owner_kind = 'task' and owner_id = {_TASKS})""",
    "execution_outcomes": f"execution_key = {_EXECUTIONS}",
    "file_rows": f"execution_key = {_EXECUTIONS}",
    "executions": _EPISODES,
    "jobs": f"task_id = {_TASKS}",
    "task_links": f"task_id = {_TASKS}",
    "tasks": _EPISODES,
    "log_lines": _ROWS,
    "external_rows": _ROWS,
    "row_versions": _EVENTS,
}
"""In order, each table with its rows that go. `messages` and `repeat_counts` follow."""
_DELETE = [Statement(f"delete from {table} where {condition}") for table, condition in REMOVED.items()]

_DELETE_MESSAGES = Statement("""
with gone as (delete from messages where position = any(:messages) returning message_id, content_id)
delete from repeat_counts where message_id in (select split_part(message_id, '~', 1) from gone where content_id is null)
returning message_id
""")
_REPEATS = """
unnest(cast(:hashes as text[])) first (id) join messages m
on m.message_id ~>=~ first.id and m.message_id ~<~ (first.id || '~~') and m.content_id is null
"""
_RENUMBER = Statement(f"""
update messages set message_id = new.id from (
    select position, first.id || coalesce(
        '~' || nullif(row_number() over (partition by first.id order by position), 1), '') as id
    from {_REPEATS}
) new where messages.position = new.position and message_id <> new.id
returning episode_id, messages.position, message_id
""")
_COUNT_REPEATS = Statement(f"""
insert into repeat_counts select id, channel, messages from (
    select first.id, way.channel, count(*) as messages, max(count(*)) over (partition by first.id) as total
    from {_REPEATS}, lateral (
        select '' union select m.channel union select channel from deliveries d where d.message = m.position
    ) way (channel) group by 1, 2
) counted where total > 1
""")


class Renumbered(NamedTuple):
    episode_id: str | None
    position: int
    message_id: str


async def plan_removal(
    db: Connection, episodes: Collection[str], positions: Collection[int], refs: Collection[bytes] = ()
) -> Removal:
    """`refs` are those of any records among the events whose message is not."""
    [found] = await _OF_MESSAGES.rows(db, positions=positions, refs=refs)
    return Removal(episodes, positions, **found)


async def remove_rows(db: Connection, removal: Removal) -> list[Renumbered]:
    """Equal bodies are numbered `id`, `id~2` and so on. Those that remain move up, as they would in a rebuild."""
    for statement in _DELETE:
        await statement.run(db, **removal._asdict())
    if not (hashes := set(await _DELETE_MESSAGES.column(db, messages=removal.messages))):
        return []
    await _COUNT_REPEATS.run(db, hashes=hashes)
    return await _RENUMBER.objects(db, Renumbered, hashes=hashes)
