"""A PostgreSQL that a test may stop, kill and freeze. Daemons take it for an external one."""

import signal
from contextlib import contextmanager, suppress

import psutil

from episoded.store.embedded.launcher import embedded_postgres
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
