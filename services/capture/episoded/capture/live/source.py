"""The interface of a live source."""

import asyncio
from datetime import datetime
from typing import Protocol


class Source(Protocol):
    name: str

    @property
    def ready(self) -> bool:
        """Connected, or standing by for another process that is."""

    async def run(self, stop: asyncio.Event) -> None:
        """Captures until `stop` is set, through any outage.

        Raises InputError for a setting that cannot work.
        """

    async def caught_up(self) -> datetime | None:
        """A recent time up to which the log has everything from this source, including its gaps.

        None if that is not known now. It is called a few times a second while a deadline is due, never
        otherwise. It usually answers within half a second, and always within a few.
        """

    async def check(self) -> list[tuple[bool, str]]:
        """Tries each connection and permission without capturing: (passed, what was tried or what to fix)."""
