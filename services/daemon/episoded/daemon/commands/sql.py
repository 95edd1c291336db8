import os
import signal
import subprocess
from typing import TYPE_CHECKING, Annotated
from urllib.parse import unquote, urlsplit

import typer

from episoded.daemon.terminal.options import ConfigFile, Format, FormatOption
from episoded.schemas.errors import InputError

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store


def command(
    query: Annotated[str | None, typer.Argument(help="One statement. With none, psql opens.")] = None,
    format: FormatOption = Format.TABLE,
    _config: ConfigFile = None,
) -> None:
    """Run read-only SQL over the views."""
    from episoded.daemon.wiring import with_views

    async def read(store: "Store") -> int:
        url = await store.url_for_users()
        return await (_open_psql(store, url) if query is None else _query(url, query, format))

    raise typer.Exit(with_views(read))


async def _query(url: str, query: str, format: Format) -> int:
    import asyncpg

    from episoded.daemon.terminal.output import print_query
    from episoded.store.database import open_pool
    from episoded.store.events import storable
    from episoded.view.restricted import restrict

    try:
        async with open_pool(url) as pool, pool.acquire() as db, db.transaction(readonly=True):
            await restrict(db)
            await print_query(db, format, storable(query))
    except asyncpg.PostgresError as error:
        hint = getattr(error, "hint", None) or "docs/sql.md describes the views, which are read-only"
        raise InputError(f"{getattr(error, 'message', error)}; {hint}") from error
    except (asyncpg.InterfaceError, ValueError, OverflowError) as error:
        raise InputError(f"{error}; cast the value to text, and use no $1 parameters") from error
    return 0


async def _open_psql(store: "Store", url: str) -> int:
    from episoded.store.embedded.launcher import postgres_program

    environment = os.environ | {
        "PGOPTIONS": "-c search_path=episoded,public -c default_transaction_read_only=on"
    }
    # The password goes in a variable, because every user of the machine can read a command line.
    if password := urlsplit(url).password:
        url = url.replace(f":{password}@", "@", 1)
        environment["PGPASSWORD"] = unquote(password)
    # Ctrl-C is ignored here, because psql uses it to cancel its query.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call([postgres_program("psql", store.data_dir), url], env=environment)
