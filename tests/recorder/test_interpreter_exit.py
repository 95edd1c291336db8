"""The recorder in an interpreter of its own."""

import json
import subprocess
import sys

from tests.recorder.support import sha256


def test_an_agent_that_never_calls_exit_is_flushed_and_loads_only_the_standard_library():
    program = """
import sys
before = set(sys.modules)
from episoded.recorder import Recorder
recorder = Recorder("a", namespace=None, transport=lambda batch: print(b"\\n".join(batch).decode()))
recorder.sent("/topic/t", "x")
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
raise RuntimeError(loaded - sys.stdlib_module_names)
"""
    output = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout
    _, sent, exited = map(json.loads, output.splitlines())
    assert sent["sent_sha256"] == sha256("x")
    assert (exited["exit_code"], exited["reason"]) == (1, "RuntimeError: {'episoded'}")
