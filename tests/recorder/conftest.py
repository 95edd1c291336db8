import pytest

from tests.recorder.support import Processes


@pytest.fixture
def processes():
    with Processes() as started:
        yield started
