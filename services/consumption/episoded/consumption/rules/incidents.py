"""An incident is a set of alerts that are connected by causes whose periods overlap.

Its id is made of the id of its first alert. Both depend only on the alerts, never on the order in which they were
counted, so a rebuild that passes over watermarks gives the same incidents.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from operator import attrgetter
from typing import NamedTuple

from episoded.consumption.rules.causes import Link

PREFIX = "inc-"


class Incident(NamedTuple):
    """A row of `incidents`. The least of several is the one that opened first."""

    opened_at: datetime
    incident_id: str


class Period(NamedTuple):
    """A row of `incident_periods`."""

    cause: bytes
    since: datetime
    until: datetime
    incident_id: str


class Member(NamedTuple):
    """An alert whose causes are new, or have changed."""

    alert_id: str
    opened_at: datetime
    links: list[Link]
    incident_id: str | None = None
    """The incident that it stays in, whatever else it now joins."""

    @property
    def alone(self) -> Incident:
        return Incident(self.opened_at, PREFIX + self.alert_id)


class Grouping(NamedTuple):
    incidents: set[Incident]
    periods: list[Period]
    """In place of those that were given."""
    of_alert: dict[str, str]
    renamed: dict[str, str]
    """For each stored incident that has become part of another."""


def combine(links: Iterable[Link]) -> dict[bytes, Link]:
    """One link for each cause of one alert, which covers all its periods."""
    found: dict[bytes, Link] = {}
    for link in links:
        known = found.get(link.cause, link)
        found[link.cause] = link._replace(
            since=min(link.since, known.since), until=max(link.until, known.until)
        )
    return found


def covers(new: Mapping[bytes, Link], old: Mapping[bytes, Link]) -> bool:
    """If not, the alert's incident may fall apart."""
    return combine([*old.values(), *new.values()]) == new


def group(members: Iterable[Member], periods: Iterable[Period], stored: Iterable[Incident]) -> Grouping:
    """`periods` are the stored ones that the members' links overlap. `stored` has every incident that is named."""
    known = {each.incident_id: each for each in stored}
    merges = _Merges()
    alone = {member.alert_id: (member.alone, member) for member in members}
    spans = [(period, known[period.incident_id]) for period in periods]
    for incident, member in alone.values():
        if member.incident_id:
            merges.join(incident, known[member.incident_id])
        spans += [(Period(link.cause, link.since, link.until, ""), incident) for link in member.links]

    joined: dict[bytes, list[tuple[Period, Incident]]] = defaultdict(list)
    for period, incident in sorted(spans, key=lambda span: span[0].since):
        of_cause = joined[period.cause]
        if of_cause and period.since <= of_cause[-1][0].until:
            earlier, other = of_cause.pop()
            merges.join(incident, other)
            period = earlier._replace(until=max(earlier.until, period.until))
        of_cause.append((period, incident))

    def id_of(incident: Incident) -> str:
        return merges.first(incident).incident_id

    return Grouping(
        incidents={merges.first(each) for each in (*known.values(), *(own for own, _ in alone.values()))},
        periods=sorted(
            (
                period._replace(incident_id=id_of(incident))
                for each in joined.values()
                for period, incident in each
            ),
            key=attrgetter("cause", "since"),
        ),
        of_alert={alert_id: id_of(own) for alert_id, (own, _) in alone.items()},
        renamed={name: id_of(each) for name, each in known.items() if id_of(each) != name},
    )


class _Merges:
    """Disjoint sets of incidents."""

    def __init__(self) -> None:
        self._earlier: dict[Incident, Incident] = {}

    def first(self, incident: Incident) -> Incident:
        path = []
        while incident in self._earlier:
            path.append(incident)
            incident = self._earlier[incident]
        self._earlier |= dict.fromkeys(path, incident)
        return incident

    def join(self, one: Incident, other: Incident) -> None:
        first, second = sorted((self.first(one), self.first(other)))
        if first != second:
            self._earlier[second] = first
