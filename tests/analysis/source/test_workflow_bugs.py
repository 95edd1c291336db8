"""A bug of each category, in several spellings, and the smallest change that fixes it."""

import json

import pytest

from episoded.analysis.findings import analysis_json
from tests.support.findings import assert_valid
from tests.support.source_projects import edited, report_on, rules_of, write_app

RACE = """
def prepare():
    set_value("run_id", "r1")

def inject():
    run_id = get_value("run_id")
    if not run_id:
        log.warning("Injection skipped: missing run_id in state")
        return
    print(run_id)

def main():
    task = run_function_in_background(prepare)
    inject()
"""
SPAWN = "task = run_function_in_background(prepare)"
FALLBACK = """
MARKER = Path("work") / "pending-start.json"

def inject(run_id):
    pass  # first
    if not run_id:
        return False
    MARKER.write_text("{}")
    return True

def terminal_fallback():
    if not MARKER.exists():
        return
    subprocess.run(["code", "--send"], check=True)

def main(run_id):
    if not inject(run_id):
        terminal_fallback()
"""
SILENT = """
def write_tasks(folder):
    try:
        (folder / "tasks.json").write_text("{}")
    except OSError:
        return False
    return True

def main(folder):
    write_tasks(folder)
    log.info("Auto-start succeeded")
"""
CHECKED = ("    write_tasks(folder)\n", "    if not write_tasks(folder):\n        raise SystemExit(1)\n")
OMITTED = """
def reset_for_new_workflow(preserve_run_id=False):
    run_id = get_value("run_id") if preserve_run_id else None
    clear_state()
    if run_id:
        set_value("run_id", run_id)

def nested():
    reset_for_new_workflow()

def main():
    reset_for_new_workflow()
    set_value("run_id", "r1")
    nested()
"""
KEPT = (
    "nested():\n    reset_for_new_workflow()",
    "nested():\n    reset_for_new_workflow(preserve_run_id=True)",
)
SETTING = """
def configure(folder):
    (folder / "settings.json").write_text(json.dumps({"editor.tabSize": 4}))

def launch(folder):
    settings = json.loads((folder / "settings.json").read_text())
    if not settings.get("task.automatic"):
        return
    subprocess.run(["code"], check=True)
"""
TIMEOUT = """
LIMITS = {"review": 300}
FALLBACK_SECONDS = 60

def set_up():
    subprocess.run(["make", "environment"], timeout=2 * 60, check=True)

def main(workflow):
    task = run_function_in_background(set_up)
    wait_for_task(task, timeout=LIMITS.get(workflow, FALLBACK_SECONDS))
"""
WAIT = TIMEOUT[TIMEOUT.index("    task = ") :]
LONGER = ("FALLBACK_SECONDS = 60", "FALLBACK_SECONDS = 180")
CLEARED = """
def start_review():
    clear_state()
    set_value("step", "review")

def main():
    set_value("issue", "A-1")
    start_review()
    issue = get_value("issue")
    print(issue)
"""
READ_FIRST = (
    'start_review()\n    issue = get_value("issue")',
    'issue = get_value("issue")\n    start_review()',
)
EARLY = """
def setup_review():
    subprocess.run(["git", "fetch"], check=True)

def main():
    task = run_function_in_background(setup_review)
    print("Environment setup complete!")
"""
EARLY_BODY = EARLY[EARLY.index("    task = ") :]
CLAIM = '    print("Environment setup complete!")\n'
POLLS = """    task = run_function_in_background(set_up)
    timeout = FALLBACK_SECONDS
    deadline = time.time() + timeout
    while task.is_alive() and time.time() < deadline:
        time.sleep(1)
"""
OWN_CLEARER = edited(OMITTED, "    clear_state()", "    STORE.clear()").replace(
    "reset_for", "clear_state_for"
)

