from typing import Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption


def command(
    check: Annotated[bool, typer.Option("--check", help="Exit 1 unless capture is healthy.")] = False,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Tell whether capture is healthy: sources, lag, gaps, rejects, notices and disk."""
    from episoded.daemon.operations.health import read_health
    from episoded.daemon.operations.status import Line, describe
    from episoded.daemon.operations.unchecked import find_unchecked
    from episoded.daemon.terminal.output import print_rows
    from episoded.daemon.wiring import Store, with_store

    async def read(store: Store) -> list[Line]:
        return describe(await read_health(store), await find_unchecked(store.pool))

    lines = with_store(read)
    names = ["item", "state", "lag", "total", "detail", *([] if format == Format.TABLE else ["healthy"])]
    print_rows(names, [[getattr(line, name) for name in names] for line in lines], format)
    if check and not lines[0].healthy:
        raise typer.Exit(1)
