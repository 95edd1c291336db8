"""Shares the embedded server between commands: the first one starts it, and the last one stops it."""

import fcntl
import os
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from episoded.schemas.errors import InputError
from episoded.store.embedded.binaries import client_program
from episoded.store.embedded.server import POLL_SECONDS, TIMEOUT_SECONDS, Server, opened, try_lock
from episoded.store.embedded.sockets import listening, socket_folder, url


def default_data_dir() -> Path:
    if (chosen := Path(os.environ.get("XDG_DATA_HOME", ""))).is_absolute():
        return chosen / "episoded"
    try:
        home = Path.home()
    except RuntimeError:
        raise InputError("this user has no home folder; set EPISODED_DATA_DIR") from None
    return home / ("Library/Application Support" if sys.platform == "darwin" else ".local/share") / "episoded"


def postgres_program(name: str, data_dir: Path | None = None) -> Path:
    """Finds a client such as psql. With a data folder, it has that folder's major version, which pg_dump needs."""
    with _as_input_error(data_dir):
        return client_program(name, Server(data_dir).major() if data_dir else None)


@contextmanager
def embedded_postgres(data_dir: Path) -> Iterator[str]:
    """Yields the URL of the folder's server, which is created and started if necessary."""
    with ExitStack() as stack:
        with _as_input_error(data_dir):
            server = Server(data_dir)
            _make_home(server.home)
            # Each process that uses the server holds a shared lock. The kernel drops it even if the process is killed.
            users_lock = stack.enter_context(opened(server.home / "users.lock"))
            with _exclusive_access(server):
                fcntl.flock(users_lock, fcntl.LOCK_SH)
                stack.callback(_leave, server, users_lock)
                server.start()
            address = url(socket_folder(server.cluster))
        yield address


def ensure_running(data_dir: Path) -> bool:
    """Inside `embedded_postgres`: if the server died, starts it again at the same URL and returns True.

    It returns at once if the server is running, but blocks during a restart, so call it in a thread.
    """
    with _as_input_error(data_dir):
        server = Server(data_dir)
        if listening(socket_folder(server.cluster)):
            return False
        if server.major() is None:
            raise InputError(
                f"{server.cluster} has gone; restore it, or start episoded again for an empty one"
            )
        with _exclusive_access(server), opened(server.home / "users.lock") as users_lock:
            # A call from a thread may come after the last user has left, and nobody would stop the server.
            return not try_lock(users_lock) and server.start()


def _make_home(home: Path) -> None:
    """Creates our folder in the data folder. Only its mode protects the socket and the data from other users."""
    home.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.mkdir(mode=0o700, exist_ok=True)
    found = home.stat()
    if found.st_uid != os.geteuid():
        raise InputError(f"{home} belongs to user {found.st_uid}; run as that user, or set EPISODED_DATA_DIR")
    if found.st_mode & 0o077:
        if any(home.iterdir()) and not (home / "users.lock").exists():
            raise InputError(f"{home} holds files that are not episoded's; set another EPISODED_DATA_DIR")
        home.chmod(0o700)


def _leave(server: Server, users_lock: int) -> None:
    # If the folder was deleted, the server notices within a minute and stops by itself.
    with _as_input_error(server.home.parent), suppress(FileNotFoundError), _exclusive_access(server):
        fcntl.flock(users_lock, fcntl.LOCK_UN)
        if try_lock(users_lock):
            fcntl.flock(users_lock, fcntl.LOCK_UN)
            server.stop()
            if (link := socket_folder(server.cluster)) != server.cluster:
                link.unlink()


@contextmanager
def _exclusive_access(server: Server) -> Iterator[None]:
    """Lets only one process at a time start using the server, stop using it, or restart it."""
    deadline = time.monotonic() + 2 * TIMEOUT_SECONDS
    with opened(server.home / "turn.lock") as lock:
        while not try_lock(lock):
            if time.monotonic() > deadline:
                raise InputError(
                    f"another command is still starting or stopping the PostgreSQL of {server.home}; "
                    f"resume it if it is suspended, or see {server.log}"
                )
            time.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            fcntl.flock(lock, fcntl.LOCK_UN)  # a child that was forked meanwhile would keep the lock


@contextmanager
def _as_input_error(data_dir: Path | None) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror or error
        raise InputError(
            f"the embedded PostgreSQL cannot use {error.filename or data_dir}: {cause}; "
            "fix that, or set EPISODED_DATA_DIR or EPISODED_DATABASE_URL"
        ) from error
