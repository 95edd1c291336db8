"""`episoded import` as a command, in turns with the same command of the first release and with a bare loop."""

import io
import os
import statistics
import subprocess
import sys
import tarfile
import tomllib
from collections import defaultdict
from pathlib import Path

import uvloop

from benchmarks._bare_loop import bare_loop
from benchmarks._rig import Stopwatch, report, rig
from benchmarks._traffic import traffic, write
from tests.support.database import create_database, drop_database

RELEASE = "b329578"
ROUNDS = 7
_ROOT = Path(__file__).parents[1]
_EPISODED = [sys.executable, "-c", "from episoded.daemon.cli import main; main()"]


def check_out_release(folder: Path) -> dict[str, str]:
    """The environment in which Python runs the release's code, with today's libraries."""
    archive = subprocess.run(["git", "archive", RELEASE], cwd=_ROOT, check=True, stdout=subprocess.PIPE)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    build = tomllib.loads((folder / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    return {"PYTHONPATH": os.pathsep.join(str(folder / part) for part in build["dev-mode-dirs"])}


def import_rate(url: str, path: Path, count: int, code: dict[str, str]) -> float:
    """The time includes the start of the command, but not the making of the tables."""
    environment = os.environ | code | {"EPISODED_DATABASE_URL": url}

    def run(*arguments: str) -> str:
        done = subprocess.run([*_EPISODED, *arguments], env=environment, check=True, capture_output=True)
        return done.stderr.decode()

    run("import", str(write(path.with_name("empty.jsonl"), iter(()))))
    watch = Stopwatch()
    summary = run("import", str(path))
    rate = watch.rate(count)
    assert f"{count:,} new" in summary, summary
    return rate


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 200_000
    rates: dict[str, list[float]] = defaultdict(list)
    with rig() as bench:
        path = write(bench.folder / "plain.jsonl", traffic(count))
        release = check_out_release(bench.folder / "release")
        measures = {
            "the bare loop": lambda url: uvloop.run(bare_loop(url, path)),
            RELEASE: lambda url: import_rate(url, path, count, release),
            "import": lambda url: import_rate(url, path, count, {}),
        }
        for _ in range(ROUNDS):
            for name, measure in measures.items():
                url = create_database(bench.server)
                rates[name].append(measure(url))
                drop_database(bench.server, url)
    for name, own in rates.items():
        print(f"{name}: {', '.join(f'{rate:,.0f}' for rate in own)} messages/s")
    bare, released, today = map(statistics.median, rates.values())
    report(f"{RELEASE}, median", released, ("the bare loop", bare))
    report("import, to episodes with verdicts, median", today, ("the bare loop", bare), 0.6)
    report("", today, (RELEASE, released), 2)
    ratios = sorted(own / other for own, other in zip(rates["import"], rates[RELEASE], strict=True))
    print(f"against {RELEASE} in the same round: {', '.join(f'{ratio:.2f}' for ratio in ratios)}")


if __name__ == "__main__":
    main()
