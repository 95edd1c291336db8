"""What `ack` and `mute` share."""

import getpass
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from episoded.consumption.alerts.operator_actions import Ack, Mute
    from episoded.daemon.wiring import Store

Who = Annotated[str | None, typer.Option("--who", "--by", help="Your name. Default: your login.")]
Why = Annotated[str, typer.Option("--why", "--reason", help="For whoever looks next.")]


def login() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"


async def record(store: "Store", actions: Sequence["Ack | Mute"]) -> None:
    """Returns once the views show them."""
    from episoded.consumption.alerts.operator_actions import as_event
    from episoded.store import log

    await log.append(store.pool, [as_event(action, datetime.now(UTC)) for action in actions])
    await store.projector.catch_up()
