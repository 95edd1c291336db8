import pytest

from tests.support.source_projects import edited, report_on, rules_of, write_app

JOB = """
class Job:
    def __init__(self):
        self.run_id = None

    def work(self):
        self.run_id = "r1"

    def start(self):
        thread = threading.Thread(target=self.work)
        thread.start()
        print(self.run_id)
"""


def test_an_attribute_read_before_the_thread_sets_it_is_a_race(tmp_path):
    assert rules_of(report_on(write_app(tmp_path, JOB))) == ["read-before-background-write"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("print(", "thread.join()\n        print("),
        ("print(", "if self.run_id:\n            print("),
        ("self.run_id = None", 'self.run_id = "r0"'),
        ("thread.start()", 'self.run_id = "r0"\n        thread.start()'),
    ],
)
def test_an_attribute_that_is_awaited_tested_or_already_set_is_no_race(tmp_path, old, new):
    assert rules_of(report_on(write_app(tmp_path, edited(JOB, old, new)))) == []
