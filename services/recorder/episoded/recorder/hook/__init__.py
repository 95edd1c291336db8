"""The part of `episoded run` that runs in the agent's interpreter.

That interpreter may be an older one, without episoded installed. So this package is loaded by path,
uses only Python 3.8's standard library, and imports nothing from outside itself.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

PIPE_VARIABLE = "EPISODED_RUN_PIPE"


class _StompFinder:
    """Waits for the agent to import stomp.py, because the agent may first have to add it to sys.path."""

    def __init__(self, pipe: str) -> None:
        self._pipe = pipe

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == "stomp.transport" else None
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_observe(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    self._observe(module)

            loader.exec_module = execute_and_observe
        return spec

    def _observe(self, module: Any) -> None:
        try:
            from .channel import Channel
            from .observer import observe

            observe(module.BaseTransport, Channel(self._pipe))
        except Exception as error:
            print(f"episoded run: this agent is not recorded: {error!r}", file=sys.stderr)


def install() -> None:
    pipe = os.environ.pop(PIPE_VARIABLE, None)
    if pipe:
        sys.meta_path.insert(0, _StompFinder(pipe))
