"""A PostgreSQL that a test may stop, kill, freeze and fail over. Daemons take it for an external one."""

import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil

from episoded.store.embedded.launcher import embedded_postgres, postgres_program
from episoded.store.embedded.server import Server


class OwnPostgres:
    def __init__(self, folder, url):
        self.url = url
        self._server = Server(folder)
        self._frozen = []

    def start(self):
        self._server.start()

    def stop(self):
        self._server.stop()

    def kill(self):
        """Every process at once, so whatever was only in shared memory is lost."""
        self.freeze()
        self._release(signal.SIGKILL)

    def freeze(self, only=None):
        """`only` is a word in the title of the processes to freeze, such as walwriter."""
        postmaster = psutil.Process(int((self._server.cluster / "postmaster.pid").read_text().split()[0]))
        if not only:
            postmaster.suspend()  # first, so that it starts no more
            self._frozen.append(postmaster)
        for child in postmaster.children():
            with suppress(psutil.NoSuchProcess):
                if not only or only in " ".join(child.cmdline()):
                    child.suspend()
                    self._frozen.append(child)

    def thaw(self):
        self._release(signal.SIGCONT)

    def copy_to_standby(self):
        """The standby has all that is committed now, and receives nothing later."""
        standby = self._server.home / "standby"
        self._client("pg_basebackup", "--pgdata", standby, "--checkpoint=fast", "--no-sync", "--no-manifest")
        (standby / "standby.signal").touch()
        for lock in standby.glob(".s.PGSQL.*"):
            lock.unlink()

    def promote_standby(self):
        """Call `kill` first. The standby takes the primary's address, and is read-only until it is promoted."""
        self._server.stop()
        shutil.rmtree(self._server.cluster)
        (self._server.home / "standby").rename(self._server.cluster)
        self._server.start()
        assert self._client("psql", "-XAtc", "select pg_promote(wait_seconds => 150)") == "t"

    def _client(self, name, *arguments):
        command = [postgres_program(name, self._server.home.parent), "--dbname", self.url, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def _release(self, number):
        while self._frozen:
            with suppress(psutil.NoSuchProcess):
                self._frozen.pop().send_signal(number)


@contextmanager
def own_postgres(folder):
    with embedded_postgres(folder) as url:
        postgres = OwnPostgres(folder, url)
        try:
            yield postgres
        finally:
            postgres.thaw()
