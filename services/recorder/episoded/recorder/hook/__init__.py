"""The part of `episoded run` that runs in the agent's interpreter.

That interpreter may be an older one, without episoded installed. So this package is loaded by path,
uses only Python 3.8's standard library, and imports nothing from outside itself.
"""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

PIPE_VARIABLE = "EPISODED_RUN_PIPE"
IMPORTED_SUFFIX = ".imported"
"""A file beside the pipe, which tells the watcher that the agent has imported a known client."""
KAFKA = 0
"""Stands for the connection in what is observed of any Kafka client."""
KNOWN_CLIENTS = "stomp.py, aiokafka or confluent-kafka"

# A module of each client library, and the module here that observes it.
_OBSERVERS = {"stomp.transport": ".stomp", "aiokafka": ".aiokafka", "confluent_kafka.cimpl": ".confluent"}
_OTHER_CLIENTS = {
    "kafka.consumer.group": "kafka-python",
    "pika.connection": "pika",
    "aiormq.connection": "aio-pika",
    "amqp.connection": "py-amqp",
    "nats.aio.client": "nats-py",
}


class _ClientFinder:
    """Waits for the agent to import a client library, because the agent may first have to add it to sys.path."""

    def __init__(self, pipe: str) -> None:
        self._pipe = pipe
        self._channel: Any = None

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in _OBSERVERS or name in _OTHER_CLIENTS else None
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_observe(module: Any) -> None:
            execute(module)
            if module.__name__ == name and name in _OBSERVERS:
                self._observe(module)
            elif module.__name__ == name and self._channel is None:
                _say(f"what goes through {_OTHER_CLIENTS[name]} is not recorded; that needs {KNOWN_CLIENTS}")

        loader.exec_module = execute_and_observe
        return spec

    def _observe(self, module: Any) -> None:
        try:
            from . import causes
            from .channel import Channel

            self._channel = self._channel or Channel(self._pipe)
            causes.follow()
            import_module(_OBSERVERS[module.__name__], __name__).observe(module, self._channel)
            os.close(os.open(self._pipe + IMPORTED_SUFFIX, os.O_CREAT, 0o600))
        except Exception as error:
            _say(f"this agent is not recorded: {error!r}")


def _say(text: str) -> None:
    with suppress(OSError, ValueError):
        print(f"episoded run: {text}", file=sys.stderr, flush=True)


def install() -> None:
    pipe = os.environ.pop(PIPE_VARIABLE, None)
    if pipe:
        sys.meta_path.insert(0, _ClientFinder(pipe))
