"""Gathers verdicts and troubles into alerts. They change only at a watermark, or when an import ends."""

from collections.abc import Collection

from episoded.store.database import Connection
from episoded.store.events import Event

_NOTE_TROUBLES = """
with wanted as (
    select episode_id, kind, consumer, count(*), min(at), bool_or(live), max(nullif(namespace, ''))
    from troubles where episode_id = any($1::text[]) group by 1, 2, 3
), standing as (
    select episode_id, kind, consumer, grounds, raised_at, live, namespace from alerts
    where episode_id = any($1::text[]) and resolved_at is null and kind in ('agent_lost', 'run_stalled', 'run_failed')
)
insert into recounts
select distinct episode_id from ((table wanted except table standing) union all (table standing except table wanted)) d
on conflict do nothing
"""
# $1 tells whether an import is under way, whose episodes wait for its end.
TO_COUNT = """
recounts r where not ($1 and exists (select from episodes e where e.episode_id = r.episode_id and not e.live))
"""
_RECOUNT = """
with wanted as (
    select alert_id(episode_id, min(namespace), kind, msg_type, consumer) as alert_id, episode_id,
           max(nullif(namespace, '')) as namespace, kind, msg_type, consumer,
           count(distinct message) as message_count, bool_or(live) as live, min(at) as raised_at, count(*) as grounds
    from (select episode_id, namespace, kind, msg_type, consumer, message, at, live
          from faults where episode_id = any($1::text[])
          union all
          select episode_id, namespace, kind, msg_type, consumer, null, at, live
          from troubles where episode_id = any($1::text[])) grounds
    group by episode_id, case when episode_id = '' then namespace end, kind, msg_type, consumer
), standing as (
    select alert_id from alerts where episode_id = any($1::text[]) and resolved_at is null
), raised as (
    insert into alerts select * from wanted
    on conflict (alert_id) do update
    set message_count = excluded.message_count, live = excluded.live, namespace = excluded.namespace,
        raised_at = excluded.raised_at, grounds = excluded.grounds, resolved_at = null,
        renewed = case when alerts.resolved_at is not null
                         or (excluded.message_count = 0 and excluded.grounds > alerts.grounds)
                       then $3 else alerts.renewed end
    returning alert_id, live
), resolved as (
    update alerts set resolved_at = greatest($2, raised_at)
    where alert_id in (table standing except select alert_id from wanted)
    returning alert_id, live
)
insert into episoded_log.notices (position, alert_id, change)
select $3::bigint, alert_id, 'opened' from raised where $4 and live and alert_id not in (table standing)
union all
select $3, alert_id, 'resolved' from resolved where $4 and live
on conflict do nothing
"""


async def note_troubles(db: Connection, episodes: Collection[str]) -> None:
    """Asks for a recount where the troubles of an agent or a run are no longer as its alerts tell them."""
    if episodes:
        await db.execute(_NOTE_TROUBLES, episodes)


async def recount_alerts(db: Connection, tick: Event, importing: bool, notify: bool) -> set[str]:
    """Returns the episodes that were counted."""
    rows = await db.fetch(f"delete from {TO_COUNT} returning episode_id", importing)
    if episodes := {row[0] for row in rows}:
        await db.execute(_RECOUNT, episodes, tick.received_at, tick.position, notify)
    return episodes
