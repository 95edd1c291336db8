import os
import socket
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from importlib.resources import as_file
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer

from episoded.daemon.terminal.options import ConfigFile

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store

_TIME_TO_OPEN_A_BROWSER = timedelta(seconds=4)
# All other settings keep their defaults, so the demo never contacts the user's brokers, databases or routes.
_KEPT_SETTINGS = ("host", "port", "token", "write_token", "public_url", "log_level")
_KEPT_FROM_VARIABLES = ("database_url", "data_dir")


def command(
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="The HTTP port; 0 takes a free one.")
    ] = None,
    speed: Annotated[
        float, typer.Option(min=0.1, max=20, help="Play this many times faster than usual.")
    ] = 1,
    manual: Annotated[
        bool, typer.Option("--manual", help="Leave the resend to you, in the browser.")
    ] = False,
    _config: ConfigFile = None,
) -> None:
    """Watch a simulated run lose an agent, and a resend recover its files. It takes about a minute."""
    import asyncio

    from episoded.consumption.resend.settings import ResendSettings
    from episoded.daemon.demo.play import PROFILE
    from episoded.daemon.demo.stores import is_real
    from episoded.daemon.settings import Settings, load_settings
    from episoded.daemon.terminal.progress import say
    from episoded.daemon.wiring import with_store

    configured = load_settings()
    store_settings = [name for name in _KEPT_FROM_VARIABLES if os.environ.get(f"EPISODED_{name.upper()}")]
    chosen: dict[str, Any] = {name: getattr(configured, name) for name in (*_KEPT_SETTINGS, *store_settings)}
    chosen["port"] = _port_if_free(configured.host, configured.port) if port is None else port
    chosen["resend"] = ResendSettings(enabled=True, rate=2 * speed)
    with ExitStack() as temporary:
        chosen["profile"] = str(temporary.enter_context(as_file(PROFILE)))
        if bool(store_settings) and asyncio.run(is_real(Settings.model_construct(**chosen))):
            say("The store that the environment names is in real use, so the demo uses a temporary one.")
            store_settings, chosen["database_url"] = [], None
        if not store_settings:
            chosen["data_dir"] = Path(temporary.enter_context(TemporaryDirectory(prefix="episoded-demo-")))
        with_store(lambda store: _demo(store, speed, manual), Settings.model_construct(**chosen))


def _port_if_free(host: str, port: int) -> int:
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError:
        return 0
    return port


async def _demo(store: "Store", speed: float, manual: bool) -> None:
    from episoded.daemon.demo.bus import SimulatedBus
    from episoded.daemon.demo.play import RECORDING, Simulation, count_runs
    from episoded.daemon.demo.repair import Operator
    from episoded.daemon.demo.script import Script
    from episoded.daemon.operations.file_import import import_files
    from episoded.daemon.operations.resend import Resender
    from episoded.daemon.service import serve
    from episoded.daemon.terminal.progress import say
    from episoded.recorder import HttpTransport

    bus = SimulatedBus()
    resender = Resender(store, {"the simulated bus": bus.connect})

    async def play(address: str) -> None:
        start = datetime.now(UTC) + _TIME_TO_OPEN_A_BROWSER / speed
        script = Script(start, await count_runs(store.pool), speed)
        print(address, flush=True)
        say(f"Open that address, and choose {script.execution}: a simulated run, starting now.")
        token = store.settings.token
        bus.to_daemon = HttpTransport(address, token=token.get_secret_value() if token else None)
        operator = Operator(script, store.pool, address, None if manual else resender)
        try:
            await Simulation(script, store.pool, bus).run(operator)
        finally:
            bus.to_daemon = None
        say("The simulated run is over. The view stays up for replay; Ctrl-C ends it.")

    with as_file(RECORDING) as recording:
        await import_files(store, [recording])
    await serve(store, companion=play, resender=resender)
