"""The agent's parent: starts it with the hook, reads its observations, and reports its end."""

import fcntl
import logging
import os
import pickle
import select
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from episoded.recorder import hook
from episoded.recorder.hook.channel import LENGTH
from episoded.recorder.sender import log
from episoded.recorder.wrapper.translator import Options, Translator

_PIPE_BYTES = 1 << 20
_TICK_SECONDS = 0.25
_GATHER_SECONDS = 0.005
_IMPORTING_SECONDS, _CONNECTING_SECONDS = 2.0, 10.0


def watch(command: Sequence[str], options: Options, front: socket.socket, mask: Iterable[int]) -> None:
    """Sends the front two lines: the agent's pid, and later its exit code, which is negative for a signal."""
    logging.basicConfig(format="episoded run: %(message)s", force=True)
    with tempfile.TemporaryDirectory(prefix="episoded-run-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "pipe")
        os.mkfifo(path, 0o600)
        pipe = os.open(path, os.O_RDWR | os.O_NONBLOCK)
        with suppress(AttributeError, OSError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        pid = _start(command, path, mask)
        os.setsid()
        _send_number(front, pid)

        translator = Translator(options, _default_name(command, pid), pid)
        code = _Watch(pid, pipe, front, translator, _ClientWatch(path)).until_exit()
        _send_number(front, code)
    if not translator.exited(*((code, None) if code >= 0 else (None, _signal_name(-code)))):
        log.warning("nothing was recorded: the command made no connection with %s", hook.KNOWN_CLIENTS)


class _ClientWatch:
    """Tells the user early that nothing is being recorded, and says so if that changes."""

    def __init__(self, pipe: Path) -> None:
        self._imported = Path(f"{pipe}{hook.IMPORTED_SUFFIX}")
        self._began = time.monotonic()
        self._has_warned = self._is_over = False

    def look(self, has_connected: bool) -> None:
        if self._is_over:
            return
        if has_connected:
            self._is_over = True
            if self._has_warned:
                log.warning("the agent has now connected, and is recorded")
        elif not self._has_warned:
            imported = self._imported.exists()
            if time.monotonic() - self._began > (_CONNECTING_SECONDS if imported else _IMPORTING_SECONDS):
                self._has_warned = True
                lacks = "made no connection with" if imported else "not imported"
                log.warning("no message is recorded so far: the command has %s %s", lacks, hook.KNOWN_CLIENTS)


class _Watch:
    def __init__(
        self, pid: int, pipe: int, front: socket.socket, translator: Translator, clients: _ClientWatch
    ) -> None:
        self._clients = clients
        self._pid = pid
        self._pipe = pipe
        self._front = front
        self._translator = translator
        self._unread = bytearray()
        self._code: int | None = None
        self._ended, self._announce_end = os.pipe()

    def until_exit(self) -> int:
        threading.Thread(target=self._wait, daemon=True).start()
        watched = [self._pipe, self._ended, self._front.fileno()]
        while self._code is None:
            ready = select.select(watched, [], [], _TICK_SECONDS)[0]
            # The front never writes, so a readable socket means that it was killed. That kill was meant for the agent.
            if self._front.fileno() in ready and self._code is None:
                watched.pop()
                with suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGKILL)
            # Waking us for every write would cost the agent more than the write itself.
            time.sleep(_GATHER_SECONDS)
            self._read()
            self._translator.tick()
            self._clients.look(self._translator.has_connected)
        self._read()
        if self._unread:
            # A partial observation means that the agent died with a backlog, of unknown size.
            self._translator.on_dropped(1)
        return self._code

    def _wait(self) -> None:
        while True:
            status = os.waitpid(self._pid, os.WUNTRACED | os.WCONTINUED)[1]
            if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                break
            if recorder := self._translator.recorder:
                recorder.pause_heartbeats(os.WIFSTOPPED(status))
        self._code = os.waitstatus_to_exitcode(status)
        os.write(self._announce_end, b".")

    def _read(self) -> None:
        with suppress(BlockingIOError):
            self._unread += os.read(self._pipe, _PIPE_BYTES)
        while len(self._unread) >= LENGTH.size:
            end = LENGTH.size + LENGTH.unpack_from(self._unread)[0]
            if end > len(self._unread):
                break
            data = self._unread[LENGTH.size : end]
            del self._unread[:end]
            try:
                # Only this user can write to the pipe, and the agent already runs as this user.
                self._translator.handle(*pickle.loads(data))
            except Exception as error:
                log.warning("an observation was lost: %r", error)
                self._translator.on_dropped(1)


def _start(command: Sequence[str], pipe: Path, mask: Iterable[int]) -> int:
    boot = str(Path(hook.__file__).with_name("boot"))
    python_path = os.pathsep.join(filter(None, [boot, os.environ.get("PYTHONPATH")]))
    environment = {**os.environ, "PYTHONPATH": python_path, hook.PIPE_VARIABLE: str(pipe)}
    if pid := os.fork():
        return pid
    try:
        # Python ignores these two, and an ignored signal stays ignored across exec.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.execvpe(command[0], list(command), environment)
    except OSError as error:
        print(f"episoded run: cannot start {command[0]}: {error.strerror}", file=sys.stderr, flush=True)
    finally:
        os._exit(126)


def _send_number(front: socket.socket, number: int) -> None:
    with suppress(OSError):
        front.sendall(b"%d\n" % number)


def _default_name(command: Sequence[str], pid: int) -> str:
    script = next((word for word in command if word.endswith(".py")), command[0])
    return f"{Path(script).stem}-{socket.gethostname()}-{pid}"


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"
