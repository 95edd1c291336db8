import pytest

from episoded.capture.databases.monitor.source import MonitorSource
from episoded.capture.databases.panda.source import PandaSource
from episoded.daemon.demo.audited_run import audited_run
from episoded.daemon.operations.backfill import backfill as run_backfill
from episoded.daemon.operations.watch_list import ProjectedWatchList
from episoded.daemon.settings import Settings
from episoded.daemon.wiring import Store
from episoded.schemas.profile import load_profile
from tests.support.database import create_database, drop_database
from tests.support.source_databases import source_database


@pytest.fixture(scope="session")
def their_url(server_url):
    url = create_database(server_url)
    yield url
    drop_database(server_url, url)


@pytest.fixture
async def theirs(their_url):
    async with source_database(their_url) as database:
        yield database


@pytest.fixture
async def audited(theirs):
    await theirs.play(audited_run())
    return theirs


@pytest.fixture
def backfill(story, theirs):
    async def run(into=story, since=None, names=None, **settings):
        chosen = Settings(**{"monitor_url": theirs.url, "panda_url": theirs.url} | settings)
        await run_backfill(Store(chosen, "", into.pool, into.projector, None), since, names)

    return run


class Polls:
    """Both sources, polled when the test says."""

    def __init__(self, story, url, profile="swf", **options):
        self._story = story
        self.monitor = MonitorSource(url, story.pool, ProjectedWatchList(), **options)
        self.panda = PandaSource(url, story.pool, ProjectedWatchList(), load_profile(profile), **options)

    async def __call__(self, rounds=1):
        """Returns the number of events that they appended."""
        count = "select count(*) from episoded.events"
        before = await self._story.pool.fetchval(count)
        for source in [self.monitor, self.panda] * rounds:
            await source.poll(everything=True)
            await self._story.projector.catch_up()
        return await self._story.pool.fetchval(count) - before


@pytest.fixture
def polling(story, theirs):
    made = []

    def start(url=theirs.url, **options):
        made.append(Polls(story, url, **options))
        return made[-1]

    yield start
    for polls in made:
        polls.monitor.remote.close()
        polls.panda.remote.close()


@pytest.fixture
async def poll(story, polling):
    await story.begin()
    return polling()
