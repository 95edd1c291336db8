"""Finds the incident, alert or episode that an operator names."""

from difflib import get_close_matches
from typing import Literal, NamedTuple

from episoded.schemas.errors import InputError
from episoded.store.database import Connection, Pool
from episoded.store.events import storable
from episoded.view.lookup import shortened

_PREFIX = "inc-"
_SHORTEST_START = 4
_EPISODES = """
select episode_id from episoded.episodes where episode_id = $1 or run_id = $1
order by episode_id = $1 desc, started_at desc limit 6
"""
_ALERTS = """
select alert_id, incident_id from episoded.alerts
where alert_id >= $1 and alert_id <= rpad($1, 12, 'f') and starts_with(alert_id, $1) order by alert_id limit 20
"""
_RECENT = """
(select unnest(array[incident_id, alert_id]) as id from episoded.alerts order by state, raised_at desc limit 2000)
union (select episode_id from episoded.episodes order by started_at desc limit 1000) order by 1
"""


class UnknownTarget(InputError):
    pass


class Target(NamedTuple):
    kind: Literal["incident", "alert", "episode"]
    id: str

    @property
    def column(self) -> str:
        """Of the view `alerts`."""
        return f"{self.kind}_id"

    @property
    def first_alert(self) -> str:
        """Of an incident."""
        return self.id.removeprefix(_PREFIX)


async def find_target(db: Connection | Pool, name: str) -> Target:
    """An id or its start, or a run number. An incident that has become part of another leads to that one."""
    name = storable(name)
    episodes = [row["episode_id"] for row in await db.fetch(_EPISODES, name)]
    if episodes[:1] == [name]:
        return Target("episode", name)
    start = name.lower().removeprefix(_PREFIX)
    alerts = await db.fetch(_ALERTS, start) if len(start) >= _SHORTEST_START else []
    if name.lower().startswith(_PREFIX):
        found = sorted({Target("incident", row["incident_id"]) for row in alerts})
    else:
        found = [Target("alert", row["alert_id"]) for row in alerts]
    if len(found) > 1:
        matches = ", ".join(each.id for each in found)
        raise InputError(f'several {found[0].kind}s begin with "{name}"; name one of {matches}')
    if not found and len(episodes) > 1:
        raise InputError(f"run {name} is in several episodes; name one of {', '.join(episodes)}")
    if found or episodes:
        return found[0] if found else Target("episode", episodes[0])
    name = shortened(name)
    near = get_close_matches(name, [row["id"] for row in await db.fetch(_RECENT)])
    advice = f"did you mean {', '.join(near)}?" if near else "`episoded alerts` lists them"
    raise UnknownTarget(f'"{name}" is no alert, incident or episode; {advice}')


async def find_incident(db: Connection | Pool, name: str) -> str:
    """By its id, or by that of any of its alerts."""
    target = await find_target(db, name)
    if target.kind == "episode":
        raise UnknownTarget(f'"{target.id}" is an episode; `episoded incidents` lists the incidents')
    incident_id: str = await db.fetchval(
        "select incident_id from episoded.alerts where alert_id = $1", target.first_alert
    )
    return incident_id
