from datetime import date, datetime

import pyarrow as pa
import pytest

from episoded.daemon.commands.export import ExportFormat, command
from episoded.schemas.errors import InputError
from episoded.view.exports.parquet.files import FileWriter, read_batches
from episoded.view.exports.parquet.selection import Selection


@pytest.mark.parametrize(
    ("since", "before", "first", "last"),
    [
        ("2026-03-02T00:00Z", "2026-03-04T00:00Z", 2, 3),
        ("2026-03-02T23:00Z", "2026-03-04T00:01Z", 2, 4),
        ("2026-03-02T00:30+02:00", "2026-03-02T01:00+02:00", 1, 1),
    ],
)
def test_a_period_covers_every_utc_day_that_it_touches(since, before, first, last):
    covered = Selection.covering(datetime.fromisoformat(since), datetime.fromisoformat(before))
    assert covered == Selection(date(2026, 3, first), date(2026, 3, last))


@pytest.mark.parametrize(
    ("format", "options", "problem"),
    [
        ("html", {}, "give its id or run number"),
        ("html", {"episode": "7", "since": "7d"}, "are for --format parquet"),
        ("parquet", {"since": "1d", "before": "2d"}, "must be later than --since"),
        ("parquet", {"since": "soon"}, "is not a time"),
        ("parquet", {"output": "-"}, "a folder"),
        ("parquet", {"store_name": "../up"}, "--store becomes a file name"),
    ],
)
def test_wrong_options_are_refused_before_any_work(format, options, problem):
    with pytest.raises(InputError, match=problem):
        command(ExportFormat(format), **options)


def test_a_column_that_a_view_has_gained_is_null_in_earlier_rows(tmp_path):
    earlier = pa.record_batch({"id": [1], "store": ["main"]})
    with FileWriter(tmp_path / "file", earlier.schema) as writer:
        writer.write(earlier)
    schema = pa.schema({"id": pa.int64(), "new": pa.string(), "store": pa.string()})
    (batch,) = read_batches(tmp_path / "file", schema)
    assert batch.to_pylist() == [{"id": 1, "new": None, "store": "main"}]
