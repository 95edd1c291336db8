"""Entry points, the call graph, the tables and log evidence."""

import json
import subprocess
import unicodedata

import pytest

from episoded.analysis.findings import render_method
from episoded.analysis.source import read_project
from episoded.schemas.errors import InputError
from tests.support.source_projects import report_on, rules_of, write_app, write_project

APP = """
import typer
app = typer.Typer()

def prepare():
    set_value("run_id", 1)

@app.command("go")
def start():
    run_function_in_background(prepare)
    run_id = get_value("run_id")
    if run_id is None:
        log.warning("No run id for %s in the state", "worker")
        return
    subprocess.run(["true"], check=True)

def unrelated():
    os.system("make")

if __name__ == "__main__":
    app()
"""
MANIFEST = {"pyproject.toml": '[project.scripts]\ntool = "app:app"\nother = "app:unrelated"'}
LOG = ".agdt/workflows/{}/key/background-tasks/logs/task.log"
LINE = "2026-04-07T12:00:00Z WARNING No run id for worker in the state"
RACE = "read-before-background-write"


def rows(report, title):
    return next(table.rows for table in report.details.steps if table.title == title)


def test_the_tables_show_each_step(tmp_path):
    report = report_on(write_app(tmp_path, APP, **MANIFEST))
    entries = {tuple(row[:3]) for row in rows(report, "Entry points")}
    assert {
        ("tool", "script", "start"),
        ("go", "command", "start"),
        ("app.py", "main block", "<module>"),
    } < entries
    assert ["start", "prepare (app.py)", "app.py:16", "asynchronous (spawner)"] in rows(report, "Call graph")
    timeline = [row[2:4] + row[5:] for row in rows(report, "State timeline") if row[1] == "run_id"]
    assert timeline == [["read", "start", "read before the background write"], ["write", "prepare", ""]]
    boundaries = [row for row in rows(report, "Async boundaries") if row[0].startswith("app.py")]
    assert [(row[3], row[5]) for row in boundaries] == [("prepare", "writes run_id")]
    modes = [row[1:3] for row in rows(report, "Failure modes") if row[0] == "app.py:16"]
    assert modes == [["not finished", "none"], ["fails silently", "none"], ["too late", "none"]]
    assert all(f"## Step {step}:" in render_method(report) for step in range(1, 7))


def test_a_wait_a_check_and_a_deadline_are_credited(tmp_path):
    body = "def main():\n    job = ThreadPoolExecutor().submit(print)\n    return job.result(timeout=5)"
    guards = [row[2] for row in rows(report_on(write_app(tmp_path, body)), "Failure modes")][:3]
    assert guards == ["waits at app.py:9", "checks at app.py:9", "deadline 5 s"]


@pytest.mark.parametrize(
    ("entry", "rules"),
    [
        (None, ["exit-code-ignored", RACE]),
        ("tool", [RACE]),
        ("go", [RACE]),
        ("app:start", [RACE]),
        ("app.py", [RACE]),
        ("other", ["exit-code-ignored"]),
    ],
)
def test_an_entry_limits_the_findings_to_what_it_reaches(tmp_path, entry, rules):
    assert rules_of(report_on(write_app(tmp_path, APP, **MANIFEST), entry=entry)) == rules


def test_an_unknown_entry_suggests_near_ones(tmp_path):
    with pytest.raises(InputError, match="Try tool"):
        read_project([write_app(tmp_path, APP, **MANIFEST)], entry="tol")


def test_jedi_resolves_what_the_index_cannot_and_the_rest_is_counted(tmp_path):
    text = """
    class Pump:
        def run(self): ...

    def pumps():
        yield Pump()

    def main(unknown):
        for pump in pumps():
            pump.run()
        unknown.spin()
    """
    project = read_project([write_project(tmp_path / "p", {"app.py": text})], scratch=tmp_path / "out")
    assert project.code.tally(project.scope) == {"ast": 1, "library": 1, "jedi": 1, "unresolved": 1}
    assert list((tmp_path / "out").iterdir()) == []


def test_accessors_and_spawners_can_have_other_names(tmp_path):
    text = 'def child():\n    put("k", 1)\ndef main():\n    later(child)\n    fetch("k")'
    names = 'state_readers = ["fetch"]\nstate_writers = ["put"]\nspawners = ["later"]'
    write_project(tmp_path, {"app.py": text, "names.toml": names, "typo.toml": "spawner = []"})
    assert rules_of(report_on(tmp_path)) == []
    assert rules_of(report_on(tmp_path, conventions_file=tmp_path / "names.toml")) == [RACE]
    with pytest.raises(InputError, match="spawner: unknown key"):
        report_on(tmp_path, conventions_file=tmp_path / "typo.toml")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_a_log_line_is_traced_to_its_call_and_confirms_the_finding(tmp_path, encoding):
    log = f"démarré\r\n{LINE}\r\n".encode(encoding)
    report = report_on(write_app(tmp_path, APP, **{LOG.format("ann"): log}), entry="go")
    path = str(tmp_path / LOG.format("ann"))
    assert report.analysis.log_files_analyzed == [path]
    assert f"{path}:2: {LINE}\n" in report.analysis.findings[0].evidence
    assert report.details.findings[0].confirmed
    assert rows(report, "Log evidence") == [["app.py:19", "1", f"{path}:2", LINE]]
    assert rows(report, "Failure modes")[0][-1] == f"confirmed by {path}:2"


@pytest.mark.parametrize(
    "saved",
    [lambda line: json.dumps({"message": line}), lambda line: unicodedata.normalize("NFD", line)],
    ids=["JSON escapes", "decomposed accents"],
)
def test_a_log_line_is_traced_however_its_characters_are_written(tmp_path, saved):
    log = b"cut short \xc3\n" + saved(LINE.replace("the state", 'the "café" state')).encode()
    app = APP.replace("the state", r"the \"café\" state")
    report = report_on(write_app(tmp_path, app, **{LOG.format("ann"): log}), entry="go")
    assert report.details.findings[0].confirmed


def test_only_the_line_of_the_fault_confirms_it(tmp_path):
    root = write_app(tmp_path / "app", APP)
    write_project(
        tmp_path, {"quiet.log": "all is well", "more/deep/a.log": LINE.replace("No", "\x1b[33mNo\x1b[0m")}
    )
    assert not report_on(root, logs=[tmp_path / "quiet.log"]).details.findings[0].confirmed
    assert report_on(root, logs=[tmp_path / "more"]).details.findings[0].confirmed


def test_other_worktrees_give_their_last_500_lines_unless_static_only(tmp_path):
    root, other = write_app(tmp_path / "main", APP), tmp_path / "other"
    git = ["git", "-C", root, "-c", "user.name=t", "-c", "user.email=t@example.invalid"]
    for words in ("init", "add .", "commit -m first", "worktree add ../other", "worktree add ../bare"):
        subprocess.run([*git, *words.split()], check=True, capture_output=True)
    write_project(other, {LOG.format("bob"): "filler\n" * 700 + LINE, LOG.format("cy"): ""})

    report = report_on(root)
    context = report.analysis.external_context
    assert (context.worktrees_scanned, context.identities_scanned) == ([str(other)], ["bob", "cy"])
    assert context.log_evidence[0].excerpt.splitlines() == ["filler"] * 499 + [LINE]
    assert report.details.findings[0].log_positions[0].line == 701
    assert report_on(tmp_path / "bare").analysis.external_context == context

    static = report_on(root, static_only=True).analysis
    assert (static.external_context, static.log_files_analyzed) == (None, [])
