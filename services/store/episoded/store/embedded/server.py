"""Creates, starts and stops the server of one data folder. Only one process may call at a time.

Every process of the server, and of initdb, inherits a lock on `server.lock`. A free lock proves that all of
them are gone, which a process id cannot: ids are reused, and backends outlive a killed postmaster.
"""

import fcntl
import os
import re
import shutil
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from episoded.schemas.errors import InputError
from episoded.store.embedded.binaries import Account, run_as, server_account, server_folder
from episoded.store.embedded.reserve import keep_reserve
from episoded.store.embedded.sockets import PORT, ROLE, SOCKET, PingResult, ping, socket_folder

TIMEOUT_SECONDS = 60.0
POLL_SECONDS = 0.005
_MAX_LOG_BYTES = 10 * 2**20
_SMALL_DISK_BYTES = 2**30
_PROC = Path("/proc")
_TITLE = "episoded-"
FULL_DISK_REMEDY = (
    "free some room, or run `episoded archive` with -o on another disk, as docs/operations.md shows"
)


def _initial_settings(home: Path) -> str:
    """A large cache and rare checkpoints.

    Messages are indexed by hash, so a batch touches many pages, and each is written whole to the WAL the first time
    that it changes after a checkpoint. The WAL must not be what fills a small disk, though.
    """
    memory_mb = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2**20
    wal_mb = min(max(shutil.disk_usage(home).total // 2**20 // 10, 4), 8192)
    return f"shared_buffers = {min(max(memory_mb // 8, 128), 2048)}MB\nmax_wal_size = {wal_mb}MB\n"


@contextmanager
def opened(path: Path, flags: int = os.O_RDWR | os.O_CREAT) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


class Server:
    def __init__(self, data_dir: Path) -> None:
        self.home = data_dir.expanduser().resolve() / "postgres"
        self.cluster = self.home / "data"
        self.log = self.home / "server.log"
        self._lock = self.home / "server.lock"
        self._log_start = 0

    def major(self) -> int | None:
        """None until the cluster is created."""
        if not self.cluster.exists():
            return None
        try:
            return int((self.cluster / "PG_VERSION").read_text())
        except (FileNotFoundError, ValueError):
            raise InputError(
                f"{self.cluster} has no readable PG_VERSION; restore it from a backup, or move it away"
            ) from None

    def start(self) -> bool:
        """Waits until the server accepts connections. Returns whether it had to be launched."""
        folder, launches = socket_folder(self.cluster), 0
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while (result := ping(folder)) is not PingResult.READY:
            if self._has_exited():
                if launches == 2:  # the first may have been killed as it started
                    raise self._failure("did not start")
                self._launch()
                launches += 1
            elif result is PingResult.NONE and not launches:
                self._stop_orphans()
                if time.monotonic() > deadline:
                    raise InputError(
                        f"the PostgreSQL of {self.home} runs but does not answer; "
                        "it may be suspended, or running on another host: stop it there"
                    )
            elif time.monotonic() > deadline + 10 * TIMEOUT_SECONDS:  # recovery may have much to replay
                raise InputError(f"the PostgreSQL of {self.home} is still not ready; see {self.log}")
            time.sleep(POLL_SECONDS if result is PingResult.NONE else 4 * POLL_SECONDS)
        return launches > 0

    def stop(self) -> None:
        """A server that is slow to stop is left to finish; the next start waits for it."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        signalled = False
        while not self._has_exited() and time.monotonic() < deadline:
            if (postmaster := self._postmaster()) is None:
                self._stop_orphans()
            elif not signalled:
                with suppress(ProcessLookupError):
                    os.kill(postmaster, signal.SIGINT)  # fast shutdown
                signalled = True
            time.sleep(POLL_SECONDS)

    def _has_exited(self) -> bool:
        with opened(self._lock) as lock:
            return try_lock(lock)

    def _launch(self) -> None:
        account = server_account()
        major = self.major()
        programs = server_folder(major, account)
        with suppress(FileNotFoundError):
            if self.log.stat().st_size > _MAX_LOG_BYTES:
                self.log.replace(self.log.with_suffix(".log.1"))
        if major is None:
            self._create(programs, account)
        if account and self.cluster.stat().st_uid != account.uid:  # root has restored it from a copy
            for entry in (*self.cluster.rglob("*"), self.cluster):
                os.chown(entry, *account, follow_symlinks=False)
        self._remove_stale_lock_files()
        keep_reserve(self.home)
        with _path_for_server(self.cluster, account) as (path, descriptor):
            settings = {
                "listen_addresses": "",
                "unix_socket_directories": path if account else socket_folder(self.cluster),
                "unix_socket_permissions": "0700",
                "port": PORT,
                "fsync": "on",
                "synchronous_commit": "on",
                "cluster_name": self._name(),
            }
            options = [f"--{name}={value}" for name, value in settings.items()]
            # A shell starts the server and exits at once, so that the server is not the child of any one command.
            detached: list[str | Path] = [
                "/bin/sh",
                "-c",
                '"$@" &',
                "sh",
                programs / "postgres",
                "-D",
                path,
                *options,
            ]
            self._run(detached, account, descriptor)

    def _create(self, programs: Path, account: Account | None) -> None:
        """The cluster is renamed into place when it is complete, so a half-made one is never mistaken for data."""
        staging = self.home / "draft"
        if staging.exists():
            shutil.rmtree(staging)
        staging.mkdir(mode=0o700)
        if account:
            os.chown(staging, *account)
        options = [f"--username={ROLE}", "--auth-local=trust", "--auth-host=reject", "--data-checksums"]
        # The C locale sorts alike everywhere, so an upgrade of the system cannot spoil an index.
        options += ["--encoding=UTF8", "--locale=C", "--no-instructions"]
        if shutil.disk_usage(self.home).total < _SMALL_DISK_BYTES:
            options.append("--wal-segsize=1")  # a few files of the usual 16 MB would use up the reserve
        with _path_for_server(staging, account) as (path, descriptor):
            if not self._run([programs / "initdb", "-D", f"{path}/new", *options], account, descriptor):
                raise self._failure("could not be created")
        with (staging / "new" / "postgresql.conf").open("a") as settings:
            settings.write(_initial_settings(self.home))
        (staging / "new").rename(self.cluster)
        staging.rmdir()
        for folder in (self.home, self.home.parent):
            with opened(folder, os.O_RDONLY) as descriptor:
                os.fsync(descriptor)

    def _run(self, command: Sequence[str | Path], account: Account | None, folder: int) -> bool:
        with opened(self._lock) as lock, opened(self.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND) as log:
            fcntl.flock(lock, fcntl.LOCK_EX)
            self._log_start = os.fstat(log).st_size
            return run_as(account, command, log, keep=(lock, folder)).returncode == 0

    def _remove_stale_lock_files(self) -> None:
        """PostgreSQL would mistake a zombie, or another process with the old process id, for a running server."""
        with suppress(FileNotFoundError):
            # A server that was started by hand holds no lock of ours, so its files must stay.
            if f"--cluster_name={_TITLE}".encode() in (self.cluster / "postmaster.opts").read_bytes():
                for name in ("postmaster.pid", f"{SOCKET}.lock"):
                    (self.cluster / name).unlink(missing_ok=True)

    def _name(self) -> str:
        """The cluster name. It is in the title of each server process, and differs for a copy of the folder."""
        found = self.home.stat()
        return f"{_TITLE}{found.st_dev:x}-{found.st_ino:016x}"

    def _postmaster(self) -> int | None:
        try:
            pid = int((self.cluster / "postmaster.pid").read_bytes().partition(b"\n")[0])
            if not (_PROC / "self").exists():
                os.kill(pid, 0)
            elif f"={self._name()}".encode() not in (_PROC / str(pid) / "cmdline").read_bytes():
                return None
        except (OSError, ValueError):
            return None
        return pid

    def _stop_orphans(self) -> None:
        """A backend that is busy with a query does not notice that its postmaster was killed."""
        if self._postmaster() is not None:
            return
        title = f"postgres: {self._name()}: ".encode()
        for process in _PROC.glob("[0-9]*"):
            with suppress(OSError):
                if (process / "cmdline").read_bytes().startswith(title) and self._postmaster() is None:
                    os.kill(int(process.name), signal.SIGQUIT)

    def _failure(self, what: str) -> InputError:
        written = self.log.read_bytes()[self._log_start :].decode(errors="replace")
        # "The database system is starting up" is only the reply to our own pings, and not a cause.
        causes = re.findall(r"(?:FATAL|PANIC|error): +(?!the database system is)(\S.*)", written)
        cause = (causes or written.splitlines() or ["it gave no reason"])[-1]
        if "No space left" in written or shutil.disk_usage(self.home).free < 2**20:
            cause = f"the disk is full; {FULL_DISK_REMEDY}"
        return InputError(f"the embedded PostgreSQL {what}: {cause}; see {self.log}")


@contextmanager
def _path_for_server(folder: Path, account: Account | None) -> Iterator[tuple[str, int]]:
    """A path by which the server reaches the folder, and a descriptor that it must inherit.

    Under root, the server's account cannot enter the parent folders. The descriptor gives it access without
    changing their permissions.
    """
    if account and not (_PROC / "self/fd").exists():
        raise InputError(
            "without /proc, root cannot run the embedded PostgreSQL; run episoded as another user"
        )
    with opened(folder, os.O_RDONLY) as descriptor:
        yield f"/proc/self/fd/{descriptor}" if account else str(folder), descriptor