BUGS = {
    "race-condition": [
        (RACE, "    inject()", "    wait_for_task(task)\n    inject()"),
        (RACE, "    task = ", '    set_value("run_id", "r0")\n    task = '),
        (edited(RACE, "(prepare)", '("app", "prepare")'), "    inject()", "    task.join()\n    inject()"),
        (edited(RACE, "(prepare)", "(lambda: prepare())"), "    inject()", "    task.join()\n    inject()"),
        (
            edited(RACE, SPAWN, "task = threading.Thread(target=prepare)\n    task.start()"),
            "    inject()",
            "    task.join()\n    inject()",
        ),
        (
            edited(
                RACE, SPAWN + "\n", "with ThreadPoolExecutor() as pool:\n        pool.submit(prepare)\n    "
            ),
            "        inject()",
            "    inject()",
        ),
        (
            edited(RACE, SPAWN, "task = asyncio.create_task(prepare())").replace(
                "def main", "async def main"
            ),
            "    inject()",
            "    await task\n    inject()",
        ),
        (
            "SHARED = {}"
            + RACE.replace('set_value("run_id", "r1")', 'SHARED["run_id"] = 1').replace(
                "get_value", "SHARED.get"
            ),
            "    inject()",
            "    task.join()\n    inject()",
        ),
    ],
    "cascading-failure": [
        (FALLBACK.replace("terminal_fallback", "send_keys"), "pass  # first", "MARKER.touch()"),
        (FALLBACK, "pass  # first", 'MARKER.write_text("{}")'),
        (edited(FALLBACK, '    MARKER.write_text("{}")\n', ""), "pass  # first", "MARKER.touch()"),
    ],
    "silent-failure": [
        (edited(SILENT, "    write_tasks(", "    ok = write_tasks("), "    log.", "    assert ok\n    log."),
        (SILENT, *CHECKED),
        (SILENT, "        return False", "        raise"),
        (
            edited(SILENT, "    try:", "    if not folder.is_dir():\n        return\n    try:").replace(
                "return False", "raise"
            ),
            *CHECKED,
        ),
        (
            'def main(p):\n    try:\n        p.write_text("")\n    except OSError:\n        pass\n    print("Saved")',
            "pass",
            "raise",
        ),
        (
            'def main(p, k):\n    if get_value(k):\n        p.write_text("")\n    log.info("Start succeeded")',
            "    log.info",
            "        log.info",
        ),
    ],
    "missing-integration": [
        (OWN_CLEARER, *(text.replace("reset_for", "clear_state_for") for text in KEPT)),
        (OMITTED, *KEPT),
        (OMITTED + '    print(get_value("run_id"))', *KEPT),
    ],
    "configuration-gap": [
        ('SETTINGS = {"a": 1}\ndef main():\n    print(SETTINGS["port"])', '"a"', '"port"'),
        (SETTING, '"editor.tabSize": 4', '"task.automatic": True'),
        (
            'def main():\n    set_value("a", 1)\n    print(get_value("token", required=True))',
            '"a"',
            '"token"',
        ),
        (
            'TASK = {"runOptions": {"runOn": "folderOpen"}}\nSETTINGS = {}',
            "SETTINGS = {}",
            'SETTINGS = {"task.allowAutomaticTasks": "on"}',
        ),
    ],
    "timeout-inadequacy": [
        (edited(TIMEOUT, WAIT, POLLS), *LONGER),
        (TIMEOUT, *LONGER),
        (TIMEOUT + '\nmain("audit")', '"review": 300', '"audit": 300'),
        (edited(TIMEOUT, WAIT, "    ThreadPoolExecutor().submit(set_up).result(FALLBACK_SECONDS)"), *LONGER),
        (edited(TIMEOUT, WAIT, "    asyncio.run(asyncio.wait_for(set_up(), FALLBACK_SECONDS))"), *LONGER),
        (
            edited(
                TIMEOUT,
                WAIT,
                '    subprocess.check_call([sys.executable, "-m", "app"], timeout=FALLBACK_SECONDS)',
            )
            + '\nif __name__ == "__main__":\n    set_up()',
            *LONGER,
        ),
    ],
    "state-lifecycle-bug": [
        (
            edited(
                CLEARED,
                "review():\n    clear_state()",
                "review(fresh=True):\n    if fresh:\n        clear_state()",
            ),
            "    start_review()",
            "    start_review(fresh=False)",
        ),
        (CLEARED, *READ_FIRST),
        (CLEARED, 'set_value("step", "review")', 'set_value("issue", "A-2")'),
        (
            edited(CLEARED, "def main():", "def other():").replace('"A-1")\n', '"A-1")\ndef main():\n'),
            *READ_FIRST,
        ),
    ],
    "observability-gap": [
        (EARLY, "    print(", "    wait_for_task(task)\n    print("),
        (EARLY, "complete!", "started in the background"),
        (
            edited(EARLY, EARLY_BODY, CLAIM + "    setup_review()\n"),
            CLAIM + "    setup_review()\n",
            "    setup_review()\n" + CLAIM,
        ),
    ],
}
CASES = [
    pytest.param(category, *case, id=f"{category}-{number}")
    for category, cases in BUGS.items()
    for number, case in enumerate(cases)
]


