"""The command, and what it does with bad input."""

import csv
import gzip
import json
import os
import subprocess
import sys

import pytest

from episoded.analysis.findings import write_report
from tests.support.findings import NOW, assert_valid
from tests.support.source_projects import report_on, rules_of, write_project

FAULTY = 'import os\ndef main():\n    os.system("make café")\n'
FOUND = ["exit-code-ignored"]


@pytest.fixture
def analyze(analyze, tmp_path):
    write_project(tmp_path, {"a/app.py": FAULTY, "b/app.py": FAULTY, "b/=b.py": FAULTY, "none/x.txt": ""})
    return analyze


def test_several_sources_give_one_report_and_its_files(analyze, tmp_path):
    words = ["--workflow", "My Flow", "--symptom", "It hangs", "--output", "out", "--format", "json"]
    status, out, err = analyze("--source", "a", "b", *words)
    assert (status, [row["where"] for row in json.loads(out)]) == (0, ["=b.py:3", "a/app.py:3", "b/app.py:3"])
    assert err.count("wrote ") == 4
    assert_valid(json.loads((tmp_path / "out/my-flow-analysis.json").read_text()))
    assert "**Symptom:** It hangs" in (tmp_path / "out/my-flow-analysis.md").read_text()


def test_the_table_and_the_csv_list_the_findings(analyze):
    assert "exit-code-ignored Exit codes are dropped in main app.py:3" in " ".join(
        analyze("--source", "a")[1].split()
    )
    rows = csv.DictReader(analyze("--source", "b", "--format", "csv")[1].splitlines())
    assert [row["where"] for row in rows] == ["'=b.py:3", "app.py:3"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "--source"),
        ("--source nowhere", "not a folder"),
        ("--source a nowhere", "not a folder"),
        ("--source none", "No Python file"),
        ("--source a --entry app:nope", "No entry point"),
        ("--source a --logs nowhere", "does not exist"),
        ("--source a --now soon", "not a time"),
        ("--source a --conventions a/app.py", "TOML"),
        ("--source a --output a/app.py", "Cannot write"),
    ],
)
def test_bad_usage_is_one_line_and_exit_2(analyze, words, cause):
    status, out, err = analyze(*words.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


def test_unusable_files_are_named_and_skipped_and_the_rest_is_analysed(tmp_path):
    bad = {
        "syntax.py": "def (",
        "latin.py": FAULTY.encode("latin-1"),
        "wide.py": FAULTY.encode("utf-16"),
        "huge.py": "x = 1\n" * 200_000,
        "nested.py": "x = " + "-" * 100_000 + "1",
        "pyproject.toml": "[broken",
    }
    root = write_project(tmp_path / "root", {"app.py": FAULTY, **bad})
    os.mkfifo(root / "pipe.py")
    report = report_on(root)
    assert {entry.path for entry in report.details.skipped_files} == {*bad, "pipe.py"}
    assert (rules_of(report), report.analysis.source_files_analyzed) == (FOUND, ["app.py"])


@pytest.mark.parametrize(
    "data",
    [
        FAULTY.encode("utf-8-sig"),
        FAULTY.replace("\n", "\r\n").encode(),
        FAULTY.replace("\n", "\r").encode(),
        FAULTY.replace("import os", "import os # coding: latin-1")
        .replace("import os #", "#")
        .replace("def main():", "import os\ndef main():")
        .encode("latin-1"),
    ],
)
def test_whatever_python_runs_is_read(tmp_path, data):
    report = report_on(write_project(tmp_path, {"app.py": data}))
    assert report.analysis.findings[0].evidence.endswith('os.system("make café")')


def test_a_compressed_log_is_named_and_skipped(tmp_path):
    write_project(tmp_path, {"app.py": "", "old.log.gz": gzip.compress(b"ERROR x\n", mtime=0)})
    (skipped,) = report_on(tmp_path, logs=[tmp_path / "old.log.gz"]).details.skipped_files
    assert skipped.reason == "is not text: unpack it first"


def test_links_do_not_lead_out_of_the_root(tmp_path):
    outside = write_project(tmp_path / "outside", {"secret.py": FAULTY, "secret.log": "ERROR secret"})
    root = write_project(
        tmp_path / "root", {"app.py": "", ".agdt/workflows/a/b/background-tasks/logs/own": ""}
    )
    (root / "file.py").symlink_to(outside / "secret.py")
    (root / "folder").symlink_to(outside)
    (root / "loop").symlink_to(root)
    (root / "gone.py").symlink_to("moved.py")
    (root / ".agdt/workflows/a/b/background-tasks/logs/x.log").symlink_to(outside / "secret.log")
    report = report_on(root)
    assert (report.analysis.source_files_analyzed, rules_of(report)) == (["app.py"], [])
    assert len(report.analysis.log_files_analyzed) == 1
    assert [entry.path.rpartition("/")[2] for entry in report.details.skipped_files] == [
        "x.log",
        "file.py",
        "folder",
        "gone.py",
    ]


def test_deep_and_circular_code_is_analysed(tmp_path):
    chain = "".join(f"def f{n}(x):\n    return f{(n + 1) % 600}(x)\n" for n in range(600))
    branches = "if f0(0) == 0:\n    pass\n" + "".join(f"elif x == {n}:\n    f1(x)\n" for n in range(500))
    circle = "from b import *\nfrom b import y\nx = y\nclass A(A): pass\nz = " + "+".join(["x"] * 500)
    files = {
        "app.py": FAULTY,
        "c.py": chain + branches,
        "a.py": circle + "\nq.a.b(z)",
        "b.py": "from a import *\nfrom a import x as y",
    }
    report = report_on(write_project(tmp_path, files))
    assert (rules_of(report), report.details.skipped_files) == (FOUND, [])


def test_nothing_is_run_nothing_else_is_written_and_the_bytes_repeat(tmp_path):
    trap = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    needs_jedi = "import gi\nclass A:\n    def go(self): ...\nfor a in iter([A(), gi.x]):\n    a.go()\n"
    files = {"app.py": trap + FAULTY + needs_jedi, "gi.py": trap, "setup.py": trap, "sitecustomize.py": trap}
    root, home = write_project(tmp_path / "root", files), tmp_path / "home"
    home.mkdir()
    words = ["analyze", "--source", root, "--output", tmp_path / "1", "--now", NOW.isoformat()]
    environment = {"HOME": str(home), "TMPDIR": str(home), "PYTHONHASHSEED": "1"}
    subprocess.run([sys.executable, "-m", "episoded.daemon", *words], env=environment, cwd=home, check=True)
    write_report(report_on(root), tmp_path / "2")
    first, second = ({p.name: p.read_bytes() for p in (tmp_path / run).iterdir()} for run in "12")
    assert len(first) == 4
    assert first == second
    assert {path.name for path in tmp_path.iterdir()} == {"root", "home", "1", "2"}
    assert ({path.name for path in root.iterdir()}, list(home.iterdir())) == (set(files), [])
