import os
from pathlib import Path
from typing import Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile
from episoded.schemas.errors import InputError


def command(
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    _config: ConfigFile = None,
) -> None:
    """Write a commented episoded.toml."""
    from episoded.daemon.operations.settings_template import settings_template
    from episoded.daemon.settings import DEFAULT_FILE
    from episoded.daemon.terminal.progress import say

    path = Path(os.environ.get("EPISODED_CONFIG") or DEFAULT_FILE).expanduser()
    try:
        # Only the owner may read the file, because it will hold passwords.
        with open(
            path, "w" if force else "x", opener=lambda name, flags: os.open(name, flags, 0o600)
        ) as file:
            if path.is_file():
                path.chmod(0o600)
            file.write(settings_template())
    except FileExistsError as error:
        raise InputError(f"{path} exists; --force replaces it") from error
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from error
    say(f"wrote {path}")
