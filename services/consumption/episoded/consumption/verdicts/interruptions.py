"""Keeps the list of the messages whose handling was cut short by their agent's exit."""

from collections.abc import Collection, Sequence

from episoded.consumption import tables
from episoded.consumption.rules.interruptions import Interruption, UnfinishedWork, interruptions
from episoded.episodes.agents.session import AgentSession
from episoded.episodes.changes import Changes
from episoded.episodes.gaps.coverage import Gap
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete, select_by
from episoded.store.sql.statements import Statement

_UNFINISHED = Statement("""
select o.episode_id, open.messages, open.received_at, s.*,
       exists (select from messages m join receipts r on r.message = m.position
               where m.episode_id = o.episode_id and m.msg_type is not distinct from open.msg_type
                 and r.agent = s.agent and r.outcome <> 'received') as finished_others,
       exists (select from dropped_records d
               where (d.namespace, d.agent) = (s.namespace, s.agent) and d.grew
                 and d.at between open.first_at and s.exited_at) as dropped_records
from episode_sessions o join agent_sessions s using (agent, namespace, witness, born_at)
cross join lateral (
    select m.msg_type, array_agg(r.message) as messages, array_agg(r.first_received_at) as received_at,
           min(r.at) as first_at
    from receipts r join messages m on m.position = r.message
    where r.agent = s.agent and r.at between s.born_at and s.exited_at and r.outcome = 'received'
      and r.finished_at is null and m.episode_id = o.episode_id
    group by m.msg_type
) open
where o.episode_id = any(:episodes) and o.witness = 'record' and s.exited_at is not null
""")
_BEGUN_BY = Statement("select episode_id from episodes where episode_id = any(:episodes) and first_at <= :at")
_STORED = select_by(tables.interruptions.c.episode_id)


async def update_interruptions(
    db: Connection, batch: Changes, episodes: Collection[str], gaps: Sequence[Gap]
) -> set[int]:
    """Returns the messages for which they changed."""
    last_ended_session = batch.overview.last_ended_session
    if not episodes or not (
        last_ended_session or any(before and before.exited_at for before, _ in batch.sessions)
    ):
        return set()
    found: dict[tuple[int, str], Interruption] = {}
    with_exits = last_ended_session and await _BEGUN_BY.column(db, episodes=episodes, at=last_ended_session)
    for row in await _UNFINISHED.rows(db, episodes=with_exits) if with_exits else ():
        session = AgentSession(**{name: row[name] for name in AgentSession._fields})
        work = UnfinishedWork(
            session=session, **{name: row[name] for name in UnfinishedWork._fields if name != "session"}
        )
        for each in interruptions(work, gaps):
            found[each.message, each.agent] = max(each, found.get((each.message, each.agent), each))
    before, after = set(await _STORED.objects(db, Interruption, values=episodes)), set(found.values())
    await delete(db, tables.interruptions, before - after)
    await copy(db, tables.interruptions, after - before)
    return {each.message for each in before ^ after}
