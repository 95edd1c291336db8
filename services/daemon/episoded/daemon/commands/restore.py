from pathlib import Path
from typing import Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile


def command(
    file: Annotated[Path, typer.Argument(help="What `episoded backup` wrote.")], _config: ConfigFile = None
) -> None:
    """Load a backup into an empty database, embedded or external: all of it, or nothing."""
    import uvloop

    from episoded.daemon.database import locate_database
    from episoded.daemon.operations.backups import restore
    from episoded.daemon.operations.uncounted import find_uncounted
    from episoded.daemon.settings import load_settings
    from episoded.daemon.terminal.progress import say
    from episoded.daemon.wiring import Store, with_views

    async def report(store: Store) -> None:
        count = await store.pool.fetchval("select count(*) from episoded.episodes")
        say(f"restored {count:,} episode{'s' * (count != 1)}; run `episoded grant` again for each reader")
        if uncounted := await find_uncounted(store):
            say(uncounted)

    with locate_database(load_settings()) as (url, _):
        for error in uvloop.run(restore(url, file)):
            say(f"left out an object that is not episoded's: {error}")
        with_views(report)