@pytest.mark.parametrize(("category", "text", "old", "new"), CASES)
def test_a_bug_is_found_in_its_category_and_its_fixed_twin_is_clean(tmp_path, category, text, old, new):
    report = report_on(write_app(tmp_path / "bug", text))
    assert report.analysis.findings[0].category == category
    assert report.analysis.findings[0].severity != "low"
    assert "app.py" in report.analysis.findings[0].affected_files
    assert_valid(json.loads(analysis_json(report)))
    assert rules_of(report_on(write_app(tmp_path / "twin", edited(text, old, new)))) == []


def test_a_race_cascades_to_the_false_success_and_the_disarmed_fallback(tmp_path):
    body = edited(RACE, "    print(run_id)", '    Path("pending.json").write_text(run_id)')
    body += """    log.info("Injection succeeded")
    send_keys_fallback()

def send_keys_fallback():
    if Path("pending.json").exists():
        subprocess.check_call(["code"])
"""
    report = report_on(write_app(tmp_path, body))
    root, *effects = report.analysis.findings
    assert (root.category, root.severity, root.priority_score) == ("race-condition", "critical", 13)
    assert {(effect.category, effect.cascades_from) for effect in effects} == {
        ("silent-failure", root.id),
        ("cascading-failure", root.id),
    }


@pytest.mark.parametrize(
    "text",
    [
        edited(RACE, "    inject()", "    while True:\n        inject()"),
        edited(RACE, SPAWN, f"if sys.argv:\n        {SPAWN}\n        return"),
        edited(RACE, f"{SPAWN}\n", f"if sys.argv:\n        {SPAWN}\n    else:\n    "),
        'def put(a):\n    set_value(a.key, a.value)\ndef main():\n    get_value("token", required=True)',
        'def main(path):\n    config = json.loads(path.read_text())\n    print(config["users_own"])',
        edited(CLEARED, "    clear_state()", "    if sys.argv:\n        clear_state()"),
        edited(SILENT, "Auto-start succeeded", "Moving on"),
        'def main():\n    p = subprocess.Popen(["build"])\n    p.stdout.read()\n    print("Build complete")',
    ],
    ids=[
        "polls",
        "returns",
        "other branch",
        "users set keys",
        "users' settings",
        "asked for",
        "no claim",
        "watched",
    ],
)
def test_a_near_miss_gives_no_finding(tmp_path, text):
    assert rules_of(report_on(write_app(tmp_path, text))) == []


@pytest.mark.parametrize(
    ("rule", "text", "old", "new"),
    [
        ("exit-code-ignored", 'subprocess.run(["docker", "up"])', "])", "], check=True)"),
        ("exit-code-ignored", 'os.system("make all")', "os.", "code = os."),
        ("request-without-deadline", 'import requests as r\nr.post("u")', '"u"', '"u", timeout=5'),
        (
            "request-without-deadline",
            'from urllib.request import urlopen\nurlopen("u")',
            '"u"',
            '"u", None, 5',
        ),
        (
            "request-without-deadline",
            'import requests\ndef ask(via, **more):\n    via.get("u")\nask(requests.Session())',
            '"u"',
            '"u", **more',
        ),
    ],
)
def test_unchecked_commands_and_unbounded_requests_are_found(tmp_path, rule, text, old, new):
    assert rules_of(report_on(write_app(tmp_path / "bug", text))) == [rule]
    assert rules_of(report_on(write_app(tmp_path / "twin", edited(text, old, new)))) == []


def test_commands_that_only_show_or_tidy_are_one_low_finding_a_file(tmp_path):
    report = report_on(
        write_app(tmp_path, 'def a():\n    os.system("ps")\ndef b():\n    os.system("svc stop")')
    )
    assert [finding.severity for finding in report.analysis.findings] == ["low"]
