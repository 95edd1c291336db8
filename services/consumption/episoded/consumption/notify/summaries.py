"""Queues the closing summary of each settled episode, once its verdicts are in, for the routes that ask for it."""

from collections.abc import Sequence

from episoded.consumption.notify.destinations import Destination
from episoded.consumption.notify.facts import load_summary
from episoded.store.database import Connection, Pool

_PAGE = 50

_REGISTER = """
insert into episoded_log.summary_destinations (destination) select unnest($1::text[]) on conflict do nothing
"""
_DISCARD = "update episoded_log.summaries set routed_at = now() where routed_at is null"
# A mute of one kind of alert does not hold a summary. An episode that no longer exists is taken too, to be dropped.
_TAKE_READY = f"""
update episoded_log.summaries set routed_at = now() where (episode_id, started_at) in (
    select s.episode_id, s.started_at from episoded_log.summaries s left join episodes e using (episode_id)
    where s.routed_at is null and coalesce(e.status, '') not in ('running', 'draining')
      and not exists (select from dirty_episodes d where d.episode_id = s.episode_id)
      and not exists (select from obligations o where o.episode_id = s.episode_id and o.verdict = 'pending')
      and not exists (select from missing_ranges r where r.episode_id = s.episode_id and r.state = 'pending')
      and not exists (select from episoded.mutes m
                      where m.kind is null and (m.namespace is null or m.namespace = e.namespace))
    order by s.noted_at limit {_PAGE})
returning episode_id, noted_at
"""
# A new source may bring old messages as live ones, so the episode's own times count too. Senders' clocks may be off.
_ASKED_IN_TIME = """
select destination from episoded_log.summary_destinations, episodes e
where e.episode_id = $1 and since <= $2 and since <= e.last_at + coalesce(e.silence_limit, '0') + interval '5 minutes'
"""
_QUEUE = """
insert into episoded_log.outbox (destination, route, alert_id, change, facts, held)
values ($1, $2, 'episode ' || $3, 'summary', $4, false)
"""


async def register(pool: Pool, destinations: Sequence[Destination]) -> None:
    """Episodes that were over before a destination first asked for summaries are history to it."""
    if asking := [each.key for each in destinations if each.wants_summaries]:
        await pool.execute(_REGISTER, asking)


async def queue_ready(db: Connection, destinations: Sequence[Destination]) -> None:
    if not any(each.wants_summaries for each in destinations):
        await db.execute(_DISCARD)
        return
    for row in sorted(await db.fetch(_TAKE_READY), key=lambda row: row["noted_at"]):
        episode_id = row["episode_id"]
        in_time = {
            each["destination"] for each in await db.fetch(_ASKED_IN_TIME, episode_id, row["noted_at"])
        }
        if in_time and (summary := await load_summary(db, episode_id)):
            for each in destinations:
                if each.key in in_time and each.accepts_summary(summary.namespace):
                    await db.execute(_QUEUE, each.key, each.name, episode_id, summary.model_dump(mode="json"))
