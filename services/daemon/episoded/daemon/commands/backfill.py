from typing import Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile


def command(
    since: Annotated[
        str | None, typer.Option(help="Only what started since then: 2026-08-02, 2026-08-02T20:00Z or 7d.")
    ] = None,
    execution: Annotated[
        list[str] | None, typer.Option(help="Only this execution, run or campaign. It may be repeated.")
    ] = None,
    _config: ConfigFile = None,
) -> None:
    """Read past executions from the monitor and PanDA databases. Running it again adds only what is new."""
    from episoded.daemon.operations.backfill import backfill
    from episoded.daemon.terminal.times import parse_moment
    from episoded.daemon.wiring import with_store

    start = None if since is None else parse_moment(since, "--since")
    with_store(lambda store: backfill(store, start, execution or None))
