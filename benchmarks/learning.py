"""The processor time and memory of `episoded learn` on 100,000 synthetic messages. Targets: 30 s and 500 MB."""

import os
import random
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tests.support import shapes
from tests.support.daemon import PROGRAM

MESSAGES = 100_000


def _wide(sent: shapes.Sent) -> dict[str, Any]:
    """40 more fields: ids, counters, prices and labels."""
    frame, rng = shapes.signed(sent), random.Random(sent.seconds)
    for n in range(10):
        part = {"ref": f"{rng.getrandbits(64):x}", "units": rng.randint(1, 9), "price": rng.random()}
        frame["body"][f"part{n}"] = part | {"colour": rng.choice(["red", "green", "blue"])}
    return frame


def _pairs_under_one_id(case: shapes.Case, at: float) -> None:
    for number in range(1, MESSAGES // 2 + 1):
        page = case.send(at + number, "page", "scanner", page_no=number, image=f"{number}.png")
        case.send(page, "text", "ocr", picture=f"{number}.png")


def measure(workflow: Callable[..., None], cases: int, encoding: Callable[..., Any]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "bus.jsonl")
        with path.open("w") as file:
            file.writelines(shapes.line(each, encoding) for each in shapes.play(workflow, cases)[:MESSAGES])
        with subprocess.Popen(
            [*PROGRAM, "learn", path], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
        ) as run:
            summary = run.stderr.read().decode().partition("\n")[0]
            _, status, usage = os.wait4(run.pid, 0)
    if status or f"read {MESSAGES:,} " not in summary:
        raise SystemExit(f"Nothing was learned: {summary}")
    return f"{usage.ru_utime + usage.ru_stime:.1f} s, {usage.ru_maxrss / 1000:.0f} MB; {summary}"


def main() -> None:
    print("sagas:", measure(shapes.compensating, 19_000, shapes.signed))
    print("fan-out in CloudEvents:", measure(shapes.fanning_out, 5_200, shapes.cloud_events))
    print("pairs under one order id:", measure(_pairs_under_one_id, 1, shapes.type_is_topic))
    print("47 fields:", measure(shapes.chain, 37_000, _wide))


if __name__ == "__main__":
    main()
