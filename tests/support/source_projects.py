"""Small synthetic projects, written to a folder and analysed."""

import textwrap

from episoded.analysis.source import analyze_source, read_project
from tests.support.findings import NOW

STATE = """
import json
from pathlib import Path

FILE = Path("state.json")

def load():
    return json.loads(FILE.read_text()) if FILE.exists() else {}

def get_value(key, required=False):
    return load().get(key)

def set_value(key, value):
    FILE.write_text(json.dumps({**load(), key: value}))

def clear_state():
    FILE.write_text("{}")
"""
TASKS = """
import threading

def run_function_in_background(function, *args):
    task = threading.Thread(target=function, args=args)
    task.start()
    return task

def wait_for_task(task, timeout=None):
    task.join(timeout)
"""
IMPORTS = """\
import asyncio, json, logging, os, subprocess, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from state import clear_state, get_value, set_value
from tasks import run_function_in_background, wait_for_task
log = logging.getLogger(__name__)
"""


def write_project(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
    return root


def write_app(root, body, **files):
    """`app.py`, with the usual imports, beside a state store and a task runner."""
    app = IMPORTS + textwrap.dedent(body)
    return write_project(root, {"app.py": app, "state.py": STATE, "tasks.py": TASKS, **files})


def report_on(root, **options):
    return analyze_source(read_project([root], **options), NOW)


def rules_of(report):
    return sorted(detail.rule for detail in report.details.findings)


def edited(text, old, new):
    assert old in text
    return text.replace(old, new)
