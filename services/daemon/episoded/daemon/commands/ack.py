from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.operations.operator_actions import Who, Why, login, record
from episoded.daemon.terminal.options import ConfigFile
from episoded.schemas.errors import InputError

if TYPE_CHECKING:
    from asyncpg import Record

    from episoded.daemon.wiring import Store

_NAMED = """
select alert_id, message_count, summary, episode_id = $1 as by_episode from episoded.alerts
where (length($1) >= 4 and starts_with(alert_id, lower($1))) or (episode_id = $1 and state = 'open')
order by alert_id
"""


def command(
    names: Annotated[
        list[str],
        typer.Argument(metavar="ID…", help="An alert's id or its start; or an episode, for its open alerts."),
    ],
    why: Why = "",
    who: Who = None,
    _config: ConfigFile = None,
) -> None:
    """Acknowledge alerts. An acknowledgement lasts until the alert's message count grows."""
    from episoded.consumption.alerts.operator_actions import Ack
    from episoded.daemon.terminal.progress import say
    from episoded.daemon.wiring import with_views

    async def acknowledge(store: "Store") -> None:
        alerts = {row["alert_id"]: row for name in names for row in await _find(store, name)}
        acks = [
            Ack(alert_id=alert_id, who=who or login(), why=why, message_count=row["message_count"])
            for alert_id, row in alerts.items()
        ]
        await record(store, acks)
        for alert_id, row in alerts.items():
            say(f"acknowledged {alert_id}: {row['summary']}")

    with_views(acknowledge)


async def _find(store: "Store", name: str) -> list["Record"]:
    from episoded.store.events import storable

    rows = await store.pool.fetch(_NAMED, storable(name))
    if of_episode := [row for row in rows if row["by_episode"]]:
        return of_episode
    if not rows:
        raise InputError(
            f'"{name}" is no alert, and no episode with an open one; `episoded alerts` lists them'
        )
    if len(rows) > 1:
        matches = ", ".join(row["alert_id"] for row in rows)
        raise InputError(f'several alerts begin with "{name}"; name one of {matches}')
    return rows
