"""Who acts, and why: the options of `ack`, `mute` and `resend`."""

import getpass
import os
from typing import Annotated

import typer

Who = Annotated[str | None, typer.Option("--who", "--by", help="Your name. Default: your login.")]
Why = Annotated[str, typer.Option("--why", "--reason", help="For whoever looks next.")]


def login() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"
