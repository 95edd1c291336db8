import asyncio

import pytest

from episoded.consumption.notify import notifier, outbox
from tests.support.desk import PROFILE, Desk
from tests.support.webhook import Webhook


@pytest.fixture
def hook():
    with Webhook() as hook:
        yield hook


@pytest.fixture
def other():
    with Webhook() as hook:
        yield hook


@pytest.fixture
async def desk(story, monkeypatch):
    monkeypatch.setattr(notifier, "_POLL_SECONDS", 0.03)
    monkeypatch.setattr(outbox, "LONGEST_PAUSE_SECONDS", 0.05)
    desk = Desk(await story.begin(PROFILE))
    yield desk
    for task in desk.tasks:
        task.cancel()
    await asyncio.gather(*desk.tasks, return_exceptions=True)
