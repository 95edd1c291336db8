"""The real program, in a process of its own."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import pytest

PROGRAM = [sys.executable, "-m", "episoded.daemon"]


def forget_settings():
    """A developer's own variables and episoded.toml may name real servers."""
    for name in list(os.environ):
        if name.startswith(("EPISODED_", "ACTIVEMQ_", "SWF_")) and not name.startswith("EPISODED_TEST_"):
            del os.environ[name]
    if Path("episoded.toml").exists():
        os.environ["EPISODED_CONFIG"] = os.devnull


def episoded(*arguments, url=None, env=None, check=True, **options):
    """Runs one command to its end."""
    variables = os.environ | ({"EPISODED_DATABASE_URL": url} if url else {}) | (env or {})
    done = subprocess.run(
        [*PROGRAM, *map(str, arguments)], env=variables, capture_output=True, text=True, **options
    )
    assert not check or done.returncode == 0, done.stderr
    return done


class Daemon:
    """`episoded serve` on a free port. `address` is set once it has started."""

    def __init__(self, url, *arguments, env=None, command="serve", python=sys.executable):
        self._variables = os.environ | ({"EPISODED_DATABASE_URL": url} if url else {}) | (env or {})
        self._command = [python, *PROGRAM[1:], command, "--port", "0", *map(str, arguments)]
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self.process = self.address = None

    def start(self, ready=True):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                self._command, env=self._variables, cwd=self._folder.name, stdout=log, stderr=log
            )
        self.address = self._wait(
            lambda: next((e["url"] for e in self.logs() if e["event"] == "serving"), None)
        )
        if ready:
            self._wait(lambda: httpx.get(f"{self.address}/readyz", timeout=30).is_success)
        return self

    def _wait(self, condition):
        give_up = time.monotonic() + 90
        while not (result := condition()):
            assert self.process.poll() is None, self.output()
            assert time.monotonic() < give_up, self.output()
            time.sleep(0.05)
        return result

    def output(self):
        return self._log.read_text()

    def logs(self):
        return [json.loads(line) for line in self.output().split("\n")[:-1] if line.startswith("{")]

    def post(self, lines, **options):
        """Sends frames or bare messages as live traffic."""
        content = "".join(json.dumps(line) + "\n" for line in lines)
        return httpx.post(f"{self.address}/api/events", content=content, timeout=60, **options)

    def stop(self, number=signal.SIGTERM):
        """Returns the exit code."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGCONT)
            self.process.send_signal(number)
            try:
                self.process.wait(20)
            finally:
                self.process.kill()
        return self.process and self.process.wait()


@pytest.fixture
def serve():
    """Starts daemons, as `serve(database_url, *arguments, env={...})`, and stops them afterwards."""
    started = []

    def start(url, *arguments, ready=True, **options):
        started.append(Daemon(url, *arguments, **options))
        return started[-1].start(ready)

    yield start
    for daemon in started:
        daemon.stop()
        print(daemon.output())
