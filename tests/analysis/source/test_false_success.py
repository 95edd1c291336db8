"""A failure result that nothing tests, followed by a claim of success."""

import pytest

from tests.support.source_projects import edited, report_on, rules_of, write_app

RULE = "swallowed-then-success"
VOLUMES = """
def attach(disk):
    if subprocess.run(["mount", disk], timeout=9).returncode != 0:
        log.error("mount of %s failed", disk)
        return False
    return True

def describe(disks):
    return ", ".join(disks)

class Host:
    def prepare(self, disks):
        WORK
        log.info("Host prepared successfully")
"""
LOOP = "for disk in disks:\n            attach(disk)"
CLAIM = 'log.info("Host prepared successfully")'
FAILURE = "return False\n    return True"


def rules(tmp_path, text):
    return rules_of(report_on(write_app(tmp_path, text)))


@pytest.mark.parametrize(
    "work",
    [
        LOOP,
        "while disks:\n            attach(disks.pop())",
        "with self.lock:\n            attach(disks[0])",
        "attach(disks[0])\n        names = describe(disks)\n        if names:\n            print(names)",
        "[attach(disk) for disk in disks]",
        "done = [attach(disk) for disk in disks]\n        print(len(done))",
        "self.attached = attach(disks[0])",
        "ok = attach(disks[0])\n        self.attached = ok",
        "seen = {}\n        for disk in disks:\n            seen[disk] = attach(disk)",
        "seen = []\n        for disk in disks:\n            seen.append(attach(disk))",
    ],
)
def test_a_result_that_is_dropped_or_only_stored_is_found(tmp_path, work):
    assert rules(tmp_path, edited(VOLUMES, "WORK", work)) == [RULE]


@pytest.mark.parametrize(
    "work",
    [
        "if not all(attach(disk) for disk in disks):\n            return",
        "for disk in disks:\n            if not attach(disk):\n                raise OSError(disk)",
        "done = [attach(disk) for disk in disks]\n        assert all(done)",
        "self.attached = attach(disks[0])\n        if not self.attached:\n            return",
        "ok = True\n        for disk in disks:\n            ok &= attach(disk)\n        if not ok:\n            return",
        "_ = attach(disks[0])",
        "attach(disks[0])\n        if not os.path.exists(disks[0]):\n            return",
        "try:\n            describe(disks)\n        except OSError:\n            attach(disks[0])",
    ],
)
def test_a_result_that_is_tested_or_verified_is_clean(tmp_path, work):
    assert rules(tmp_path, edited(VOLUMES, "WORK", work)) == []


@pytest.mark.parametrize(
    "returns",
    [
        "return None\n    return disk",
        "return 1\n    return 0",
        'return False, "busy"\n    return True, ""',
        'return {"status": "error"}\n    return {"status": "ok"}',
    ],
)
def test_failure_results_of_other_shapes_count(tmp_path, returns):
    assert rules(tmp_path, edited(edited(VOLUMES, "WORK", LOOP), FAILURE, returns)) == [RULE]


@pytest.mark.parametrize(
    ("claim", "severities"),
    [
        ('print("All disks mounted, host is ready")', ["high"]),
        ('self.stdout.write(self.style.SUCCESS("Host is ready"))', ["high"]),
        ('messages.success(self.request, "Host is ready")', ["high"]),
        ('say("Host is ready")\ndef say(text):\n    print(f"> {text}")', ["high"]),
        ("return True", ["medium"]),
        ('return {"status": "ok"}', ["medium"]),
        ("return ()", []),
        ('log.info("Moving on")', []),
        ('log.info("Report saved")', []),
    ],
)
def test_success_may_be_logged_or_returned(tmp_path, claim, severities):
    report = report_on(write_app(tmp_path, edited(edited(VOLUMES, "WORK", LOOP), CLAIM, claim)))
    assert [finding.severity for finding in report.analysis.findings] == severities


@pytest.mark.parametrize(
    "body",
    [
        "    for page in pages:\n        save_page(page)\n    print(title())",
        "    for page in pages:\n        try:\n            page.write_text('')\n"
        "        except OSError:\n            pass",
    ],
    ids=["in a helper", "in the loop"],
)
def test_an_exception_swallowed_in_a_loop_is_found(tmp_path, body):
    helpers = (
        "def save_page(page):\n    try:\n        page.write_text('')\n    except OSError:\n        pass\n"
    )
    text = f"{helpers}def title():\n    return ''\ndef main(pages):\n{body}\n    print('All pages saved')"
    assert rules(tmp_path / "bug", text) == [RULE]
    assert rules(tmp_path / "twin", edited(text, "pass", "raise")) == []


def test_failed_bookkeeping_does_not_make_a_claim_false(tmp_path):
    assert rules(tmp_path, edited(VOLUMES, "WORK", LOOP).replace("attach(", "record_metric(")) == []


@pytest.mark.parametrize(
    ("bug", "old", "new"),
    [
        ('r = subprocess.run(["ctl", "stop"])\n    print("Workers stopped")', '"])', '"], check=True)'),
        (
            'r = subprocess.run(["make"])\n    print(r.stdout)\n    print("Build succeeded")',
            "print(r.stdout)",
            "r.check_returncode()",
        ),
        (
            'p = subprocess.Popen(["make"])\n    p.wait()\n    print("Build succeeded")',
            "p.wait()",
            "assert p.wait() == 0",
        ),
        ('shell(["make"])', "shell(", "assert not shell("),
    ],
)
def test_an_exit_code_is_dropped_in_other_ways_than_by_a_bare_call(tmp_path, bug, old, new):
    helper = "def shell(argv):\n    return subprocess.run(argv).returncode\n"
    (finding,) = report_on(write_app(tmp_path / "bug", f"{helper}def main():\n    {bug}")).analysis.findings
    assert (finding.title, finding.severity) == ("Exit codes are dropped in main", "medium")
    assert rules(tmp_path / "twin", f"{helper}def main():\n    {edited(bug, old, new)}") == []
