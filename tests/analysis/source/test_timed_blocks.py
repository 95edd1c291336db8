import pytest

from tests.support.source_projects import edited, report_on, rules_of, write_app

TIMED = """
async def set_up():
    await asyncio.sleep(120)

async def main():
    async with asyncio.timeout(60):
        await set_up()
"""


def test_a_timed_block_must_outlast_the_work_that_it_awaits(tmp_path):
    assert rules_of(report_on(write_app(tmp_path / "bug", TIMED))) == ["timeout-shorter-than-child"]
    assert rules_of(report_on(write_app(tmp_path / "twin", edited(TIMED, "60", "600")))) == []


CAPPED = """
async def store():
    {work}

async def main():
    {around}
        async with asyncio.timeout(3):
            await store()
    {after}
"""
LIMITED = "await asyncio.wait_for(save(), 30)"


@pytest.mark.parametrize(
    ("work", "around", "after", "severity"),
    [
        (LIMITED, "try:", "except TimeoutError: return 503", "low"),
        (LIMITED, "with suppress(OSError):", "", "low"),
        (LIMITED, "try:", "finally: pass", "high"),
        (LIMITED + "; await asyncio.sleep(10)", "try:", "except TimeoutError: return 503", "high"),
    ],
)
def test_a_handled_cap_on_a_longer_limit_is_low(tmp_path, work, around, after, severity):
    report = report_on(write_app(tmp_path, CAPPED.format(work=work, around=around, after=after)))
    assert [finding.severity for finding in report.analysis.findings] == [severity]
