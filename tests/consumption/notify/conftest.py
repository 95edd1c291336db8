import pytest

from tests.support.webhook import Webhook


@pytest.fixture
def hook():
    with Webhook() as hook:
        yield hook


@pytest.fixture
def other():
    with Webhook() as hook:
        yield hook
