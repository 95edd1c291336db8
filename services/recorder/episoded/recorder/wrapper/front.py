"""The process that stands for the agent before a shell or a supervisor."""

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

from episoded.recorder.wrapper.interpreter import Options
from episoded.recorder.wrapper.watcher import watch

# Job control stops and continues the whole group by itself; faults are this process's own.
_NOT_PASSED = ("KILL", "STOP", "TSTP", "TTIN", "TTOU", "SEGV", "BUS", "FPE", "ILL", "TRAP", "SYS", "PIPE")
_AWAITED = signal.valid_signals() - {getattr(signal, f"SIG{name}") for name in _NOT_PASSED}
_PR_SET_CHILD_SUBREAPER = 36

# It inherits the blocked signals. The pause is for supervisors that signal each process in turn.
_WITNESS = """import os, signal, time
while asked := os.read(0, 1):
    time.sleep(0.03)
    seen = asked[0] in signal.sigpending() and signal.sigwait(asked)
    os.write(1, b"y" if seen else b"n")
"""


def run(command: Sequence[str], options: Options) -> NoReturn:
    """Run the command under the recorder, and end as it ends."""
    signal.signal(signal.SIGCHLD, lambda *_: None)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)
    # On Linux the agent becomes our child if the watcher is killed, so its exit still passes through.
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
    _end_like(_stand_in(command, watcher, ours))


def _stand_in(command: Sequence[str], watcher: int, link: socket.socket) -> int:
    news = link.makefile("rb", buffering=0)
    agent = int(news.readline() or 0)
    if not agent:
        return 126
    code: int | None = None
    watching = True
    with _Witness(command) as witness:
        while watching or code is None:
            number = signal.sigwait(_AWAITED)
            passed_on = number != signal.SIGCHLD and not witness.also_got(number)
            for pid, status in _reap():
                watching = watching and pid != watcher
                code = status if pid == agent else code
            if code is None and select.select([link], [], [], 0)[0] and (line := news.readline()):
                code = int(line)
            if code is None:
                try:
                    os.kill(agent, number if passed_on else 0)
                except ProcessLookupError:
                    code = None if watching else 1
    return code


class _Witness:
    """A bystander in the process group, which gets whatever signals the agent gets directly.

    Ctrl-C and `stopasgroup` reach both the agent and us. Passing our copy on would interrupt the
    agent a second time, in the middle of its clean-up.
    """

    def __init__(self, command: Sequence[str]) -> None:
        # With the agent's words in its command line, it is also picked out by name when the agent is.
        self._process = subprocess.Popen(
            [Path(sys.executable).resolve(), "-I", "-S", "-c", _WITNESS, *command],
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

    def __enter__(self) -> "_Witness":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.communicate()


def _reap() -> list[tuple[int, int]]:
    ended = []
    with suppress(ChildProcessError):
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended.append((child[0], os.waitstatus_to_exitcode(child[1])))
    return ended


def _end_like(code: int) -> NoReturn:
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    # A container's first process cannot signal itself, and falls back on the shell's convention.
    os._exit(code if code >= 0 else 128 - code)
