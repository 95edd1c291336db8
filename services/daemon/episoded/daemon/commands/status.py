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
    from episoded.daemon.operations.status import describe
    from episoded.daemon.terminal.output import print_rows
    from episoded.daemon.wiring import with_store

    lines = describe(with_store(read_health))
    names = ["item", "state", "lag", "total", "detail", *([] if format == Format.TABLE else ["healthy"])]
    print_rows(names, [[getattr(line, name) for name in names] for line in lines], format)
    if check and not lines[0].healthy:
        raise typer.Exit(1)
