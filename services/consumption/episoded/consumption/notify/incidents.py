"""Folds an incident's later alerts into a bounded number of notices for each destination.

A row of `told_incidents` shows that a destination now hears of the incident as a whole. The row names the incident's
first alert, so it follows the incident when that becomes part of another.
"""

from collections.abc import Collection, Sequence
from datetime import timedelta

from asyncpg import Record

from episoded.consumption.notify.destinations import Destination
from episoded.consumption.notify.facts import Facts, IncidentFacts, load_incident
from episoded.consumption.rules import incident_notices as rules
from episoded.consumption.rules.incident_notices import Standing, Step, Thread, Told
from episoded.consumption.rules.incidents import PREFIX
from episoded.store.database import Connection

_PAGE = 50
_FOLLOW = """
update episoded_log.told_incidents t set incident_id = a.incident_id from alerts a
where a.alert_id = t.alert_id and a.incident_id <> t.incident_id and t.state <> 'closed'
"""
# Of two incidents that have become one, the one that has sent more goes on. A closed one is kept while it may reopen.
_FORGET = """
delete from episoded_log.told_incidents t
where (state = 'closed' and due_at is null and told_at < now() - interval '1 hour') or exists (
    select from episoded_log.told_incidents o where (o.destination, o.incident_id) = (t.destination, t.incident_id)
    and (o.state = 'open', o.notices, o.alert_id) > (t.state = 'open', t.notices, t.alert_id))
"""
_SOON = "set due_at = least(due_at, now() + $1::interval)"
_NOTE_CHANGE = f"""
update episoded_log.told_incidents {_SOON} where incident_id = $2 and destination = $3 returning true
"""
_NOTE_GROWTH = f"""
update episoded_log.told_incidents {_SOON}
where incident_id in (select incident_id from alerts where alert_id = any($2))
"""
_SO_FAR = """
select count(distinct alert_id) filter (where alert_id <> $3) as alerts, count(*) as notices,
       exists (select from incident_acks where incident_id = $1) as acknowledged
from alerts a join episoded_log.outbox o using (alert_id) where a.incident_id = $1 and o.destination = $2
"""
_BEGIN = f"""
insert into episoded_log.told_incidents (destination, alert_id, incident_id, state, notices, due_at)
values ($1, $2, $3, '{Told.NOTHING}', $4, now() + $5::interval)
on conflict (destination, alert_id) do update set (incident_id, state, notices, size, told_at, due_at)
    = (excluded.incident_id, excluded.state, excluded.notices, 0, now(), excluded.due_at)
"""
_DUE = f"""
select *, now() - told_at as since_told, state = '{Told.NOTHING}' and exists (
    select from alerts a join episoded_log.outbox o using (alert_id)
    where a.incident_id = t.incident_id and o.destination = t.destination and not o.held) as has_heard
from episoded_log.told_incidents t where due_at <= now() order by due_at limit {_PAGE}
"""
_KINDS = "select distinct coalesce(namespace, '') as namespace, kind from alerts where incident_id = $1"
_THREAD = "(destination, alert_id) = ($1, $2)"
_POSTPONE = f"update episoded_log.told_incidents set due_at = now() + $3::interval where {_THREAD}"
_TOLD = f"""
update episoded_log.told_incidents set (state, size, notices, told_at, due_at) = ($3, $4, notices + 1, now(), null)
where {_THREAD}
"""
_QUEUE = """
insert into episoded_log.outbox (destination, route, alert_id, change, facts, held) values ($1, $2, $3, $4, $5, false)
"""


async def follow_merges(db: Connection) -> None:
    await db.execute(_FOLLOW)
    await db.execute(_FORGET)


async def note_growth(db: Connection, alerts: Collection[str]) -> None:
    if alerts:
        await db.execute(_NOTE_GROWTH, rules.SETTLING, alerts)


async def folds(db: Connection, destination: Destination, change: str, facts: Facts) -> bool:
    """Whether the destination hears of this change only through the alert's incident."""
    incident = facts.incident_id
    if incident is None or not destination.folds(facts.namespace, facts.kind):
        return False
    if await db.fetchval(_NOTE_CHANGE, rules.SETTLING, incident, destination.key):
        return True
    if change != "opened":
        return False
    (so_far,) = await db.fetch(_SO_FAR, incident, destination.key, facts.alert_id)
    if so_far["alerts"] < rules.FIRST_ALERTS and not so_far["acknowledged"]:
        return False
    first_alert = incident.removeprefix(PREFIX)
    await db.execute(_BEGIN, destination.key, first_alert, incident, so_far["notices"], rules.SETTLING)
    return True


async def queue_due(db: Connection, destinations: Sequence[Destination]) -> None:
    by_key = {each.key: each for each in destinations}
    for row in await db.fetch(_DUE):
        key = row["destination"], row["alert_id"]
        destination = by_key.get(row["destination"])
        facts = await _facts_for(db, destination, row["incident_id"]) if destination else None
        step = rules.next_step(_thread(row), _standing(facts)) if facts else None
        if destination and facts and isinstance(step, Step):
            stored = facts.model_dump(mode="json")
            await db.execute(_QUEUE, destination.key, destination.name, facts.incident_id, step, stored)
            await db.execute(_TOLD, *key, Told.OPEN if step == Step.UPDATE else Told.CLOSED, facts.size)
        else:
            await db.execute(_POSTPONE, *key, step if isinstance(step, timedelta) else None)


async def _facts_for(db: Connection, destination: Destination, incident_id: str) -> IncidentFacts | None:
    taken = [tuple(row) for row in await db.fetch(_KINDS, incident_id) if destination.folds(*row)]
    return await load_incident(db, incident_id, taken) if taken else None


def _thread(row: Record) -> Thread:
    return Thread(
        Told.OPEN if row["has_heard"] else row["state"], row["notices"], row["size"], row["since_told"]
    )


def _standing(facts: IncidentFacts) -> Standing:
    return Standing(facts.size, facts.open_alerts > 0, facts.muted, facts.acknowledged)
