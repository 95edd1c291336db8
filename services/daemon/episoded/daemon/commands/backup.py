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
    from episoded.daemon.operations.full_disk import room_on_a_full_disk
    from episoded.daemon.settings import load_settings
    from episoded.daemon.terminal.progress import say
    from episoded.daemon.wiring import with_store

    settings = load_settings()
    with room_on_a_full_disk(settings):
        unreadable = with_store(lambda store: back_up(store.pool, store.url, file, force), settings)
    if unreadable:
        say(f"left out what this role may not read: {', '.join(unreadable)}")
    say(f"wrote {file}: {file.stat().st_size:,} bytes")
