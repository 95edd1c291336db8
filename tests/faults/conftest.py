"""Whole daemons, on a PostgreSQL of their own and the shared Kafka."""

from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import pytest

from episoded.store.database import open_pool
from episoded.store.migration import migrate
from tests.faults.site import Site
from tests.support.database import create_database, run
from tests.support.own_postgres import own_postgres


@pytest.fixture(scope="package")
def postgres(tmp_path_factory):
    with own_postgres(tmp_path_factory.mktemp("own-postgres")) as server:
        yield server


@pytest.fixture(scope="package")
def migrated(postgres):
    async def prepare(url):
        async with open_pool(url) as pool:
            await migrate(pool, url)

    run(prepare(url := create_database(postgres.url)))
    return urlsplit(url).path[1:]


@pytest.fixture
async def new_site(postgres, migrated, kafka, tmp_path):
    async with AsyncExitStack() as stack:

        async def make(topics=None):
            url = create_database(postgres.url, migrated)
            site = Site(url, await stack.enter_async_context(open_pool(url)), kafka, tmp_path)
            stack.callback(site.close)
            await site.use_topics(topics)
            return site

        yield make
    postgres.thaw()
    postgres.start()


@pytest.fixture
async def site(new_site):
    return await new_site()
