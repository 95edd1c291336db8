"""Receives PostgreSQL's notifications on a dedicated connection, and reconnects after any outage."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import asyncpg

from episoded.store.connecting import connect
from episoded.store.database import UNAVAILABLE, Connection

_RECONNECT_SECONDS = 2


async def keep_listening(
    url: str, name: str, answer_seconds: float, listen: Callable[[Connection], Awaitable[None]]
) -> None:
    """Runs until cancelled. `listen` must add its listeners and then keep querying, to detect a half-open link."""
    while True:
        with suppress(*UNAVAILABLE, asyncpg.PostgresError):
            connection = await connect(
                url, command_timeout=answer_seconds, server_settings={"application_name": name}
            )
            try:
                await listen(connection)
            finally:
                connection.terminate()
        await asyncio.sleep(_RECONNECT_SECONDS)
