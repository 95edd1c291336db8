"""What the recorder's tests share."""

import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import stomp

from episoded.schemas.records import RECORDS

AGENTS = Path(__file__).parent / "agents"
RUN = (sys.executable, "-m", "episoded.daemon", "run")


def sha256(body):
    return hashlib.sha256(body.encode() if isinstance(body, str) else body).hexdigest()


def wait_until(condition, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return result


class Sink:
    """A transport that keeps what it is given."""

    def __init__(self):
        self.records = []
        self.down = False
        self.refusals = 0

    def __call__(self, batch):
        if self.down:
            self.refusals += 1
            raise ConnectionError("down")
        self.records += [json.loads(record) for record in batch]

    def of(self, msg_type, sender=None):
        """The records of one type, each checked against the model that the daemon reads it with."""
        found = [r for r in self.records if r["msg_type"] == msg_type and sender in (None, r["sender"])]
        for record in found:
            RECORDS[msg_type].model_validate(record)
        return found

    def receipts(self, sender=None):
        """The last receipt of each delivery."""
        return list({r["receipt_id"]: r for r in self.of("message_consumed", sender)}.values())


class Processes(ExitStack):
    """Starts processes, each in a group of its own, and ends what is left of them at the end."""

    def start(self, *command, **options):
        options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True} | options
        process = self.enter_context(subprocess.Popen(command, **options))
        self.callback(_end_group, process)
        return process

    def wrapped(self, *command, flags=(), **options):
        return self.start(*RUN, *flags, "--", *command, **options)

    def stomp_agent(self, settings, *flags, python=sys.executable, **options):
        return self.wrapped(python, AGENTS / "stomp_agent.py", json.dumps(settings), flags=flags, **options)


def _end_group(process):
    for how in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            os.killpg(process.pid, how)
            with suppress(subprocess.TimeoutExpired):
                process.wait(10)


def ready(process):
    """Waits until the agent listens, and returns its pid."""
    word, pid = process.stdout.readline().split()
    assert word == "ready"
    return int(pid)


@contextmanager
def stomp_records(broker):
    """A sink of all that arrives on the records topic."""
    sink, subscribed = Sink(), threading.Event()
    listener = SimpleNamespace(
        on_message=lambda frame: sink([frame.body]), on_receipt=lambda _: subscribed.set()
    )
    connection = stomp.Connection([(broker.host, broker.port)])
    connection.set_listener("", listener)
    connection.connect(broker.user, broker.password, wait=True)
    connection.subscribe("/topic/episoded.records", id=1, receipt="subscribed")
    assert subscribed.wait(30)
    try:
        yield sink
    finally:
        connection.disconnect()
