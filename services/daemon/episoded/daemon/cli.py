"""The `episoded` program. A command's module is loaded only when it is asked for."""

import gc
import importlib
import io
import pkgutil
import sys
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from episoded.daemon import commands
from episoded.daemon.terminal.options import ConfigFile
from episoded.schemas.errors import InputError


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        # A trailing underscore keeps a module's name clear of Python's keywords.
        return sorted(module.name.rstrip("_") for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        for found in pkgutil.iter_modules(commands.__path__):
            if found.name.rstrip("_") == cmd_name:
                module = importlib.import_module(f"{commands.__name__}.{found.name}")
                app = getattr(module, "app", None)
                if app is None:
                    app = typer.Typer(add_completion=False)
                    app.command(cmd_name, context_settings=getattr(module, "CONTEXT", None))(module.command)
                loaded = typer.main.get_command(app)
                loaded.name = cmd_name
                return loaded
        return None


app = typer.Typer(cls=_Commands, add_completion=False, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    _config: ConfigFile = None,
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A flight recorder for message-driven agent workflows."""
    if show_version:
        print(f"episoded {version('episoded')}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


def main() -> None:
    # Loading the modules, or one batch, makes some 100,000 objects and few cycles. The usual garbage collections
    # would take up to a third of the time.
    gc.set_threshold(200_000)
    # Once a block this large has been freed, glibc keeps a batch's buffers for the next, instead of returning
    # them to the kernel each time. See M_MMAP_THRESHOLD in mallopt(3).
    bytes(31 * 2**20)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Text from messages must print under any locale.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(standalone_mode=False))
    except InputError as error:
        _exit_with_error(str(error))
    except typer.Abort:
        sys.exit(130)
    except typer.TyperException as error:
        _exit_with_error(f"{error.format_message()} See --help.")


def _exit_with_error(reason: str) -> None:
    print(f"episoded: {' '.join(reason.split())}", file=sys.stderr)
    sys.exit(2)
