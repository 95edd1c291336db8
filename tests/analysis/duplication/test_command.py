import json
import re
import sys

import pytest

from episoded.daemon.cli import main

FILES = {
    "templates/parcel.html": '<a data-tab="ship" href="/parcels/{{ id }}/ship/">Ship</a> Pack Parcel',
    "shop/services/next.py": 'raise SystemExit("ship", "Ship", f"/parcels/{id}/ship/")',
    "docs/guide.md": "Pack Parcel",
}


@pytest.fixture
def run(project, monkeypatch, capsys):
    project.write(FILES)
    monkeypatch.chdir(project.root)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["episoded", "duplication", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return run


def contents(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_scan_writes_three_files_that_agree_and_nothing_else(run, project):
    before = contents(project.root)
    code, out, _ = run("--scan-id", "one")
    new = dict(contents(project.root).items() - before.items())
    folder = "reports/workflow-duplication/one"
    names = [f"{folder}/{name}" for name in ("detections.jsonl", "report.md", "findings.json")]
    assert (code, out.splitlines()) == (0, [f"wrote {name}: 3 findings" for name in names])
    assert set(new) == set(names)

    detections, report, document = new[names[0]], new[names[1]], json.loads(new[names[2]])
    buckets = {name: int(count) for name, count in re.findall(r"\| `(duplicated_\w+)` \| (\d+)", report)}
    assert document["summary"] == {"buckets": buckets, "findings_total": report.count("\n### ")}
    assert len(buckets) == 3
    assert list(map(json.loads, detections.splitlines())) == document["findings"]
    assert "`Pack Parcel`" in report.partition("## Context")[2]


def test_the_two_halves_give_the_same_files_and_earlier_reports_are_not_scanned(run, project):
    run("--scan-id", "one")
    folder = "reports/workflow-duplication/two"
    run("detect", "--project-root", ".", "--min-active-owners", "2", "--output", f"{folder}/detections.jsonl")
    outputs = ["--output-md", f"{folder}/report.md", "--output-json", f"{folder}/findings.json"]
    run(
        "report",
        "--detections",
        f"{folder}/detections.jsonl",
        *outputs,
        "--scan-id",
        "one",
        "--project-root",
        ".",
    )
    assert contents(project.root / folder) == contents(project.root / "reports/workflow-duplication/one")


def test_no_descriptor_gives_no_findings_and_a_notice(run, project):
    project.descriptor.unlink()
    code, out, err = run("--check")
    assert (code, out.count(": 0 findings")) == (0, 3)
    assert "No descriptor" in err


def test_a_sub_workflow_has_a_descriptor_of_its_own(run, project):
    project.write({"returns.md": "## Tab ids\n- ship\n## Text globs\n- **/*\n"})
    assert ": 1 finding\n" in run("--descriptor", "returns.md")[1]


def test_check_with_one_owner_fails_on_a_single_workflow_word(run, project):
    guard = ["--profile", "swf", "--min-active-owners", "1", "--check"]
    assert run(*guard)[0] == 0
    project.write({"store/log.py": '\nLAST = "end_run"'})
    code, _, err = run(*guard)
    assert (code, err) == (1, "store/log.py:2: `end_run` belongs to the workflow registry (profile swf)\n")
    assert run("--profile", "swf", "--check")[0] == 0
    assert run(*guard, "--exclude", "store")[0] == 0
    assert run(*guard, "--ignore-value", "end_run")[0] == 0


def test_one_option_takes_several_roots_and_reports_go_under_the_first(run, project):
    project.write({"a/x.py": 'x = "end_run"', "b/x.py": 'x = "end_run"'})
    code, out, _ = run("--project-root", "a", "b", "--profile", "swf", "--check")
    assert (code, out.count("wrote a/reports/")) == (1, 3)


def test_names_and_values_stay_text_in_the_report(run, project):
    project.write({"views/a|`<b>.py": 'x = "Weigh & Pay", "Weigh & Pay"'})
    run("--scan-id", "one", "--target", "<script>")
    report = (project.root / "reports/workflow-duplication/one/report.md").read_text()
    assert r"\<script\>" in report
    assert r"`` views/a\|`<b>.py ``" in report


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--project-root gone", "gone does not exist"),
        ("--project-root docs/guide.md", "is not a folder"),
        ("--descriptor gone.md", "gone.md does not exist"),
        ("--profile gone", 'no profile "gone"'),
        ("--scan-id ../../x", "is no folder name"),
        ("--exclude ../x", "leads out of the project root"),
        ("--min-active-owners -1", "--min-active-owners"),
        ("--profile swf detect --output x", "Put them after it"),
        ("detect --output docs", "Cannot write docs"),
        ("report --detections gone --output-md x", "gone does not exist"),
        ("report --detections docs/guide.md --output-md x", "docs/guide.md:1: not one JSON object"),
    ],
)
def test_bad_usage_is_told_in_one_line_and_writes_nothing(run, project, words, cause):
    before = contents(project.root.parent)
    code, out, err = run(*words.split())
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert cause in err
    assert contents(project.root.parent) == before
