"""Real PostgreSQL for tests: one server a run, one database a test."""

import asyncio
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import asyncpg
import pytest

from episoded.daemon.wiring import projections
from episoded.store.database import open_pool
from episoded.store.migration import migrate
from episoded.store.projector.projector import Projector

_numbers = itertools.count()


def run(coroutine):
    """Runs a coroutine from a fixture or a test, whether or not a loop is running."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, coroutine).result()


async def _execute(url, statement):
    connection = await asyncpg.connect(url)
    try:
        await connection.execute(statement)
    finally:
        await connection.close()


def with_database(url, name):
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}/{name}?{parts.query}"


def create_database(server_url, template="template0"):
    name = f"test_{os.getpid()}_{next(_numbers)}"
    run(_execute(server_url, f"create database {name} template {template}"))
    return with_database(server_url, name)


def drop_database(server_url, url):
    run(_execute(server_url, f"drop database if exists {urlsplit(url).path[1:]} with (force)"))


@pytest.fixture(scope="session")
def server_url(tmp_path_factory):
    if url := os.environ.get("EPISODED_TEST_SERVER"):
        yield url
        return
    from episoded.store.embedded.launcher import embedded_postgres

    with embedded_postgres(tmp_path_factory.mktemp("postgres")) as url:
        yield url


@pytest.fixture(scope="session")
def template(server_url):
    async def migrated(url):
        async with open_pool(url) as pool:
            await migrate(pool, url)
            await Projector(pool, projections).open()

    url = create_database(server_url)
    run(migrated(url))
    yield urlsplit(url).path[1:]
    drop_database(server_url, url)


@pytest.fixture
def new_database(server_url, template):
    """Makes databases, migrated or empty, and gives their URLs."""
    made = []

    def make(migrated=True):
        made.append(create_database(server_url, template if migrated else "template0"))
        return made[-1]

    yield make
    for url in made:
        drop_database(server_url, url)


@pytest.fixture
def database_url(new_database):
    return new_database()


@pytest.fixture
async def pool(database_url):
    async with open_pool(database_url) as pool:
        yield pool
