from datetime import timedelta
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store
    from episoded.view.compare.comparison import Comparison
    from episoded.view.compare.differences import Row

_ITEM_HEADINGS = {"episode": "", "stages": "stage", "waits": "stage", "agents": "kind", "parameters": "name"}


def command(
    episode: Annotated[str, typer.Argument(metavar="EPISODE", help="An episode id, or a run number.")],
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="Default: the last ten intact ones like it.")
    ] = None,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Compare an episode's stages, waits, agents and parameters with those of others."""
    from episoded.daemon.terminal.output import as_json, print_rows
    from episoded.daemon.wiring import with_views
    from episoded.view.api.connections import snapshot
    from episoded.view.compare.comparison import compare
    from episoded.view.compare.differences import Row

    async def read(store: "Store") -> "Comparison":
        async with snapshot(store.pool) as db:
            return await compare(db, episode, other)

    comparison = with_views(read)
    if format == Format.JSON:
        print(as_json(comparison.as_dict()))
    elif format == Format.CSV:
        print_rows(Row._fields, comparison.rows, format)
    else:
        _print_report(comparison)


def _print_report(comparison: "Comparison") -> None:
    from episoded.daemon.terminal.output import print_rows, printable

    print(printable(comparison.episode["episode_id"]))
    print(printable(comparison.summary))
    if comparison.against:
        print(printable("Compared with: " + ", ".join(each["episode_id"] for each in comparison.against)))
    for section, group in groupby(comparison.rows, lambda row: row.section):
        rows = list(group)
        title = section.capitalize()
        if section == "parameters" and any(row.value and row.other for row in rows):
            title += f" ({sum(not row.differs for row in rows)} that do not differ are left out)"
            rows = [row for row in rows if row.differs]
        print(f"\n{title}")
        names = [_ITEM_HEADINGS[section], "measure", "this", "other", "range", ""]
        kept = [
            index
            for index, is_used in enumerate(
                (section != "episode", section != "parameters", True, True, len(comparison.against) > 1, True)
            )
            if is_used
        ]
        if rows:
            lines = [[cells[index] for index in kept] for cells in map(_cells, rows)]
            print_rows([names[index] for index in kept], lines, Format.TABLE)


def _cells(row: "Row") -> list[object]:
    def shown(value: float | None) -> object:
        return timedelta(seconds=value) if row.unit == "seconds" and value is not None else value

    spread = ""
    if row.lowest != row.highest:
        spread = (
            f"{row.lowest:,.3f} to {row.highest:,.3f} s"
            if row.unit == "seconds"
            else f"{row.lowest} to {row.highest}"
        )
    return [row.item, row.measure, shown(row.value), shown(row.other), spread, "differs" * row.differs]
