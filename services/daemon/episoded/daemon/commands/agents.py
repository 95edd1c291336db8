from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store

_AGENTS = """
select * from episoded.agents
where ($1::text is null or state = $1) and ($2::text is null or namespace = $2) and ($3::text is null or kind = $3)
order by state = 'gone', case when state = 'gone' then since end desc, namespace, agent
"""
_NONE = "no agents; one known only from its messages is listed while its episode is open, and later by `episoded show`"


class State(StrEnum):
    UP = "up"
    DISCONNECTED = "disconnected"
    GONE = "gone"
    UNKNOWN = "unknown"


def command(
    state: Annotated[State | None, typer.Option(help="Only agents in this state.")] = None,
    namespace: Annotated[str | None, typer.Option(help="Only this namespace.")] = None,
    kind: Annotated[str | None, typer.Option(help="Only this kind of agent.")] = None,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """List agents, idle ones too: who is up, and how many messages wait for each."""
    from episoded.daemon.terminal.output import print_query
    from episoded.daemon.wiring import with_views

    async def list_agents(store: "Store") -> None:
        await print_query(store.pool, format, _AGENTS, state, namespace, kind, empty=_NONE)

    with_views(list_agents)
