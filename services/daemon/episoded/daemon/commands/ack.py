from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.operator import Who, Why, login
from episoded.daemon.terminal.options import ConfigFile

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store


def command(
    names: Annotated[
        list[str],
        typer.Argument(
            metavar="ID…",
            help="An alert's or incident's id, or its start; or an episode, for its open alerts.",
        ),
    ],
    why: Why = "",
    who: Who = None,
    _config: ConfigFile = None,
) -> None:
    """Acknowledge alerts, until their message counts grow; or incidents, with the alerts that join them later."""
    from episoded.daemon.operations.operator_actions import acknowledge, find_subjects
    from episoded.daemon.terminal.progress import say
    from episoded.daemon.wiring import with_views

    async def act(store: "Store") -> None:
        subjects = {each.id: each for name in names for each in await find_subjects(store, name)}
        await acknowledge(store, list(subjects.values()), who or login(), why)
        for each in subjects.values():
            say(f"acknowledged {each.id}: {each.summary}")

    with_views(act)
