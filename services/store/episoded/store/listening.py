"""A connection of its own that hears PostgreSQL's notifications, through any outage."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress

import asyncpg

from episoded.store.database import UNAVAILABLE, Connection

_RECONNECT_SECONDS = 2


async def keep_listening(
    url: str, name: str, answer_seconds: float, attend: Callable[[Connection], Awaitable[None]]
) -> None:
    """Until cancelled. `attend` adds its listeners and keeps querying: only an answer rules out a half-open link."""
    while True:
        with suppress(*UNAVAILABLE, asyncpg.PostgresError):
            connection = await asyncpg.connect(
                url, timeout=10, command_timeout=answer_seconds, server_settings={"application_name": name}
            )
            try:
                await attend(connection)
            finally:
                connection.terminate()
        await asyncio.sleep(_RECONNECT_SECONDS)
