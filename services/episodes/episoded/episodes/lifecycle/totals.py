"""Adds a batch's messages and receipts to the totals of their episodes and senders."""

from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from episoded.episodes.lifecycle.status import Episode, Tally
from episoded.store.database import Connection, columns

_TALLIED = "select episode_id, sender, msg_type, live, count(*), min(sent_at), max(sent_at), max(received_at)"
_TALLY = f"""
{_TALLIED} from messages where (position between $1 and $2 or position = any($3::bigint[]))
                           and episode_id <> all($4::text[]) and episode_id is not null
group by 1, 2, 3, 4
union all
{_TALLIED} from messages where episode_id = any($4::text[]) group by 1, 2, 3, 4
"""
_RECEIVERS = """
select m.episode_id, r.agent, min(r.at), max(coalesce(r.finished_at, r.at))
from messages m join receipts r on r.message = m.position
where (m.position = any($1::bigint[]) or m.episode_id = any($2::text[])) and m.episode_id is not null
  and (r.namespace = m.namespace) is not false
group by 1, 2
"""
_SAVE_ACTORS = """
with news as (
    select episode_id, agent, min(kind) as kind, bool_or(runner) as runner, bool_or(records) as records,
           min(first_at) as first_at, max(last_at) as last_at
    from unnest($1::text[], $2::text[], $3::text[], $4::boolean[], $5::boolean[], $6::timestamptz[],
                $7::timestamptz[]) as n (episode_id, agent, kind, runner, records, first_at, last_at)
    group by 1, 2
), saved as (
    insert into actors select * from news
    on conflict (episode_id, agent) do update
    set runner = actors.runner or excluded.runner, records = actors.records or excluded.records,
        first_at = least(actors.first_at, excluded.first_at), last_at = greatest(actors.last_at, excluded.last_at)
)
select distinct episode_id from news n
where (select a.records or not n.records from actors a where (a.episode_id, a.agent) = (n.episode_id, n.agent))
      is not true
"""


class Receiver(NamedTuple):
    episode_id: str
    agent: str
    first_at: datetime
    last_at: datetime


async def tally_messages(
    db: Connection, first: int, last: int, older: Collection[int], whole: Collection[str]
) -> list[Tally]:
    """Of the positions from `first` to `last`, of some `older` ones, and of some `whole` episodes."""
    return [Tally(*row) for row in await db.fetch(_TALLY, first, last, older, whole)]


async def tally_receivers(
    db: Connection, messages: Collection[int], whole: Collection[str]
) -> list[Receiver]:
    return (
        [Receiver(*row) for row in await db.fetch(_RECEIVERS, messages, whole)] if messages or whole else []
    )


async def save_actors(
    db: Connection,
    episodes: dict[str, Episode],
    tallies: Iterable[Tally],
    receivers: Iterable[Receiver],
    whole: Collection[str],
) -> set[str]:
    """Returns the episodes that gained an actor, or learned that one records."""
    if whole:
        await db.execute("delete from actors where episode_id = any($1::text[])", whole)
    rows = []
    for tally in tallies:
        if tally.sender:
            reader = episodes[tally.episode_id].reader
            kind = reader.kind(tally.sender)
            runner = kind in reader.profile.agents.runners or tally.msg_type in reader.profile.episodes.starts
            rows.append((tally.episode_id, tally.sender, kind, runner, False, tally.first_at, tally.last_at))
    for episode_id, agent, first_at, last_at in receivers:
        rows.append(
            (episode_id, agent, episodes[episode_id].reader.kind(agent), False, True, first_at, last_at)
        )
    return {row[0] for row in await db.fetch(_SAVE_ACTORS, *columns(rows))} if rows else set()
