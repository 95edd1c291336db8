"""Gates, baselines, suppressions and SARIF."""

import json

import pytest

from tests.support.source_projects import edited, write_project

APP = """\
import os, requests

def main():
    os.system("make")
    requests.get(
        "a",
    )
    requests.get("b")
"""
REQUESTS, EXIT_CODE = "request-without-deadline", "exit-code-ignored"


@pytest.fixture
def check(analyze, tmp_path):
    """Analyses `src`, and returns the exit code, the printed titles by rule, and stderr."""

    def run(*words, app=APP, table="", **files):
        manifest = f"[tool.episoded.analysis]\n{table}"
        write_project(tmp_path, {"src/app.py": app, "pyproject.toml": manifest, ".git/HEAD": "", **files})
        status, out, err = analyze("--source", "src", "--format", "json", *words)
        return status, {row["rule"]: row["title"] for row in json.loads(out or "[]")}, err

    return run


@pytest.mark.parametrize(("floor", "status"), [("", 0), ("low", 1), ("MEDIUM", 1), ("high", 0), ("bad", 2)])
def test_fail_on_sets_the_exit_code(check, floor, status):
    assert check(*(["--fail-on", floor] if floor else []))[0] == status


def test_being_ranked_last_does_not_pass_the_gate(check):
    app = APP + 'if __name__ == "__main__":\n    os.system("ls")\n'
    status, _, err = check("--fail-on", "medium", app=app)
    assert (status, "2 in unreachable code" in err) == (1, True)


def test_no_findings_is_not_an_all_clear_when_something_was_not_evaluated(analyze, tmp_path):
    write_project(
        tmp_path, {"a.py": "def f(bus, job):\n    bus.subscribe(topic=job.a)\n    bus.send(topic=job.b)"}
    )
    err = analyze("--source", ".")[2]
    assert "No findings in what was evaluated." in err
    assert "not evaluated: destination-without-listener: the send at a.py:3 has a computed destination" in err


@pytest.mark.parametrize(
    ("app", "new"),
    [
        ("\n\n# Moved down.\n" + APP, []),
        (edited(APP, '"b"', '"b", timeout=1'), []),
        (APP + '    requests.get("c")\n', [REQUESTS]),
        (APP + 'def other():\n    os.system("make")\n', [EXIT_CODE]),
        (edited(APP, '"b"', '"c"'), []),
        (edited(APP, '    requests.get("b")', 'def other():\n    requests.get("b")'), []),
        (edited(APP, '    requests.get("b")', 'def other():\n    requests.options("c")'), [REQUESTS]),
    ],
    ids=["moved", "partly fixed", "spread", "new", "edited", "extracted", "one fixed and one added"],
)
def test_only_what_the_baseline_lacks_is_printed_and_fails(check, tmp_path, app, new):
    check("--output", "out")
    status, titles, _ = check("--baseline", "out/src-analysis.json", "-o", "out", "--fail-on", "low", app=app)
    assert (status, list(titles)) == (1 if new else 0, new)
    assert len(json.loads((tmp_path / "out/src-analysis.json").read_text())["findings"]) >= 2


@pytest.mark.parametrize(
    ("words", "table", "cause"),
    [
        ("--baseline nowhere.json", "", "Cannot read nowhere.json"),
        ("--baseline src/app.py", "", "is not an analysis"),
        ("--sarif src/app.py/out.sarif", "", "Choose another --sarif"),
        ("--sarif src", "", "Cannot write to src:"),
        ("", 'exclude_rules = ["exit-code-ignore"]', "try exit-code-ignored"),
        ("", 'exclude = "src"', "exclude"),
        ("", 'exclude = ["../other"]', "leads out of"),
    ],
)
def test_bad_input_is_named(check, words, table, cause):
    status, _, err = check(*words.split(), table=table)
    assert (status, cause in err) == (2, True)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"b")', f'"b")  # episoded: ignore[{REQUESTS}] the proxy has a limit'),
        ('"a",', f'"a",  # noqa # episoded: ignore[{EXIT_CODE}, {REQUESTS}]: the proxy has a limit'),
        (
            "    requests.get(\n",
            f"    # episoded: ignore[{REQUESTS}] the proxy has a limit\n    requests.get(\n",
        ),
    ],
)
def test_a_comment_suppresses_one_place_and_its_reason_is_kept(check, tmp_path, old, new):
    _, titles, _ = check("-o", "out", app=edited(APP, old, new))
    assert titles == {
        EXIT_CODE: "Exit codes are dropped in main",
        REQUESTS: "1 HTTP request with no timeout in app.py",
    }
    (entry,) = json.loads((tmp_path / "out/src-details.json").read_text())["suppressed"]
    assert (entry["rule"], entry["reason"]) == (REQUESTS, "the proxy has a limit")


