import pytest

from episoded.capture.brokers import batches
from episoded.capture.kafka import session
from episoded.capture.stomp import subscriptions


@pytest.fixture
def batch_events(request, monkeypatch):
    """The size of the sources' batches. It is small, so that few messages fill them, unless it is parametrized."""
    size = getattr(request, "param", 200)
    for module in (batches, session, subscriptions):
        monkeypatch.setattr(module, "BATCH_EVENTS", size)
    return size
