"""Keeps each episode's integrity, and what its counts announce."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from asyncpg import Record

from episoded.consumption import tables
from episoded.consumption.accounts.tallies import CountedType, load_tallies
from episoded.consumption.rules.counts import holes_in, numbering_problem, total_problem
from episoded.consumption.rules.integrity import IntegrityFacts, decide_integrity
from episoded.consumption.verdicts.context import EpisodeContexts
from episoded.episodes.gaps.coverage import Gap, hiding, set_aside_during
from episoded.episodes.gaps.storage import load_gaps_of_episodes
from episoded.episodes.overview import Overview
from episoded.store.database import Connection
from episoded.store.sql.derived import upsert
from episoded.store.sql.statements import Statement

_VERDICTS = "select from obligations o where o.episode_id = e.episode_id and o.verdict"
_HOLES = "select from missing_ranges r where r.episode_id = e.episode_id and r.state"
# The search for any obligation at all may read the whole episode, so it waits until the episode has settled.
_FACTS = Statement(f"""
select episode_id, first_at, last_received_at + silence_limit as quiet_until, live, has_settled,
       exists ({_VERDICTS} in ('unconsumed', 'failed')) or exists ({_HOLES} = 'missing') as any_lost,
       exists ({_VERDICTS} = 'unknown') or exists ({_HOLES} = 'unknown') as any_unknown,
       exists ({_VERDICTS} = 'pending') or exists ({_HOLES} = 'pending') as any_pending,
       case when has_settled then (
           select true from messages m cross join lateral (select from obligations where message = m.position limit 1) o
           where m.episode_id = e.episode_id limit 1) end as any_obligation
from episodes e, lateral (select status not in ('running', 'draining')) s (has_settled)
where episode_id = any(:episodes) and first_at is not null
""")
_WITH_UNSEEN_FOLLOW_UPS = Statement("""
select episode_id from episodes e where episode_id = any(:episodes) and exists (
    select from messages m join obligations o on o.message = m.position
    where m.episode_id = e.episode_id and o.follow_up_type is not null and not exists (
        select from follow_ups f
        where f.match_key = o.match_key and f.episode_id in (o.episode_id, '') and f.message is not null))
""")
# The monitor has more files of a message than follow-ups were seen, or a send failed while it was being handled.
_WITH_UNANNOUNCED_WORK = Statement("""
select episode_id from unnest(cast(:episodes as text[]), cast(:types as text[])) e (episode_id, follow_up_type)
where exists (select from executions x where x.episode_id = e.episode_id) and exists (
    select from messages m join obligations o on o.message = m.position
    where m.episode_id = e.episode_id and o.follow_up_type = e.follow_up_type and (
        select count(f.file) > count(f.message) from follow_ups f
        where f.match_key = o.match_key and f.episode_id in (o.episode_id, '')))
union
select a.episode_id from episode_agents a join episodes e using (episode_id)
join sends s on s.agent = a.agent and s.at >= e.first_at and s.outcome = 'failed'
where a.episode_id = any(:settled) and a.records and not exists (select from message_refs where ref = s.digest)
  and exists (select from message_refs r join messages m on m.position = r.message
              where r.ref = s.cause_ref and m.episode_id = a.episode_id)
""")
_SAVE = upsert(
    tables.episode_integrity,
    where=lambda stored, new: (
        (stored.integrity != new.integrity)
        | stored.reason.is_distinct_from(new.reason)
        | (stored.counts != new.counts)
    ),
)


class _EpisodeIntegrity(NamedTuple):
    episode_id: str
    integrity: str
    reason: str | None
    counts: dict[str, dict[str, object]]


async def update_integrity(
    db: Connection, episodes: Collection[str], contexts: EpisodeContexts, overview: Overview
) -> None:
    if not episodes:
        return
    rows = await _FACTS.rows(db, episodes=episodes)
    tallies = await load_tallies(db, episodes, contexts)
    gaps = await load_gaps_of_episodes(db, episodes) if overview.has_gaps else []
    in_gap = {row["episode_id"] for row in rows if row["has_settled"] and _is_in_gap(row, gaps)}
    unseen = set(await _WITH_UNSEEN_FOLLOW_UPS.column(db, episodes=in_gap)) if in_gap else set()
    unannounced: set[str] = set()
    if overview.has_executions or overview.has_failed_sends:
        unannounced = await _with_unannounced_work(db, [row for row in rows if row["has_settled"]], contexts)
    decided = []
    for row in rows:
        episode = row["episode_id"]
        counted = tallies.get(episode, [])
        problems = [numbering_problem(*each) or total_problem(*each, row["has_settled"]) for each in counted]
        facts = IntegrityFacts(
            has_settled=row["has_settled"],
            any_lost=row["any_lost"],
            any_unknown=row["any_unknown"] or any(problems),
            set_aside=set_aside_during(gaps, row["first_at"], row["quiet_until"], episode),
            any_pending=row["any_pending"],
            any_checked=bool(row["any_obligation"] or counted),
            in_gap=episode in in_gap,
            counts_complete=bool(counted) and all(map(_is_complete, counted)),
            any_follow_up_unseen=episode in unseen,
            any_work_unannounced=episode in unannounced,
        )
        counts: dict[str, dict[str, object]] = {
            tally.msg_type: {"announced": tally.total, "problem": problem}
            for (tally, _), problem in zip(counted, problems, strict=True)
        }
        decided.append(_EpisodeIntegrity(episode, *decide_integrity(facts), counts))
    await _SAVE.run(db, batch=decided)


async def _with_unannounced_work(
    db: Connection, rows: Sequence[Record], contexts: EpisodeContexts
) -> set[str]:
    settled = [row["episode_id"] for row in rows]
    if not settled:
        return set()
    await contexts.load(db, settled)
    episodes, types = [], []
    for row in rows:
        context = contexts.of(row["episode_id"], row["live"])
        for msg_type in context.expectations.awaited_follow_ups(context.workflow, context.participants):
            episodes.append(row["episode_id"])
            types.append(msg_type)
    return set(await _WITH_UNANNOUNCED_WORK.column(db, episodes=episodes, types=types, settled=settled))


def _is_in_gap(episode: Record, gaps: Sequence[Gap]) -> bool:
    return any(
        hiding(gaps, episode["first_at"], episode["quiet_until"], live=episode["live"], records_too=False)
    )


def _is_complete(counted: CountedType) -> bool:
    return counted.tally.total is not None and not any(holes_in(*counted))
