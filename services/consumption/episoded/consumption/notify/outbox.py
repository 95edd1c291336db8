"""Decides which destinations get each notice, and keeps it in the outbox until it has been sent."""

from collections.abc import Sequence
from typing import NamedTuple

from episoded.consumption.notify import growth, incidents, summaries
from episoded.consumption.notify.destinations import Destination
from episoded.consumption.notify.facts import Facts, IncidentFacts, Subject, Summary, load_facts
from episoded.consumption.rules.incident_notices import Step
from episoded.store.database import Connection, Pool

LEASE_SECONDS = 30
LONGEST_PAUSE_SECONDS = 60
GIVE_UP_DAYS = 3
_PAGE = 50

_ANY_WORK = """
select exists (select from episoded_log.notices where routed_at is null)
    or exists (select from episoded_log.grown_alerts)
    or exists (select from episoded_log.summaries where routed_at is null)
    or exists (select from episoded_log.told_incidents where due_at <= now())
    or exists (select from episoded_log.outbox where sent_at is null)
"""
_TRY_LOCK = "select pg_try_advisory_xact_lock(hashtext('episoded notices'), 0)"
_TAKE_NOTICES = f"""
with taken as (
    update episoded_log.notices set routed_at = now() where (position, alert_id) in (
        select position, alert_id from episoded_log.notices where routed_at is null order by 1, 2 limit {_PAGE})
    returning *
) select * from taken order by position, alert_id
"""
_LATEST = """
select distinct on (destination) destination, id, change, held from episoded_log.outbox
where alert_id = $1 and change <> 'grew' order by destination, id desc
"""
_QUEUE = """
insert into episoded_log.outbox (destination, route, alert_id, change, facts, held) values ($1, $2, $3, $4, $5, $6)
"""
_CANCEL = "delete from episoded_log.outbox where id = $1"
_HOLD = """
update episoded_log.outbox o set held = true from episoded.alerts a
where a.alert_id = o.alert_id and a.muted and o.sent_at is null and not o.held and o.due_at <= now()
"""
# When a mute ends, its held notices are sent, except for alerts that someone has acknowledged meanwhile.
_UNMUTED = f"""
select o.id, o.alert_id from episoded_log.outbox o join episoded.alerts a using (alert_id)
where o.sent_at is null and o.held and not a.muted
  and (o.change = 'resolved' or (o.change = 'opened' and a.state = 'open' and a.acknowledged_at is null))
order by o.id limit {_PAGE}
"""
_RELEASE = "update episoded_log.outbox set held = false, queued_at = now(), facts = $2 where id = $1"
_EXPIRE = f"""
delete from episoded_log.outbox o
where sent_at is null and case
    when held then not exists (
        select from alerts a where a.alert_id = o.alert_id and (o.change = 'resolved' or a.resolved_at is null))
    else queued_at < now() - interval '{GIVE_UP_DAYS} days' and (attempts > 0 or destination <> all($1::text[])) end
returning route, alert_id, held
"""
_SAME_ALERT = "from episoded_log.outbox e where (e.alert_id, e.destination) = (o.alert_id, o.destination)"
# A destination that was never sent an alert's opening is not sent its growth or its resolution.
_DROP_WITHOUT_OPENING = f"""
delete from episoded_log.outbox o where sent_at is null and change in ('grew', 'resolved')
and (select e.change {_SAME_ALERT} and e.id < o.id and e.change <> 'grew' order by e.id desc limit 1)
    is distinct from 'opened'
"""
_SENDABLE = f"""
from episoded_log.outbox o where sent_at is null and not held and due_at <= now()
and not exists (select {_SAME_ALERT} and e.id < o.id and e.sent_at is null)
"""
_CLAIM = f"""
update episoded_log.outbox set attempts = attempts + 1, due_at = now() + interval '{LEASE_SECONDS} s'
where id = (select id {_SENDABLE} and destination = $1 order by due_at, id limit 1 for update skip locked)
returning id, attempts, change, facts
"""
# For notices that a store of format 0001 queued, which do not say how their alert was resolved.
_RESOLUTION = "select summary, resolution, resolution_reason from episoded.alerts where alert_id = $1"
_POSTPONE = """
update episoded_log.outbox set due_at = now() + make_interval(secs => $3), error = coalesce($4, error)
where (id, attempts) = ($1, $2)
"""
_SENT = "update episoded_log.outbox set sent_at = now(), held = false, error = null where id = $1"
_SUBJECTS: dict[str, type[Subject]] = {
    "summary": Summary,
    Step.UPDATE: IncidentFacts,
    Step.CLOSE: IncidentFacts,
}


