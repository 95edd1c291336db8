"""Fills in what a row's latest version lacks because its source has forgotten it. Pure.

PanDA and the monitor delete old rows one table at a time, and a column or the right to read it may go too. A row
that is read after that has less in it, though nothing has happened to the thing that it describes.
"""

from collections.abc import Sequence
from typing import Any

from episoded.capture.databases import rows
from episoded.capture.databases.monitor.states import OUTCOMES
from episoded.capture.databases.panda.states import FINAL_TASK
from episoded.capture.databases.rows import Row
from episoded.episodes.decoding.panda_rows import FINAL_JOB

# These are gathered from another table, whose rows may go one by one.
_LISTS = {rows.JOBS: ("inputs", "outputs"), rows.EXECUTIONS: ("runs",), rows.AGENTS: ("subscriptions",)}
# These are never unset once they have a value, so a null means that it was forgotten.
_NEVER_UNSET = {
    rows.EXECUTIONS: ("run_state", "parameter_values", "namespace", "executed_by"),
    rows.TASKS: ("taskname", "processingtype", "campaign", "username"),
    rows.JOBS: ("jobname",),
    rows.STF_FILES: ("metadata",),
    rows.TF_FILES: ("metadata",),
    rows.SLICES: ("metadata",),
    rows.LOGS: ("levelname", "message"),
}
_STATUS_COLUMNS = {rows.TASKS: ("status", FINAL_TASK), rows.JOBS: ("jobstatus", FINAL_JOB)}


def remembered(latest: Row, earlier: Sequence[Row]) -> Row:
    """`earlier` is newest first."""
    columns, context = dict(latest.columns), dict(latest.context)
    for row in earlier:
        columns |= _forgotten_values(row, latest._replace(columns=columns))
        for name in _LISTS.get(row.table, ()):
            if items := _forgotten_items(row, columns, name):
                # Run numbers are integers, and the others are text.
                columns[name] = sorted(
                    items | _items(columns, name), key=lambda item: (str(type(item)), item)
                )
        context = row.context | context
    if _lost_its_runs_after_ending(latest, earlier):
        columns["unread"] = next(row for row in earlier if row.columns.get("runs")).columns.get("unread")
    return latest._replace(columns=columns, context=context)


def supersedes(later: Row, earlier: Row) -> bool:
    """Whether `later` has everything that `earlier` could fill in, whichever version comes after both."""
    return (
        _ending(earlier) in (None, _ending(later))
        and not _forgotten_values(earlier, later)
        and not any(_forgotten_items(earlier, later.columns, name) for name in _LISTS.get(earlier.table, ()))
        and earlier.context.keys() <= later.context.keys()
    )


def _forgotten_values(earlier: Row, later: Row) -> dict[str, Any]:
    # The monitor's rows list every column that could be read. PanDA's leave out nulls too, and a retry does unset
    # times and errors, so there an absent column was forgotten only if both versions tell of the same ending.
    absent_is_forgotten = earlier.table not in _STATUS_COLUMNS or _same_ending(earlier, later)
    never_unset = _NEVER_UNSET.get(earlier.table, ())
    return {
        name: value
        for name, value in earlier.columns.items()
        if (absent_is_forgotten and name not in later.columns)
        or (name in never_unset and value and not later.columns.get(name))
    }


def _ending(row: Row) -> tuple[str | None, ...] | None:
    """The final status of a task or job, and when it was reached."""
    column, final = _STATUS_COLUMNS.get(row.table, ("", frozenset()))
    status = row.name(column)
    return (status, row.text("endtime"), row.text("statechangetime")) if status in final else None


def _same_ending(earlier: Row, later: Row) -> bool:
    before, after = _ending(earlier), _ending(later)
    return bool(before and after and all(new in (None, old) for old, new in zip(before, after, strict=True)))


def _items(columns: dict[str, Any], name: str) -> set[str | int]:
    value = columns.get(name)
    return {item for item in value if isinstance(item, str | int)} if isinstance(value, list) else set()


def _forgotten_items(earlier: Row, later: dict[str, Any], name: str) -> set[str | int]:
    return _items(earlier.columns, name) - _items(later, name)


def _lost_its_runs_after_ending(latest: Row, earlier: Sequence[Row]) -> bool:
    """An execution's files are found by its runs. Without them, files that were read in full would count as unread."""
    with_runs = next((row for row in earlier if row.columns.get("runs")), None)
    return (
        latest.table == rows.EXECUTIONS
        and not latest.columns.get("runs")
        and with_runs is not None
        and (with_runs.name("status") or "").lower() in OUTCOMES
    )
