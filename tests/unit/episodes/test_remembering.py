from episoded.capture.databases.rows import EXECUTIONS, JOBS, TASKS, Row
from episoded.episodes.external.remembering import remembered, supersedes


def row(table, context=None, **columns):
    return Row(table, "1", columns, context or {})


def test_files_that_went_one_by_one_are_all_kept():
    versions = [row(JOBS, inputs=["b"]), row(JOBS, inputs=["a", "b"], outputs=["o"])]
    assert remembered(row(JOBS), versions).columns == {"inputs": ["a", "b"], "outputs": ["o"]}
    assert not supersedes(*versions)
    assert supersedes(*reversed(versions))


def test_a_retry_does_unset_the_end_and_the_error_of_a_task():
    failed = row(TASKS, status="failed", endtime="1", errordialog="no site", taskname="t")
    assert remembered(row(TASKS, status="running"), [failed]).columns == {
        "status": "running",
        "taskname": "t",
    }
    assert "errordialog" not in remembered(row(TASKS, status="failed", endtime="2"), [failed]).columns
    assert remembered(row(TASKS, status="failed", endtime="1"), [failed]) == failed


def test_a_time_zone_that_was_learnt_from_deleted_messages_is_kept():
    shifted = row(EXECUTIONS, {"shift": 14400}, status="running", end_time="1")
    merged = remembered(row(EXECUTIONS, status="running", end_time=None), [shifted])
    assert (merged.context, merged.columns["end_time"]) == ({"shift": 14400}, None)
