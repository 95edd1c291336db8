"""This part's sections of a summary: an archived episode's integrity, and its alerts with their causes."""

from collections.abc import Collection

from episoded.consumption import tables
from episoded.consumption.archive.removal import remove_judgements
from episoded.consumption.incidents.update import regroup_alerts
from episoded.episodes.archive.format import Section, Sections, as_json, episodes_in
from episoded.store.database import Connection
from episoded.store.sql.statements import Statement

_INTEGRITY = Section("integrity", tables.episode_integrity, "episode_id, integrity, reason, counts")
_FAULTS = Section(
    "faults", tables.run_faults, "episode_id, namespace, kind, at, live, consumer, agent, cause, description"
)
_ALERTS = Section(
    "alerts",
    tables.alerts,
    "episode_id, alert_id, namespace, kind, msg_type, consumer, message_count, fault_count, live, raised_at, "
    "opened_at, resolved_at, resolution, resolution_reason, renewed_position, reopened_position",
)
_CAUSE = "alert_id, cause, scope, description, since, until"
_CAUSES = Section("causes", tables.alert_causes, _CAUSE)
_READERS = {
    _INTEGRITY: _INTEGRITY.reader("episode_id = any(:episodes) order by episode_id"),
    _FAULTS: _FAULTS.reader("episode_id = any(:episodes) order by episode_id, at, kind, agent"),
    _ALERTS: _ALERTS.reader("episode_id = any(:episodes) order by alert_id"),
    _CAUSES: as_json(f"""
        select episode_id, {_CAUSE} from alerts join alert_causes using (alert_id)
        where episode_id = any(:episodes) order by alert_id, cause"""),
}
_DELETE = Statement("""
with integrity as (delete from episode_integrity where episode_id = any(:episodes)),
     faults as (delete from run_faults where episode_id = any(:episodes)),
     gone as (delete from alerts where episode_id = any(:episodes) returning alert_id, incident_id),
     causes as (delete from alert_causes where alert_id in (select alert_id from gone))
select distinct incident_id from gone
""")


async def summarize(db: Connection, episodes: Collection[str]) -> Sections:
    return {section.name: await read.column(db, episodes=episodes) for section, read in _READERS.items()}


async def apply_summary(db: Connection, summary: Sections) -> None:
    """The archiver leaves these rows in place, so they differ only in a rebuild."""
    episodes = episodes_in(summary)
    await remove_judgements(db, episodes)
    stored = await summarize(db, episodes)
    if any(rows != summary[name] for name, rows in stored.items()):
        broken = await _DELETE.column(db, episodes=episodes)
        for section in _READERS:
            await section.save(db, summary)
        await regroup_alerts(db, [row["alert_id"] for row in summary[_ALERTS.name]], set(broken))
