import pytest

pytest_plugins = [
    "tests.support.database",
    "tests.support.brokers",
    "tests.support.daemon",
    "tests.support.story",
]


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_the_shell():
    from tests.support.daemon import forget_settings  # not before pytest has loaded it as a plugin

    forget_settings()
