"""Finds the database that the settings name, and runs the embedded one. This module is quick to load."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path

from episoded.daemon.settings import Settings
from episoded.store.embedded.launcher import default_data_dir, embedded_postgres


@contextmanager
def locate_database(settings: Settings) -> Iterator[tuple[str, Path | None]]:
    """Its URL, and the folder of the embedded PostgreSQL if that is in use, which then runs."""
    if settings.database_url:
        yield settings.database_url.get_secret_value(), None
    else:
        data_dir = settings.data_dir.expanduser() if settings.data_dir else default_data_dir()
        with embedded_postgres(data_dir) as url:
            yield url, data_dir


@contextmanager
def database_running(settings: Settings, *, while_loading: str) -> Iterator[None]:
    """Loads the named module while any embedded PostgreSQL starts, because each takes a good part of a second."""
    with ExitStack() as stack:
        # The start stays in this thread, where Ctrl-C can interrupt it.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(import_module, while_loading)
            stack.enter_context(locate_database(settings))
        yield
