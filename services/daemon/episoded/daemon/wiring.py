"""The one place where the parts are put together."""

import gc
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import TypeVar

import asyncpg
import uvloop

from episoded.analysis.episodes.projection import FindingsProjection
from episoded.consumption.projection import ConsumptionProjection
from episoded.daemon.database import locate_database
from episoded.daemon.settings import Settings, load_settings
from episoded.daemon.terminal.logs import configure_logs
from episoded.episodes.projection import EpisodeProjection
from episoded.schemas.errors import InputError
from episoded.schemas.patterns import PatternTooSlow
from episoded.store.database import UNAVAILABLE, Pool, open_pool
from episoded.store.embedded.reader import reader_url
from episoded.store.migration import migrate
from episoded.store.projector.follower import is_followed
from episoded.store.projector.projection import Projections
from episoded.store.projector.projector import Projector

T = TypeVar("T")


@dataclass
class Store:
    settings: Settings
    url: str
    pool: Pool
    projector: Projector
    data_dir: Path | None
    """Of the embedded PostgreSQL, if that is in use."""

    async def url_for_users(self) -> str:
        """Where a user's own SQL runs. On the embedded server, that is under a role that can only read."""
        return await reader_url(self.pool, self.url) if self.data_dir else self.url


def projections() -> Projections:
    return Projections(
        of_the_log=[EpisodeProjection(), ConsumptionProjection()],
        trailing=[FindingsProjection()],
        status_views=files("episoded.daemon.operations") / "status_views.sql",
    )


@asynccontextmanager
async def open_store(settings: Settings) -> AsyncIterator[Store]:
    """Connected and migrated."""
    with locate_database(settings) as (url, data_dir):
        async with open_pool(url) as pool:
            await migrate(pool, url)
            projector = Projector(pool, projections)
            await projector.open()
            yield Store(settings, url, pool, projector, data_dir)


def with_store(work: Callable[[Store], Awaitable[T]], settings: Settings | None = None) -> T:
    """Runs a command's work."""
    chosen = settings or load_settings()
    configure_logs(chosen.log_level, sys.stderr.isatty())

    gc.freeze()  # the modules' objects live to the end

    async def run() -> T:
        try:
            async with open_store(chosen) as store:
                return await work(store)
        except BrokenPipeError:
            raise
        except PatternTooSlow as error:
            raise InputError(str(error)) from error
        except asyncpg.InsufficientPrivilegeError as error:
            raise InputError(
                f"{error}; this role may only read, so connect as the database's owner"
            ) from error
        except UNAVAILABLE as error:
            raise InputError(f"the database went away ({error}); nothing is lost, so try again") from error

    return uvloop.run(run())


def with_views(work: Callable[[Store], Awaitable[T]]) -> T:
    """Runs a command that reads. Where no daemon keeps the views current, it first does so itself."""

    async def read(store: Store) -> T:
        if await store.projector.is_permitted() and not await is_followed(store.pool):
            await store.projector.catch_up()
        return await work(store)

    return with_store(read)
