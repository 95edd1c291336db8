"""What `ack` and `mute` share."""

import getpass
import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from episoded.schemas.errors import InputError

if TYPE_CHECKING:
    from episoded.consumption.remarks import Ack, Mute
    from episoded.daemon.wiring import Store

Who = Annotated[str | None, typer.Option("--who", "--by", help="Your name. Default: your login.")]
Why = Annotated[str, typer.Option("--why", "--reason", help="For whoever looks next.")]


def login() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"user {os.getuid()}"


async def record(store: "Store", remarks: Sequence["Ack | Mute"]) -> None:
    """Returns once the views show them."""
    import asyncpg

    from episoded.consumption.remarks import as_event
    from episoded.store import log

    try:
        await log.append(store.pool, [as_event(said, datetime.now(UTC)) for said in remarks])
    except (asyncpg.InsufficientPrivilegeError, asyncpg.ReadOnlySQLTransactionError) as error:
        raise InputError("this role may only read; connect as the owner of the database") from error
    await store.projector.catch_up()
