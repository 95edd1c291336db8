"""Puts the alerts that were just counted into incidents.

An alert that opens or grows is compared with the incidents' periods, never with their other alerts. Only when an
alert loses a cause are all the alerts of its incident grouped again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Column, Text

from episoded.consumption import tables
from episoded.consumption.incidents.causes import load_causes
from episoded.consumption.rules.alerts import Alert
from episoded.consumption.rules.causes import Link
from episoded.consumption.rules.incidents import PREFIX, Incident, Member, Period, combine, covers, group
from episoded.store.database import Connection
from episoded.store.sql.derived import copy, delete, delete_by, select_by, update, upsert
from episoded.store.sql.statements import Statement

_links, _periods = tables.alert_causes.c, tables.incident_periods.c
_PLACES = Statement("""
select alert_id, opened_at, incident_id from alerts where alert_id = any(:alerts) and incident_id is not null
""")
_MEMBERS = Statement(
    "select alert_id, opened_at, incident_id from alerts where incident_id = any(:incidents)"
)
_OPENED = Statement("select alert_id, opened_at from alerts where alert_id = any(:alerts)")
_SAVE_PLACES = update(tables.alerts, ["opened_at", "incident_id"])
_LINKS = select_by(_links.alert_id)
_DELETE_LINKS = delete_by(_links.alert_id)
_INCIDENTS = select_by(tables.incidents.c.incident_id)
_SAVE_INCIDENTS = upsert(tables.incidents)
_DELETE_INCIDENTS = delete_by(tables.incidents.c.incident_id)
_DELETE_PERIODS = delete_by(_periods.incident_id)
_OVERLAPPING = Statement(
    """
    select distinct p.* from :batch join incident_periods p
    on p.cause = batch.cause and p.until >= batch.since and p.since <= batch.until
    """,
    [_links.cause, _links.since, _links.until],
)
_RENAME = [
    Statement(
        f"update {table} set incident_id = batch.new from :batch where incident_id = batch.old",
        [Column("old", Text), Column("new", Text)],
    )
    for table in ("alerts", "incident_periods")
]
# Every other link of the cause began before this moment, so none is cut off from those that it overlapped.
_END_LINKS = Statement("""
update alert_causes c set until = greatest(c.since, a.resolved_at) from alerts a
where a.alert_id = any(:alerts) and c.alert_id = a.alert_id and a.live and c.until > a.resolved_at
returning c.cause, c.since, c.until
""")
_END_PERIODS = Statement(
    """
    update incident_periods p
    set until = (select max(c.until) from alert_causes c where c.cause = p.cause and c.until <= p.until)
    from :batch where p.cause = batch.cause and p.until >= batch.until and p.since <= batch.since
    """,
    [_links.cause, _links.since, _links.until],
)


class _Place(NamedTuple):
    alert_id: str
    opened_at: datetime
    incident_id: str


class _Renaming(NamedTuple):
    old: str
    new: str


async def update_incidents(
    db: Connection, counted: Collection[Alert], were_open: Collection[str], resolved: Collection[str]
) -> None:
    """Call this once the alerts are saved. `counted` are the open ones of the episodes that were counted."""
    if resolved:
        await _END_PERIODS.run(db, batch=await _END_LINKS.objects(db, _as_period, alerts=resolved))
    if not counted:
        return
    members, broken = await _changed_members(db, counted, were_open)
    if not members:
        return
    await _DELETE_LINKS.run(db, values=members.keys())
    await copy(db, tables.alert_causes, [link for member in members.values() for link in member.links])
    await _group(db, members, broken)


async def regroup_alerts(db: Connection, alerts: Collection[str], broken: set[str]) -> None:
    """For alerts that were saved with their causes. The `broken` incidents have lost some alert."""
    links = await _load_links(db, alerts)
    opened = await _OPENED.rows(db, alerts=alerts)
    await _group(db, {name: Member(name, opened_at, links[name]) for name, opened_at in opened}, broken)


async def _group(db: Connection, members: dict[str, Member], broken: set[str]) -> None:
    if broken:
        members = await _dissolve(db, broken) | {
            name: member._replace(incident_id=None) if member.incident_id in broken else member
            for name, member in members.items()
        }

    periods = await _OVERLAPPING.objects(
        db, Period, batch=[link for each in members.values() for link in each.links]
    )
    named = {period.incident_id for period in periods} | {each.incident_id for each in members.values()}
    grouping = group(members.values(), periods, await _INCIDENTS.objects(db, Incident, values=named - {None}))

    await delete(db, tables.incident_periods, periods)
    await copy(db, tables.incident_periods, grouping.periods)
    if grouping.renamed:
        for statement in _RENAME:
            await statement.run(db, batch=[_Renaming(*pair) for pair in grouping.renamed.items()])
        await _DELETE_INCIDENTS.run(db, values=grouping.renamed.keys())
    await _SAVE_INCIDENTS.run(db, batch=grouping.incidents)
    places = [_Place(name, member.opened_at, grouping.of_alert[name]) for name, member in members.items()]
    await _SAVE_PLACES.run(db, batch=places)


async def _changed_members(
    db: Connection, counted: Collection[Alert], were_open: Collection[str]
) -> tuple[dict[str, Member], set[str]]:
    """The alerts whose causes have changed, and the incidents that may no longer hold together."""
    found = await load_causes(db, counted)
    places = {place.alert_id: place for place in await _PLACES.objects(db, _Place, alerts=found.keys())}
    stored = await _load_links(db, places.keys())
    members, broken = {}, set()
    for alert in counted:
        name, opened_at = alert.alert_id, alert.raised_at
        place, old, new = places.get(name), combine(stored[name]), combine(found[name])
        if place and name in were_open and alert.message_count:
            # An outage does not begin later because its first messages have been consumed after all.
            opened_at = min(opened_at, place.opened_at)
            new = combine([*new.values(), *(link for link in old.values() if link.cause in new)])
        was_first = place and place.incident_id == PREFIX + name
        if place and ((was_first and opened_at > place.opened_at) or not covers(new, old)):
            broken.add(place.incident_id)
        if not place or (opened_at, new) != (place.opened_at, old):
            members[name] = Member(name, opened_at, list(new.values()), place.incident_id if place else None)
    return members, broken


async def _dissolve(db: Connection, incidents: Collection[str]) -> dict[str, Member]:
    places = await _MEMBERS.objects(db, _Place, incidents=incidents)
    links = await _load_links(db, [place.alert_id for place in places])
    await _DELETE_PERIODS.run(db, values=incidents)
    await _DELETE_INCIDENTS.run(db, values=incidents)
    return {each.alert_id: Member(each.alert_id, each.opened_at, links[each.alert_id]) for each in places}


async def _load_links(db: Connection, alerts: Iterable[str]) -> dict[str, list[Link]]:
    links = defaultdict(list)
    for link in await _LINKS.objects(db, Link, values=list(alerts)):
        links[link.alert_id].append(link)
    return links


def _as_period(cause: bytes, since: datetime, until: datetime) -> Period:
    return Period(cause, since, until, "")
