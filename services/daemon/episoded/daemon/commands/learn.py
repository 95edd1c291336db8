from pathlib import Path
from typing import Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile


def command(
    files: Annotated[
        list[Path] | None,
        typer.Argument(help="Recordings, as for `import`. With none, the latest messages of the log."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="PROFILE", help="The file to write. Default: stdout."),
    ] = None,
    topic: Annotated[
        list[str] | None, typer.Option(help="The topic of a dump that names none, as for `import`.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    _config: ConfigFile = None,
) -> None:
    """Draft a profile from traffic. Exits 1 if there is too little for any rule."""
    from episoded.daemon.operations.learning import learn

    if not learn(files or [], topic or [], output, force):
        raise typer.Exit(1)
