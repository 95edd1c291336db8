"""Tells a destination that an alert has grown, at a bounded rate.

An alert has at most one held notice of growth for each destination. Its facts are read when its turn comes, so it
stands for all growth until then, and the last one has the final count.
"""

from collections.abc import Collection

from episoded.consumption.notify.facts import Facts, load_facts
from episoded.store.database import Connection

FIRST_PAUSE_SECONDS = 15
LONGEST_PAUSE_SECONDS = 15 * 60
_PAGE = 50

_TAKE_GROWN = (
    "with taken as (delete from episoded_log.grown_alerts returning alert_id) select distinct * from taken"
)
# A held notice needs no other after it, because its facts are read again when it is released.
_HOLD = """
insert into episoded_log.outbox (destination, route, alert_id, change, facts, held)
select destination, route, alert_id, 'grew', facts, true from (
    select distinct on (alert_id, destination) * from episoded_log.outbox
    where alert_id = any($1) order by alert_id, destination, id desc
) latest where change <> 'resolved' and not held
"""
_CANCEL = "delete from episoded_log.outbox where alert_id = $1 and change = 'grew' and held"
# The pause doubles with each notice since the alert opened. It runs from when the previous one was really sent.
_DUE = f"""
select o.id, o.alert_id, previous.facts, a.acknowledged_at is not null as acknowledged, exists (
    select from episoded_log.told_incidents t where (t.incident_id, t.destination) = (a.incident_id, o.destination)
) as folded
from episoded_log.outbox o join episoded.alerts a using (alert_id), lateral (
    select sent_at, facts from episoded_log.outbox e
    where (e.alert_id, e.destination) = (o.alert_id, o.destination) and e.id < o.id order by e.id desc limit 1
) previous, lateral (
    select count(*) from episoded_log.outbox e
    where (e.alert_id, e.destination) = (o.alert_id, o.destination) and e.id < o.id and e.id > (
        select max(id) from episoded_log.outbox e
        where (e.alert_id, e.destination, e.change) = (o.alert_id, o.destination, 'opened') and e.id < o.id)
) since_opening
where o.sent_at is null and o.held and o.change = 'grew' and a.state = 'open' and not a.muted
  and previous.sent_at + make_interval(secs => least($1 * 2 ^ least(since_opening.count, 20), $2)) <= now()
order by o.id limit {_PAGE}
"""
_DROP = "delete from episoded_log.outbox where id = $1"
_RELEASE = "update episoded_log.outbox set held = false, queued_at = now(), facts = $2 where id = $1"


async def hold_new(db: Connection) -> list[str]:
    """Returns the alerts. Call this before routing openings: one that is routed afterwards has the higher count."""
    grown = [row["alert_id"] for row in await db.fetch(_TAKE_GROWN)]
    await hold(db, grown)
    return grown


async def hold(db: Connection, alerts: Collection[str]) -> None:
    """For each destination that was last told that one of these alerts is open."""
    if alerts:
        await db.execute(_HOLD, alerts)


async def cancel(db: Connection, alert_id: str) -> None:
    await db.execute(_CANCEL, alert_id)


async def release_due(db: Connection) -> None:
    """Growth that someone has acknowledged is not sent, nor is growth that is undone or that its incident tells."""
    for row in await db.fetch(_DUE, FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS):
        facts, earlier = await load_facts(db, row["alert_id"]), Facts(**row["facts"])
        if facts and facts.size > earlier.size and not row["acknowledged"] and not row["folded"]:
            facts.earlier_size = earlier.size
            await db.execute(_RELEASE, row["id"], facts.model_dump(mode="json"))
        else:
            await db.execute(_DROP, row["id"])
