"""Counts faults into alerts. Alerts change only at a watermark, or when an import ends."""

from collections.abc import Collection

from episoded.consumption import tables
from episoded.consumption.alerts.fault_totals import update_fault_totals
from episoded.consumption.alerts.resolutions import remember_faults, remember_messages, take_resolutions
from episoded.consumption.incidents.update import update_incidents
from episoded.consumption.rules.alerts import Alert, Notice, resolving, update_alerts
from episoded.store.database import Connection
from episoded.store.events import Event
from episoded.store.sql.derived import insert_new, upsert
from episoded.store.sql.statements import Statement

_MARK_DIRTY = Statement(
    "insert into dirty_episodes select unnest(cast(:episodes as text[])) on conflict do nothing"
)
# An imported episode waits for the end of the import, which may still bring its evidence.
READY = """
dirty_episodes d
where not (:importing and exists (select from episodes e where e.episode_id = d.episode_id and not e.live))
"""
_TAKE_READY = Statement(f"delete from {READY} returning episode_id")
_ANY_OPEN_AND_DIRTY = Statement(
    "select exists (select from dirty_episodes join alerts using (episode_id) where resolved_at is null)"
)
_COUNT_FAULTS = Statement("""
select alert_id(episode_id, min(namespace), kind, msg_type, consumer) as alert_id, episode_id,
       max(nullif(namespace, '')) as namespace, kind, msg_type, consumer,
       count(distinct message) + cast(sum(more_messages) as bigint) as message_count,
       cast(sum(faults) as bigint) as fault_count, bool_or(live) as live, min(at) as raised_at
from (select episode_id, namespace, kind, msg_type, consumer, message, unseen_messages as more_messages,
             cast(1 as bigint) as faults, live, at
      from other_faults where episode_id = any(:episodes)
      union all
      select episode_id, namespace, verdict, msg_type, consumer, null, messages, faults, live, first_at
      from fault_totals where episode_id = any(:episodes)
) parts
group by episode_id, case when episode_id = '' then namespace end, kind, msg_type, consumer
""")
_STORED = Statement(f"select {', '.join(Alert._fields)} from alerts where episode_id = any(:values)")
_SAVE = upsert(tables.alerts, Alert._fields)
_SAVE_NOTICES = insert_new(tables.notices, Notice._fields)
_SAVE_GROWTH = insert_new(tables.grown_alerts)


async def mark_dirty(db: Connection, episodes: Collection[str]) -> None:
    if episodes:
        await _MARK_DIRTY.run(db, episodes=episodes)


async def any_open_alert_is_dirty(db: Connection) -> bool:
    """Such an alert may resolve at the very next watermark, which a merged batch must then not pass over."""
    return bool(await _ANY_OPEN_AND_DIRTY.value(db))


async def load_alerts(db: Connection, episodes: Collection[str]) -> list[Alert]:
    return await _STORED.objects(db, Alert, values=episodes) if episodes else []


async def recount_alerts(db: Connection, watermark: Event, importing: bool, notify: bool) -> set[str]:
    """Returns the episodes that were counted."""
    episodes = set(await _TAKE_READY.column(db, importing=importing))
    if episodes:
        await remember_messages(db, episodes)
        await update_fault_totals(db, episodes)
        counted = await _COUNT_FAULTS.objects(db, Alert, episodes=episodes)
        stored = await load_alerts(db, episodes)
        resolutions = await take_resolutions(db, resolving(stored, counted))
        changes = update_alerts(stored, counted, resolutions, watermark.received_at, watermark.position)
        await remember_faults(db, counted)
        await _SAVE.run(db, batch=changes.alerts)
        were_open = {alert.alert_id for alert in stored if alert.resolved_at is None}
        await update_incidents(db, counted, were_open, resolved=list(resolutions))
        if notify:
            await _SAVE_NOTICES.run(db, batch=changes.notices)
            await _SAVE_GROWTH.run(db, batch=changes.grown)
    return episodes
