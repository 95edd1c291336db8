from typing import Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile, Role


def command(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The HTTP port; 0 takes a free one.")
    ] = None,
    host: Annotated[str | None, typer.Option(help="Where HTTP listens. Default: loopback.")] = None,
    role: Annotated[list[Role] | None, typer.Option(help="Run only this part. May be repeated.")] = None,
    _config: ConfigFile = None,
) -> None:
    """Run the daemon: sources, projector, alerts and HTTP."""
    from episoded.daemon.service import serve
    from episoded.daemon.settings import load_settings
    from episoded.daemon.wiring import with_store

    given = {name: value for name, value in {"port": port, "host": host}.items() if value is not None}
    with_store(lambda store: serve(store, role or list(Role)), load_settings().model_copy(update=given))
