"""Cascades along call paths, and the place of code that nothing reaches."""

import json

import pytest

from episoded.analysis.findings import analysis_json
from tests.support.findings import assert_valid
from tests.support.source_projects import edited, report_on, write_app

APP = """
def save_notes():
    try:
        Path("notes").write_text("")
    except OSError:
        return False

def old():
    save_notes()
    print("Notes saved")

def main():
    os.system("make")

if __name__ == "__main__":
    main()
"""


def test_a_worse_finding_in_unreachable_code_ranks_last(tmp_path):
    report = report_on(write_app(tmp_path, APP))
    assert [(d.rule, d.is_reachable, d.lowered_from) for d in report.details.findings] == [
        ("exit-code-ignored", True, None),
        ("swallowed-then-success", False, "high"),
    ]
    assert report.analysis.findings[1].description.endswith("No entry point reaches this code.")
    assert_valid(json.loads(analysis_json(report)))


@pytest.mark.parametrize(
    ("old", "new", "files"),
    [
        ("    main()", "    main()\n    old()", {}),
        ("def old", "@app.task\ndef old", {}),
        ("def main", "JOBS = [old]\ndef main", {}),
        ('if __name__ == "__main__":\n    main()', "", {}),
        ("", "", {"pyproject.toml": '[project.entry-points.plugins]\nnotes = "app:old"'}),
    ],
    ids=["called", "registered", "in a table", "a library", "a plug-in"],
)
def test_code_that_may_be_reached_keeps_its_place(tmp_path, old, new, files):
    report = report_on(write_app(tmp_path, edited(APP, old, new), **files))
    assert [finding.severity for finding in report.analysis.findings] == ["high", "medium"]


def test_a_dropped_exit_code_deep_in_the_work_causes_the_false_success(tmp_path):
    text = edited(APP, '        Path("notes")', '        main()\n        Path("notes")')
    report = report_on(write_app(tmp_path, text.replace('__":\n    main()', '__":\n    old()')))
    effect, cause = report.analysis.findings
    assert (cause.title, effect.cascades_from) == ("Exit codes are dropped in main", cause.id)


def test_findings_in_one_function_name_each_other(tmp_path):
    report = report_on(
        write_app(tmp_path, 'import requests\ndef main():\n    os.system("make")\n    requests.get("u")')
    )
    assert [detail.related for detail in report.details.findings] == [[2], [1]]
