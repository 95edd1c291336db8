"""Does the time to analyse source grow in proportion to its size? Synthetic projects, one ten times the other."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

BASE = """\
import json, logging, stomp

class Agent:
    def __init__(self, inbox):
        self.inbox = inbox
        self.conn = stomp.Connection()

    def run(self):
        self.conn.subscribe(destination=self.inbox, id=1)

    def send_message(self, destination, body):
        try:
            self.conn.send(destination=destination, body=json.dumps(body))
        except OSError as error:
            logging.error("Cannot send: %s", error)
"""
# Each stage shares the base class, sends to the next stage, calls into it, and has five faults.
STAGE = """\
import json, logging, subprocess, threading, requests
from flow import stage_@next
from flow.base import Agent
from flow.state import get_value, set_value

def prepare():
    set_value("ticket_@this", requests.get("http://localhost/@this").text)

def start():
    threading.Thread(target=prepare).start()
    if not get_value("ticket_@this"):
        logging.warning("There is no ticket for stage_@this yet")
    subprocess.run(["make", "stage_@this"])

def describe(item):
    return stage_@next.describe(item)

class Stage(Agent):
    def __init__(self):
        super().__init__("/queue/stage_@this")

    def on_message(self, frame):
        message = json.loads(frame.body)
        if message["msg_type"] == "item_@this":
            self.work(message)

    def work(self, message):
        size = message.get("total_size", 0)
        reply = {"msg_type": "item_@next", "total_item_size": describe(size)}
        self.send_message("/queue/stage_@next", reply)
        logging.info("Sent the item of stage_@this on")

if __name__ == "__main__":
    start()
    Stage().run()
"""


def write_project(root: Path, stages: int) -> None:
    package = root / "flow"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "base.py").write_text(BASE)
    (package / "state.py").write_text("def get_value(key): ...\ndef set_value(key, value): ...\n")
    for number in range(stages):
        text = STAGE.replace("@this", str(number)).replace("@next", str((number + 1) % stages))
        (package / f"stage_{number}.py").write_text(text)
    (root / "run.log").write_text("".join(f"There is no ticket for stage_{n} yet\n" for n in range(stages)))


def measure(stages: int) -> tuple[int, int, float, int]:
    """Lines, findings, seconds of processor time and peak megabytes of one whole `episoded analyze`."""
    with TemporaryDirectory() as folder:
        root, output = Path(folder, "project"), Path(folder, "report")
        write_project(root, stages)
        words = ["analyze", "--source", root, "--logs", root / "run.log", "--output", output]
        quiet = subprocess.DEVNULL
        with subprocess.Popen(
            [sys.executable, "-m", "episoded.daemon", *words], stdout=quiet, stderr=quiet
        ) as process:
            usage = os.wait4(process.pid, 0)[2]
        findings = json.loads((output / "project-analysis.json").read_text())["findings"]
        lines = sum(len(path.read_text().splitlines()) for path in root.rglob("*.py"))
    # Linux counts kilobytes, and macOS bytes.
    megabytes = usage.ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10)
    return lines, len(findings), usage.ru_utime + usage.ru_stime, megabytes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", type=int, default=150, help="Modules in the smaller project.")
    stages = parser.parse_args().stages
    small, large = measure(stages), measure(stages * 10)
    for lines, findings, seconds, megabytes in (small, large):
        print(f"{lines:>8,} lines  {findings:>6,} findings  {seconds:6.2f} s  {megabytes:4} MB")
    size, findings_ratio, duration, _ = (big / little for little, big in zip(small, large, strict=True))
    print(
        f"{size:.1f} times the source: {findings_ratio:.1f} times the findings, {duration:.1f} times the time"
    )


if __name__ == "__main__":
    main()
