"""The pipe from the agent to its watcher. Data written to it survives even a SIGKILL of the agent."""

from __future__ import annotations

import atexit
import fcntl
import os
import pickle
import select
import struct
import threading
import time
from typing import Any

LENGTH = struct.Struct("!I")
_BACKLOG_BYTES = 16 << 20
_EXIT_SECONDS = 2.0


class Channel:
    """Writes observations without ever waiting. While the pipe is full they queue, within a bound."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._pipe: int | None = None
        self._closed = False
        self._lock = threading.RLock()
        self._backlog = bytearray()
        self._dropped = 0
        self._draining = False
        os.register_at_fork(after_in_child=self._disable_in_child)

    def open(self) -> None:
        """Claim the pipe. If a script starts several processes, the first that connects counts as the agent."""
        with self._lock:
            if self._pipe is None and not self._closed:
                self._closed = True
                lock_file = os.open(f"{self._path}.lock", os.O_RDWR | os.O_CREAT, 0o600)
                fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # Holding the reading end too means no SIGPIPE if the watcher dies.
                self._pipe = os.open(self._path, os.O_RDWR | os.O_NONBLOCK)
                self._closed = False
                atexit.register(self._drain, _EXIT_SECONDS)

    def emit(self, *observation: Any, essential: bool = False) -> None:
        if self._pipe is None:
            return
        try:
            data = _framed(observation)
            with self._lock:
                if essential or len(self._backlog) + len(data) <= _BACKLOG_BYTES:
                    self._backlog += data
                else:
                    self._dropped += 1
                if not self._write() and not self._draining:
                    self._draining = True
                    threading.Thread(target=self._drain, name="episoded-run", daemon=True).start()
        except Exception:
            self._dropped += 1

    def _write(self) -> bool:
        """Write as much of the backlog as fits. Returns whether all of it was written."""
        if self._pipe is None:
            return True
        try:
            while self._backlog or self._dropped:
                del self._backlog[: os.write(self._pipe, self._backlog)]
                if self._dropped:
                    self._backlog += _framed(("dropped", self._dropped))
                    self._dropped = 0
        except BlockingIOError:
            return False
        except OSError:
            # The agent has closed descriptors that it did not open.
            self._pipe, self._closed = None, True
        return True

    def _drain(self, seconds: float = float("inf")) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            with self._lock:
                pipe = self._pipe
                if pipe is None or self._write():
                    self._draining = False
                    return
            writable = select.poll()
            writable.register(pipe, select.POLLOUT)
            writable.poll(100)

    def _disable_in_child(self) -> None:
        self._lock = threading.RLock()
        if self._pipe is not None:
            self._pipe, self._closed = None, True


def _framed(observation: tuple[Any, ...]) -> bytes:
    data = pickle.dumps(observation, 4)
    return LENGTH.pack(len(data)) + data
