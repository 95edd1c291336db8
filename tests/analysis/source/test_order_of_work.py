"""Reads that come before the write, and "complete" that comes before the end."""

import pytest

from tests.support.source_projects import edited, report_on, rules_of, write_app

STEPS = """
def greet():
    name = get_value("guest")
    if not name:
        return
    print(name)

def check_in():
    set_value("guest", "Ada")

def main():
"""


def severities(tmp_path, *lines):
    report = report_on(write_app(tmp_path, STEPS + "".join(f"    {line}\n" for line in lines)))
    assert set(rules_of(report)) <= {"read-before-write"}
    return [finding.severity for finding in report.analysis.findings]


@pytest.mark.parametrize(
    ("read", "write"),
    [
        ("greet()", "check_in()"),
        ("greet()", "run_function_in_background(check_in)"),
        ('print(get_value("room"))', 'set_value("room", 4)'),
    ],
)
def test_a_read_before_the_only_write_is_found(tmp_path, read, write):
    assert severities(tmp_path / "bug", read, write) == ["medium"]
    assert (
        severities(
            tmp_path / "twin", write.replace("run_function_in_background(check_in)", "check_in()"), read
        )
        == []
    )


@pytest.mark.parametrize(
    "lines",
    [
        ['count = get_value("count") or 0', 'set_value("count", count + 1)'],
        ['if not get_value("token"):', '    set_value("token", "t")'],
        ['if get_value("token"):', "    return", 'set_value("token", "t")'],
        ["if sys.argv:", "    greet()", "else:", "    check_in()"],
        ["check_in()", "greet()", "check_in()"],
    ],
    ids=["counter", "default", "run once", "other branch", "written first"],
)
def test_a_read_that_is_meant_to_come_first_is_clean(tmp_path, lines):
    assert severities(tmp_path, *lines) == []


def test_a_read_of_the_previous_run_is_low(tmp_path):
    assert severities(tmp_path, 'print(get_value("last_run"))', 'set_value("last_run", 1)') == ["low"]


FILES = {
    "warm.py": "import time\ntime.sleep(60)",
    "seed.py": 'import subprocess, sys\nif __name__ == "__main__":\n    subprocess.Popen([sys.executable, "warm.py"])',
}
RUNNER = "def run(argv):\n    subprocess.run(argv, check=True)\ndef other():\n    run(['ls'])\n"


@pytest.mark.parametrize(
    "start",
    [
        'subprocess.run([sys.executable, "seed.py"], check=True)',
        'run([sys.executable, "-m", "seed"])',
        'assert subprocess.Popen([sys.executable, "seed.py"]).wait() == 0',
    ],
)
def test_complete_is_early_while_a_process_of_the_command_still_works(tmp_path, start):
    text = f'{RUNNER}def main():\n    {start}\n    print("Installation complete")'
    assert rules_of(report_on(write_app(tmp_path / "bug", text, **FILES))) == ["completion-logged-early"]
    waiting = FILES | {"seed.py": edited(FILES["seed.py"], '"])', '"]).wait()')}
    assert rules_of(report_on(write_app(tmp_path / "twin", text, **waiting))) == []


def test_complete_is_early_while_a_helper_s_process_still_works(tmp_path):
    text = 'def begin():\n    subprocess.Popen(["python", "warm.py"])\ndef main():\n    begin()\n    print("All done")'
    assert rules_of(report_on(write_app(tmp_path / "bug", text, **FILES))) == ["completion-logged-early"]
    assert rules_of(report_on(write_app(tmp_path / "twin", edited(text, '"])', '"]).wait()'), **FILES))) == []


@pytest.mark.parametrize(
    ("start", "old", "new"),
    [
        ('subprocess.run("python warm.py &", shell=True, check=True)', " &", ""),
        ("threading.Thread(target=warm).start()", "threading.Thread(target=warm).start()", "warm()"),
    ],
)
def test_complete_is_early_after_a_helper_s_thread_or_a_shell_job(tmp_path, start, old, new):
    text = f'def warm():\n    time.sleep(9)\ndef begin():\n    {start}\ndef main():\n    begin()\n    print("Done")'
    assert rules_of(report_on(write_app(tmp_path / "bug", text, **FILES))) == ["completion-logged-early"]
    assert rules_of(report_on(write_app(tmp_path / "twin", edited(text, old, new), **FILES))) == []


def test_a_missing_environment_variable_is_only_a_gap_in_the_docs(tmp_path):
    text = 'def main():\n    print(os.environ["APP_TOKEN"])'
    assert [f.severity for f in report_on(write_app(tmp_path / "bug", text)).analysis.findings] == ["low"]
    assert rules_of(report_on(write_app(tmp_path / "twin", text, **{"README.md": "Set APP_TOKEN."}))) == []


def test_a_project_can_declare_that_one_setting_needs_another(tmp_path):
    declared = (
        '[tool.episoded.analysis]\nsetting_dependencies = [{key = "tls", value = true, needs = "ca_file"}]'
    )
    text, files = 'OPTIONS = {"tls": True}', {"pyproject.toml": declared}
    (finding,) = report_on(write_app(tmp_path / "bug", text, **files)).analysis.findings
    assert finding.title == "Nothing sets the dependent setting ca_file"
    assert (
        rules_of(report_on(write_app(tmp_path / "twin", edited(text, "}", ', "ca_file": "a"}'), **files)))
        == []
    )