@pytest.mark.parametrize(
    ("comment", "notice"),
    [
        (f"# episoded: ignore[{EXIT_CODE}]", "app.py:4: a suppression with no reason"),
        ("# episoded: ignore it is fine", "app.py:4: a suppression with no rule"),
        ("# episoded: ignore[exit-code] it is fine", "app.py:4: no rule is called exit-code"),
        (f'; "# episoded: ignore[{EXIT_CODE}] in a string"', ""),
    ],
)
def test_an_incomplete_comment_suppresses_nothing(check, comment, notice):
    _, titles, err = check(app=edited(APP, '"make")', f'"make")  {comment}'))
    assert (EXIT_CODE in titles, notice in err) == (True, True)


@pytest.mark.parametrize(
    ("table", "rules"),
    [
        ('exclude = ["src/*.py"]', []),
        ('exclude = ["src"]', []),
        (f'exclude_rules = ["{REQUESTS}"]', [EXIT_CODE]),
        (f'exclude_rules_by_path = {{"src/app.py" = ["{EXIT_CODE}"]}}', [REQUESTS]),
    ],
)
def test_paths_and_rules_can_be_excluded(check, table, rules):
    assert list(check(table=table)[1]) == rules


def test_an_exclusion_that_matches_nothing_is_pointed_out(check):
    _, titles, err = check(table='exclude = ["scr"]')
    assert (len(titles), "the excluded path scr matches no analysed file" in err) == (2, True)


def test_an_excluded_file_still_counts_as_a_sender(check):
    listener = 'def f(bus):\n    bus.subscribe("/queue/a")\n    bus.send("/queue/b", {})\n    bus.subscribe("/queue/b")'
    sender = {"src/vendor.py": 'def g(bus):\n    bus.send("/queue/a", {})'}
    assert check(app=listener, table='exclude = ["src/vendor.py"]', **sender)[1] == {}


def test_sarif_has_rules_levels_places_and_baseline_states(check, tmp_path):
    check("-o", "out")
    added = {"src/né w.py": 'import os\nos.system("ls {x}")'}
    check("--sarif", "ci/out.sarif", "--baseline", "out/src-analysis.json", **added)
    document = json.loads((tmp_path / "ci/out.sarif").read_text())
    (run,) = document["runs"]
    places = [result["locations"][0]["physicalLocation"] for result in run["results"]]
    assert document["version"] == "2.1.0"
    assert [(p["artifactLocation"]["uri"], p["region"]["startLine"]) for p in places] == [
        ("src/app.py", 4),
        ("src/app.py", 5),
        ("src/n%C3%A9%20w.py", 2),
    ]
    rules = run["tool"]["driver"]["rules"]
    assert [(rules[r["ruleIndex"]]["id"], r["level"], r["baselineState"]) for r in run["results"]] == [
        (EXIT_CODE, "warning", "unchanged"),
        (REQUESTS, "warning", "unchanged"),
        (EXIT_CODE, "note", "new"),
    ]
    assert "ls {{x}}" in run["results"][2]["message"]["text"]
    assert "not evaluated" in run["invocations"][0]["toolExecutionNotifications"][0]["message"]["text"]
