from pathlib import Path
from typing import Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile


def command(
    file: Annotated[Path, typer.Argument(help="Where to write it, in pg_dump's custom format.")],
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    _config: ConfigFile = None,
) -> None:
    """Write the whole database to one file. Capture continues meanwhile."""
    from episoded.daemon.operations.backups import back_up
    from episoded.daemon.terminal.progress import say
    from episoded.daemon.wiring import with_store

    with_store(lambda store: back_up(store.pool, store.url, file, force))
    say(f"wrote {file}: {file.stat().st_size:,} bytes")
