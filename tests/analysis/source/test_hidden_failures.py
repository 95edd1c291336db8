"""Failures that are hidden in other ways than by a bare call or an `except`."""

import pytest

from tests.support.source_projects import edited, report_on, rules_of, write_app

ONLY_TRACED = """
def write_tasks(folder):
    try:
        (folder / "tasks.json").write_text("{}")
    except OSError:
        return False
    return True

def main(folder):
    ok = write_tasks(folder)
    log.debug("result %s", ok)
    log.info("Auto-start succeeded")
"""
NEVER_READ = """
def main():
    result = subprocess.run(["make", "tasks.json"], capture_output=True)
    pass
    log.info("Auto-start succeeded")
"""
SUPPRESSED_HERE = """
from contextlib import suppress

def main():
    with suppress(OSError):
        Path("tasks.json").write_text("{}")
    log.info("Auto-start succeeded")
"""
SUPPRESSED_BELOW = """
import contextlib

def write_tasks():
    with contextlib.suppress(OSError):
        Path("tasks.json").write_text("{}")

def main():
    write_tasks()
    log.info("Auto-start succeeded")
"""


@pytest.mark.parametrize(
    ("rule", "text", "old", "new"),
    [
        ("swallowed-then-success", ONLY_TRACED, 'log.debug("result %s", ok)', "assert ok"),
        ("exit-code-ignored", NEVER_READ, "pass", "result.check_returncode()"),
        ("swallowed-then-success", SUPPRESSED_HERE, "OSError", "FileExistsError"),
        ("swallowed-then-success", SUPPRESSED_BELOW, "contextlib.suppress(OSError)", "threading.Lock()"),
    ],
    ids=["only traced", "never read", "suppressed here", "suppressed below"],
)
def test_a_hidden_failure_is_found_and_its_fixed_twin_is_clean(tmp_path, rule, text, old, new):
    assert rules_of(report_on(write_app(tmp_path / "bug", text))) == [rule]
    assert rules_of(report_on(write_app(tmp_path / "twin", edited(text, old, new)))) == []


@pytest.mark.parametrize(
    ("command", "afterwards", "severity"),
    [
        ('["convert", out]', "if not out.is_file():\n        return", "low"),
        ('["convert", out]', "if not other.is_file():\n        return", "medium"),
        ('["/bin/rm", "-r", out]', "pass", "low"),
        ('["/bin/cp", other, out]', "pass", "medium"),
    ],
)
def test_a_command_that_tidies_or_whose_output_is_checked_is_low(tmp_path, command, afterwards, severity):
    text = f"def main(out, other):\n    subprocess.run({command})\n    {afterwards}"
    assert [found.severity for found in report_on(write_app(tmp_path, text)).analysis.findings] == [severity]


CONVERTED = """
def convert(target):
    subprocess.run(["convert", target])

def main(out, other):
    convert(out)
    if not out.is_file():
        return
"""


@pytest.mark.parametrize(
    ("text", "severity"),
    [
        (CONVERTED, "low"),
        (edited(CONVERTED, "not out", "not other"), "medium"),
        (CONVERTED + "    convert(other)", "medium"),
    ],
)
def test_output_that_every_caller_checks_is_low(tmp_path, text, severity):
    assert [found.severity for found in report_on(write_app(tmp_path, text)).analysis.findings] == [severity]


@pytest.mark.parametrize(("holder", "severity"), [("_", "low"), ("result", "medium")])
def test_a_result_discarded_on_purpose_is_low(tmp_path, holder, severity):
    text = f'def main():\n    {holder} = subprocess.run(["make"])'
    assert [found.severity for found in report_on(write_app(tmp_path, text)).analysis.findings] == [severity]
