import os

import pytest

pytest_plugins = [
    "tests.support.database",
    "tests.support.brokers",
    "tests.support.daemon",
    "tests.support.story",
]


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_the_shell():
    """A developer's own variables may name real servers."""
    for name in list(os.environ):
        if name.startswith(("EPISODED_", "ACTIVEMQ_", "SWF_")) and not name.startswith("EPISODED_TEST_"):
            del os.environ[name]
