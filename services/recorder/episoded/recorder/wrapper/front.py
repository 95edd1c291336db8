"""The process that a shell or a supervisor sees as the agent."""

import ctypes
import os
import resource
import select
import signal
import socket
import subprocess
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from episoded.recorder.wrapper.translator import Options
from episoded.recorder.wrapper.watcher import watch

# Job control already signals the whole group, and a fault such as SIGSEGV concerns only this process.
_NOT_FORWARDED = ("KILL", "STOP", "TSTP", "TTIN", "TTOU", "SEGV", "BUS", "FPE", "ILL", "TRAP", "SYS", "PIPE")
_AWAITED = signal.valid_signals() - {getattr(signal, f"SIG{name}") for name in _NOT_FORWARDED}
_PR_SET_CHILD_SUBREAPER = 36

# The probe inherits the blocked signals. It pauses because some supervisors signal one process after another.
_PROBE_PROGRAM = """import os, signal, time
while asked := os.read(0, 1):
    time.sleep(0.03)
    seen = asked[0] in signal.sigpending() and signal.sigwait(asked)
    os.write(1, b"y" if seen else b"n")
"""


def run(command: Sequence[str], options: Options) -> NoReturn:
    """Run the command under the recorder, and exit with the same code or signal."""
    signal.signal(signal.SIGCHLD, lambda *_: None)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    # On Linux the agent becomes our child if the watcher is killed, so we still learn its exit code.
    with suppress(AttributeError, OSError):
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    ours, theirs = socket.socketpair()
    watcher = os.fork()
    if watcher == 0:
        try:
            ours.close()
            watch(command, options, theirs, mask)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    theirs.close()
    _exit_with(_relay_signals(command, watcher, ours))


def _relay_signals(command: Sequence[str], watcher: int, connection: socket.socket) -> int:
    from_watcher = connection.makefile("rb", buffering=0)
    agent = int(from_watcher.readline() or 0)
    if not agent:
        return 126
    code: int | None = None
    watching = True
    with _SignalProbe(command) as probe:
        while watching or code is None:
            number = signal.sigwait(_AWAITED)
            forward = number != signal.SIGCHLD and not probe.also_got(number)
            for pid, status in _reap():
                watching = watching and pid != watcher
                code = status if pid == agent else code
            if (
                code is None
                and select.select([connection], [], [], 0)[0]
                and (line := from_watcher.readline())
            ):
                code = int(line)
            if code is None:
                try:
                    os.kill(agent, number if forward else 0)
                except ProcessLookupError:
                    code = None if watching else 1
    return code


class _SignalProbe:
    """An idle process in our group, which shows whether a signal also reached the agent directly.

    Ctrl-C and `stopasgroup` reach both the agent and us. Forwarding our copy would interrupt the
    agent a second time, in the middle of its clean-up.
    """

    def __init__(self, command: Sequence[str]) -> None:
        # Its command line includes the agent's, so a signal that selects the agent by name reaches the probe too.
        self._process = subprocess.Popen(
            [Path(sys.executable).resolve(), "-I", "-S", "-c", _PROBE_PROGRAM, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        )

    def also_got(self, number: int) -> bool:
        questions, answers = self._process.stdin, self._process.stdout
        with suppress(OSError):
            if questions and answers and questions.write(bytes([number])):
                return answers.read(1) == b"y"
        return False

    def __enter__(self) -> "_SignalProbe":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def _reap() -> list[tuple[int, int]]:
    ended = []
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append((child[0], os.waitstatus_to_exitcode(child[1])))
    return ended


def _exit_with(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    # A container's first process cannot kill itself by a signal, so it exits with 128 + the signal, as a shell does.
    os._exit(code if code >= 0 else 128 - code)
