from tests.support.source_projects import mended, report_on, rules_of, write_app

TIMED = """
async def set_up():
    await asyncio.sleep(120)

async def main():
    async with asyncio.timeout(60):
        await set_up()
"""


def test_a_timed_block_must_outlast_the_work_that_it_awaits(tmp_path):
    assert rules_of(report_on(write_app(tmp_path / "bug", TIMED))) == ["timeout-shorter-than-child"]
    assert rules_of(report_on(write_app(tmp_path / "twin", mended(TIMED, "60", "600")))) == []
