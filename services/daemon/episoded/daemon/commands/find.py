from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store
    from episoded.view.find.search import Answer

_TABLE_COLUMNS = ("kind", "name", "episode_id", "state", "alert_id", "outcome")


def command(
    text: Annotated[
        list[str], typer.Argument(metavar="TEXT…", help="A name or an id, or some of its words in any order.")
    ],
    limit: Annotated[int, typer.Option(min=1, max=200, help="The most rows to list.")] = 20,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Say what became of a file, message, order, run, agent, alert or incident."""
    from episoded.daemon.terminal.output import print_rows, printable
    from episoded.daemon.terminal.progress import say
    from episoded.daemon.wiring import with_views
    from episoded.view.api.connections import snapshot
    from episoded.view.find.outcomes import Found
    from episoded.view.find.search import find
    from episoded.view.lookup import shortened

    wanted = " ".join(text)

    async def search(store: "Store") -> "Answer":
        async with snapshot(store.pool) as db:
            return await find(db, wanted, limit)

    answer = with_views(search)
    columns = _TABLE_COLUMNS if format == Format.TABLE else Found._fields
    if answer.rows or format != Format.TABLE:
        print_rows(columns, [[getattr(row, name) for name in columns] for row in answer.rows], format)
    if answer.more:
        say("more match than these; add a word, or raise --limit")
    if not answer.rows:
        hint = f"did you mean {', '.join(answer.near)}?" if answer.near else "try fewer words"
        say(printable(f'nothing is named "{shortened(wanted)}"; {hint}'))
