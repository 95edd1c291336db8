import pytest
import structlog

pytest_plugins = [
    "tests.support.database",
    "tests.support.brokers",
    "tests.support.daemon",
    "tests.support.story",
    "tests.support.outage",
]

# The default traceback, with every local, can take longer to draw than a transaction may stay idle.
structlog.configure(
    processors=[structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
)


@pytest.fixture(autouse=True, scope="session")
def _no_settings_from_the_shell():
    from tests.support.daemon import forget_settings  # not before pytest has loaded it as a plugin

    forget_settings()