class Notification(NamedTuple):
    """One notice on its way to one destination."""

    id: int
    attempts: int
    change: str
    facts: Subject


class Routed(NamedTuple):
    changes: list[tuple[str, Facts]]
    """The openings and resolvings that this process routed."""
    abandoned: list[tuple[str, str]]
    """Routes and alerts."""
    due: set[str]
    """Destinations that have something to send."""


async def route_notices(pool: Pool, destinations: Sequence[Destination]) -> Routed:
    """One process at a time does this, so that an alert's changes are queued once and in order."""
    done = Routed([], [], set())
    if not await pool.fetchval(_ANY_WORK):
        return done
    async with pool.acquire() as db, db.transaction():
        if await db.fetchval(_TRY_LOCK):
            await db.execute(_HOLD)
            grown = await growth.hold_new(db)
            notices = await db.fetch(_TAKE_NOTICES)
            if grown or notices:
                await incidents.follow_merges(db)
                await incidents.note_growth(db, grown)
            for row in notices:
                if facts := await load_facts(db, row["alert_id"]):
                    if row["resolution"] or row["change"] == "opened":
                        facts.resolution, facts.resolution_reason = (
                            row["resolution"],
                            row["resolution_reason"],
                        )
                    await _queue(db, destinations, row["change"], facts)
                    done.changes.append((row["change"], facts))
            for row in await db.fetch(_UNMUTED):
                if facts := await load_facts(db, row["alert_id"]):
                    await db.execute(_RELEASE, row["id"], facts.model_dump(mode="json"))
            await growth.release_due(db)
            await incidents.queue_due(db, destinations)
            if len(notices) < _PAGE:  # so that an episode's alerts come before its summary
                await summaries.queue_ready(db, destinations)
            expired = await db.fetch(_EXPIRE, [each.key for each in destinations])
            done.abandoned.extend((row["route"], row["alert_id"]) for row in expired if not row["held"])
            if expired:
                await db.execute(_DROP_WITHOUT_OPENING)
        done.due.update(
            row["destination"] for row in await db.fetch(f"select distinct destination {_SENDABLE}")
        )
    return done


async def _queue(db: Connection, destinations: Sequence[Destination], change: str, facts: Facts) -> None:
    if change == "resolved":
        await growth.cancel(db, facts.alert_id)
    latest = {row["destination"]: row for row in await db.fetch(_LATEST, facts.alert_id)}
    for each in destinations:
        last = latest.get(each.key)
        is_folded = await incidents.folds(db, each, change, facts)
        if last and last["held"]:
            # A change that is undone during a mute is not sent at all.
            if last["change"] != change:
                await db.execute(_CANCEL, last["id"])
                # The destination still has the earlier opening, whose count may be lower.
                await growth.hold(db, [facts.alert_id] if change == "opened" else [])
            continue
        was_opened = last is not None and last["change"] == "opened"
        if not is_folded and (
            each.accepts(facts.namespace, facts.kind) if change == "opened" else was_opened
        ):
            stored = facts.model_dump(mode="json")
            await db.execute(_QUEUE, each.key, each.name, facts.alert_id, change, stored, facts.muted)


async def claim(pool: Pool, destination: Destination) -> Notification | None:
    """No other process takes the notification while its lease is renewed."""
    row = await pool.fetchrow(_CLAIM, destination.key)
    if row is None:
        return None
    stored = row["facts"]
    if row["change"] == "resolved" and not stored.get("resolution"):
        stored |= dict(await pool.fetchrow(_RESOLUTION, stored["alert_id"]) or {})
    facts = _SUBJECTS.get(row["change"], Facts)(**stored)
    return Notification(row["id"], row["attempts"], row["change"], facts)


async def renew(pool: Pool, notification: Notification) -> None:
    await pool.execute(_POSTPONE, notification.id, notification.attempts, LEASE_SECONDS, None)


async def record_attempt(pool: Pool, notification: Notification, failure: str | None) -> None:
    if failure is None:
        await pool.execute(_SENT, notification.id)
    else:
        pause = min(2 ** min(notification.attempts - 1, 10), LONGEST_PAUSE_SECONDS)
        await pool.execute(_POSTPONE, notification.id, notification.attempts, pause, failure)
