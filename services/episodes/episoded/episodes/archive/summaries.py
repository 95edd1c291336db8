"""This part's sections of a summary. An archived episode keeps its row and its mentions, and so its id."""

from collections.abc import Collection
from datetime import datetime

from episoded.episodes import tables
from episoded.episodes.archive.format import Section, Sections, as_json, episodes_in
from episoded.episodes.lifecycle.ranges import Mention
from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.sql.statements import Statement

_TOTALS = (
    "profile, workflow, variant, namespace, run_id, status, outcome, live, message_count, "
    "first_at, last_at, last_received_at, end_at"
)
_EPISODES = Section(
    "episodes",
    tables.episodes,
    f"episode_id, execution_id, {_TOTALS}",
    f"(episode_id) do update set ({_TOTALS}) = (excluded.{_TOTALS.replace(', ', ', excluded.')})",
)
_READ_EPISODES = as_json(f"""
select episode_id, execution_id, {_TOTALS}, (
    select to_jsonb(latest) from (
        select parameters, status, ended_at, run_state, executed_by from executions x
        where x.episode_id = e.episode_id order by started_at desc limit 1) latest
) as execution
from episodes e where episode_id = any(:episodes) order by first_at, episode_id
""")
# An episode that uses an id again needs the mentions of the earlier ones, or it would lose its number.
_READ_MENTIONS = as_json("""
select e.episode_id, execution_id, m.namespace, m.run_id, kind, occurrence, at
from (select execution_id, max(episode_id) as episode_id from episodes where episode_id = any(:episodes) group by 1) e
join execution_mentions m using (execution_id) order by at
""")
# A rebuild may have counted a message that came while its episode was being archived.
_FREEZE = Statement("""
with agents as (delete from episode_agents where episode_id = any(:episodes)),
     sessions as (delete from episode_sessions where episode_id = any(:episodes))
update episodes set archived = true, silence_limit = null, due_at = null
where episode_id = any(:episodes) and not archived
""")
_FIELDS = "file, first_key, last_key, execution, accounts, stages, agents"
_SAVE = Statement(f"""
insert into archived_episodes as a (episode_id, position, archived_at, {_FIELDS})
select episode_id, :position, :at, {_FIELDS} from jsonb_populate_recordset(cast(null as archived_episodes), :rows)
on conflict (episode_id) do update
set (position, archived_at, touched, {_FIELDS})
    = (excluded.position, excluded.archived_at, false, excluded.{_FIELDS.replace(", ", ", excluded.")})
""")
_IS_APPLIED = Statement(
    "select exists (select from archived_episodes where episode_id = :episode and position = :position)"
)


async def summarize(db: Connection, episodes: Collection[str]) -> Sections:
    return {
        "episodes": await _READ_EPISODES.column(db, episodes=episodes),
        "mentions": await _READ_MENTIONS.column(db, episodes=episodes),
    }


async def freeze(db: Connection, event: Event, summary: Sections) -> None:
    """The archiver does this as it removes the events, so the projector has it to do only in a rebuild."""
    episodes = episodes_in(summary)
    if not await _IS_APPLIED.value(db, episode=episodes[0], position=event.position):
        await _EPISODES.save(db, summary)
        await _FREEZE.run(db, episodes=episodes)
        await _SAVE.run(db, position=event.position, at=event.received_at, rows=summary["episodes"])


def mentions_of(summary: Sections) -> list[Mention]:
    rows = (row | {"at": datetime.fromisoformat(row["at"])} for row in summary["mentions"])
    return [Mention._make(map(row.get, Mention._fields)) for row in rows]
