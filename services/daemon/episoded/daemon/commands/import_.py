from pathlib import Path
from typing import Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile


def command(
    files: Annotated[
        list[Path],
        typer.Argument(help="JSON Lines, a JSON array or a Kafka dump, plain or gzipped; - is stdin."),
    ],
    topic: Annotated[
        list[str] | None,
        typer.Option(help="The topic of a dump that names none: once, or once for each file."),
    ] = None,
    _config: ConfigFile = None,
) -> None:
    """Append recordings, and return once they are projected. Importing again adds nothing."""
    from episoded.daemon.database import database_running
    from episoded.daemon.settings import load_settings

    settings = load_settings()
    with database_running(settings, while_loading="episoded.daemon.operations.file_import"):
        from episoded.daemon.operations.file_import import import_files
        from episoded.daemon.wiring import with_store

        with_store(lambda store: import_files(store, files, topic or ()), settings)
