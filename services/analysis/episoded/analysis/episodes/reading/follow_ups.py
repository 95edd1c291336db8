"""Adds to summaries how many follow-ups messages got, and from how many agents."""

from collections import Counter
from collections.abc import Iterator

from episoded.analysis.episodes.queries import MAX_EXAMPLES
from episoded.analysis.episodes.reading.messages import read_examples
from episoded.analysis.episodes.reading.rows import Summaries, fetch_for, fields_of
from episoded.analysis.episodes.summary import Answer, FanOut, SharedWork, Summary
from episoded.analysis.findings.grouping import grouped
from episoded.store.database import Connection, columns

_FOLLOW_UPS = "follow_ups f where f.match_key = o.match_key and f.episode_id = e.id"
_FOLLOW_UP_AUTHOR = """coalesce((select sender from messages where position = f.message),
                                (select writer from file_rows where key = f.file))"""

# $2 holds a message type for each episode. A follow-up may be known as a message, as a file row or as both, so the
# larger number counts. A message that was sent twice counts once, and so does a file that was announced twice.
_FAN_OUTS = f"""
select e.id as episode_id, e.msg_type, fan_out.* from unnest($1::text[], $2::text[]) e (id, msg_type)
cross join lateral (
    with answers as materialized (
        select o.*, counted.* from (
            select distinct on (o.match_key)
                   o.message, o.match_key, o.consumer, o.follow_up_type, m.sent_at, m.message_id
            from messages m join obligations o on o.message = m.position
            where m.episode_id = e.id and m.msg_type = e.msg_type and o.verdict in ('consumed', 'late')
              and o.match_key is not null and o.not_before is null
            order by o.match_key, m.sent_at, m.message_id
        ) o cross join lateral (
            select greatest(count(distinct (select coalesce(convert_to(file_name, 'UTF8'), digest) from messages
                                            where position = f.message)), count(f.file)) as follow_ups
            from {_FOLLOW_UPS} having count(*) > 0
        ) counted
    ), counts as (
        select consumer, follow_up_type, array_agg(follow_ups) as counts, array_agg(messages) as messages
        from (select consumer, follow_up_type, follow_ups, count(*) as messages from answers group by 1, 2, 3) each
        group by consumer, follow_up_type having count(*) > 1
    )
    select c.*, o.message as position, o.follow_ups, last.* from counts c cross join lateral (
        select * from answers a where a.consumer = c.consumer and a.follow_up_type is not distinct from c.follow_up_type
        order by follow_ups, sent_at, message_id limit {MAX_EXAMPLES}
    ) o cross join lateral (
        select {_FOLLOW_UP_AUTHOR} as agent,
               coalesce((select sent_at from messages where position = f.message),
                        (select created_at from file_rows where key = f.file)) as last_at
        from {_FOLLOW_UPS} order by last_at desc, agent limit 1
    ) last order by c.consumer, c.follow_up_type, o.follow_ups, o.sent_at, o.message_id
) fan_out
"""

# $2 holds a kind of agent for each episode, and $3 and $4 the agents of those kinds. An agent that failed before
# another began is left out, because that is a retry.
_SHARED_WORK = f"""
select e.id as episode_id, e.consumer, shared.* from unnest($1::text[], $2::text[]) e (id, consumer)
cross join lateral (
    select m.msg_type, work.agents, count(*) as messages,
           (array_agg(m.position order by m.sent_at, m.message_id))[:{MAX_EXAMPLES}] as positions
    from messages m join obligations o on o.message = m.position cross join lateral (
        select array_agg(distinct agent) as agents from (
            select agent from receipts r where r.message = m.position and (r.outcome = 'handled' or (
                r.outcome = 'failed' and not exists (
                    select from receipts retry
                    where retry.message = m.position and retry.at > coalesce(r.finished_at, r.at))))
            union all
            select {_FOLLOW_UP_AUTHOR} from {_FOLLOW_UPS} and o.not_before is null
        ) workers
        where agent in (select agent from unnest($3::text[], $4::text[]) a (kind, agent) where kind = e.consumer)
    ) work
    where m.episode_id = e.id and o.consumer = e.consumer and cardinality(work.agents) > 1
    group by m.msg_type, work.agents order by messages desc, m.msg_type, work.agents limit {MAX_EXAMPLES}
) shared
"""


async def read_fan_outs(db: Connection, summaries: Summaries) -> None:
    types = [(episode, name) for episode, summary in summaries.items() for name in _fanned_out(summary)]
    rows = await fetch_for(db, _FAN_OUTS, types)
    messages = await read_examples(db, (row["position"] for row in rows))
    routes = grouped(
        rows, lambda row: (row["episode_id"], row["msg_type"], row["consumer"], row["follow_up_type"])
    )
    for (episode, msg_type, consumer, follow_up_type), same in routes.items():
        counts = dict(zip(same[0]["counts"], same[0]["messages"], strict=True))
        answers = [Answer(messages[r["position"]], r["follow_ups"], r["agent"], r["last_at"]) for r in same]
        summaries[episode].fan_outs.append(FanOut(msg_type, consumer, follow_up_type, counts, answers))


def _fanned_out(summary: Summary) -> Iterator[str]:
    """The message types of which some message may have several follow-ups. Counting the others would be wasted."""
    sent: Counter[str | None] = Counter()
    for flow in summary.flows:
        sent[flow.msg_type] += flow.messages
    for name, entries in grouped(summary.profile.expect, lambda entry: entry.message).items():
        answered = 1 if summary.has_faults else sent[name]
        replies = (entry.followed_by.types for entry in entries if entry.followed_by)
        if sent[name] > 1 and any(sum(sent[each] for each in types) > answered for types in replies):
            yield name


async def read_shared_work(db: Connection, summaries: Summaries) -> None:
    replicas = {
        (episode, kind): names
        for episode, summary in summaries.items()
        for kind, same in grouped(summary.sessions, lambda session: session.kind).items()
        if len(names := {session.agent for session in same}) > 1
    }
    if not replicas:
        return
    agents = {(kind, name) for (_, kind), names in replicas.items() for name in names}
    rows = await db.fetch(_SHARED_WORK, *columns(replicas), *columns(agents))
    messages = await read_examples(db, (position for row in rows for position in row["positions"]))
    for row in rows:
        examples = [messages[position] for position in row["positions"]]
        summaries[row["episode_id"]].shared_work.append(
            SharedWork(examples=examples, **fields_of(row, "positions"))
        )
