"""For the real recordings, every public view gives the rows that the released program gave."""

import sys

import pytest

from tests.released import view_rows
from tests.released.view_rows import MAX_WHOLE_ROWS, describe, difference

few_and_many = pytest.mark.parametrize("count", [3, MAX_WHOLE_ROWS + 1])


@pytest.mark.parametrize("scenario", view_rows.SCENARIOS)
async def test_the_views_give_the_released_rows(scenario, new_database):
    saved = view_rows.load()
    url, monitor_url = new_database(), new_database(migrated=False)
    found = {
        stage: await view_rows.differences(saved[stage], url)
        async for stage in scenario(sys.executable, url, monitor_url)
    }
    report = [f"[{stage}] {text}" for stage, texts in found.items() for text in texts]
    assert found
    assert not report, "\n".join(report)


def numbered(count):
    return [{"position": number, "sender": f"agent-{number}"} for number in range(count)]


@few_and_many
def test_a_changed_value_is_reported_with_its_column_and_row(count):
    rows = numbered(count)
    rows[1]["sender"] = "other"
    text = difference(describe(numbered(count)), rows)
    assert text.startswith("other values in sender\n")
    assert 'now: {"position": 1, "sender": "other"}' in text


@few_and_many
def test_a_missing_row_a_doubled_row_and_swapped_values_are_reported(count):
    saved, rows = describe(numbered(count)), numbered(count)
    assert difference(saved, rows) is None
    assert difference(saved, rows[1:]).startswith(f"{count - 1} rows instead of {count}")
    assert difference(saved, rows + rows[:1]).startswith(f"{count + 1} rows instead of {count}")
    rows[0]["sender"], rows[1]["sender"] = rows[1]["sender"], rows[0]["sender"]
    assert "in other combinations" in difference(saved, rows)
