from typing import Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption
from episoded.schemas.errors import InputError


def command(
    notify: Annotated[bool, typer.Option("--notify", help="Also send a test notice to every route.")] = False,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Try each connection and permission, and say what to fix. Exits 1 if any fails."""
    import sys

    import uvloop

    from episoded.daemon.operations.doctor import Result, examine
    from episoded.daemon.settings import load_settings
    from episoded.daemon.terminal.logs import configure_logs
    from episoded.daemon.terminal.output import print_rows

    try:
        settings = load_settings()
    except InputError as error:
        results = [Result("settings", "failed", str(error))]
    else:
        configure_logs(settings.log_level, sys.stderr.isatty())
        results = uvloop.run(examine(settings, notify))
    print_rows(Result._fields, results, format)
    if any(each.result == "failed" for each in results):
        raise typer.Exit(1)
