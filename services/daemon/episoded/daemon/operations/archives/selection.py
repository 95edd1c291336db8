"""Chooses the executions to archive."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from episoded.store.database import Connection, Pool
from episoded.store.sql.statements import Statement

# One transaction removes about as much as the projector takes in with one, unless a single execution is larger.
_MOST_MESSAGES, _MOST_EPISODES = 5_000, 1_000

# `retain` counts from when something reached us, and for an import that is not the time in its file.
_IS_RETAINED = """(
    e.last_received_at >= :moment or exists (select from imports where ended_at >= :moment)
    and (select position from episode_changes c where c.episode_id = e.episode_id)
        > (select coalesce(max(position), 0) from imports where (ended_at >= :moment) is not true)
    and (not e.live or exists (select from messages m where m.episode_id = e.episode_id and not m.live)))
"""
_IS_OVER = "last_at < :moment and status not in ('running', 'draining')"
# Episodes that share an execution id go together, or a rebuild would number the remaining ones differently.
_OLD = Statement(f"""
select execution_id, array_agg(episode_id order by first_at) as episodes, min(first_at) as started_at,
       cast(sum(message_count) as bigint) as message_count, (array_agg(profile order by first_at))[1] as profile
from episodes e where not archived and execution_id = any(array(
    select execution_id from episodes where due_at is null and not archived and first_at < :moment))
group by execution_id having bool_and({_IS_OVER} and not (:retaining and {_IS_RETAINED}))
order by started_at, execution_id
""")
_OWN = "where episode_id = e.episode_id"
_AT_REST = Statement(f"""
select episode_id, c.position from episodes e left join episode_changes c using (episode_id)
where execution_id = any(:executions) and not archived and status not in ('running', 'draining')
  and coalesce(c.position, 0) <= (select min(position) from checkpoints)
  and not exists (select from dirty_episodes {_OWN}) and not exists (select from finding_reviews {_OWN} and due)
  and not exists (select from obligations {_OWN} and verdict = 'pending')
  and not exists (select from missing_ranges {_OWN} and state = 'pending')
  and not exists (select from episodes other where other.execution_id = e.execution_id and not other.archived
                  and other.episode_id not in (select unnest(cast(:episodes as text[]))))
""")
# A follow-up may answer a message that is in another episode, or in none.
_ANSWERING_OTHERS = Statement("""
select distinct answer.episode_id from messages answer join follow_ups f on f.message = answer.position
cross join lateral (
    select message from obligations o
    where (o.match_key, o.episode_id, o.follow_up_message) = (f.match_key, '', f.message)
    union all
    select message from obligations o
    where f.episode_id = '' and (o.match_key, o.follow_up_message) = (f.match_key, f.message)
) o
where answer.episode_id = any(:episodes) and o.message not in (select unnest(cast(:positions as bigint[])))
""")


class Execution(NamedTuple):
    execution_id: str
    episodes: list[str]
    started_at: datetime
    message_count: int = 0
    profile: int = 0


async def older_than(pool: Pool, moment: datetime, retaining: bool = False) -> list[Execution]:
    async with pool.acquire() as db, db.transaction():
        await db.execute("set local enable_seqscan = off; set local plan_cache_mode = force_custom_plan")
        return await _OLD.objects(db, Execution, moment=moment, retaining=retaining)


def episodes_of(executions: Iterable[Execution]) -> list[str]:
    return [episode for each in executions for episode in each.episodes]


def in_groups(executions: Iterable[Execution]) -> Iterator[list[Execution]]:
    """What one transaction removes, and one packed file holds. Each group was judged by one profile."""
    by_profile: dict[int, list[Execution]] = {}
    for each in executions:
        by_profile.setdefault(each.profile, []).append(each)
    for same in by_profile.values():
        group: list[Execution] = []
        messages = 0
        for each in same:
            if group and (messages + each.message_count > _MOST_MESSAGES or len(group) == _MOST_EPISODES):
                yield group
                group, messages = [], 0
            group.append(each)
            messages += each.message_count
        yield group


async def at_rest(db: Connection, executions: Collection[Execution]) -> dict[str, int | None]:
    """Their episodes whose verdicts, alerts and findings are all made, each with the position of its last change."""
    ids = [each.execution_id for each in executions]
    rows = await _AT_REST.rows(db, executions=ids, episodes=episodes_of(executions))
    return {row["episode_id"]: row["position"] for row in rows}


async def answering_others(db: Connection, own: dict[str, list[int]]) -> set[str]:
    """Those of the episodes without which a remaining message would seem unconsumed."""
    positions = [position for each in own.values() for position in each]
    return set(await _ANSWERING_OTHERS.column(db, episodes=own.keys(), positions=positions))
