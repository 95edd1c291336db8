"""Writes and reads one Parquet file, in bounded memory."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

ROWS_AT_ONCE = 500
_ROW_GROUP_BYTES = 8 << 20
_STAMP = b"episoded"


class Stamp(NamedTuple):
    """In the metadata of each of our files."""

    store_id: str
    masks: list[str]
    """Those that were applied to all of its rows."""

    def on(self, schema: pa.Schema) -> pa.Schema:
        return schema.with_metadata({_STAMP: orjson.dumps(self._asdict())})

    @classmethod
    def of(cls, path: Path) -> Self | None:
        """None for a file that is not ours, or is damaged."""
        with path.open("rb") as file:
            try:
                fields = orjson.loads(pq.read_schema(file).metadata[_STAMP])
                return cls(fields["store_id"], fields["masks"])
            except (OSError, ValueError, KeyError, TypeError):
                return None


class FileWriter:
    """A context manager. The file is on disk when it ends."""

    def __init__(self, path: Path, schema: pa.Schema) -> None:
        self._file = path.open("wb")
        self._writer = pq.ParquetWriter(self._file, schema, compression="zstd")
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0

    def write(self, batch: pa.RecordBatch) -> None:
        self._waiting.append(batch)
        self._waiting_bytes += batch.nbytes
        if self._waiting_bytes >= _ROW_GROUP_BYTES:
            self._write_row_group()

    def _write_row_group(self) -> None:
        if self._waiting:
            self._writer.write_table(pa.Table.from_batches(self._waiting))
        self._waiting, self._waiting_bytes = [], 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        with self._file:
            with self._writer:
                if error_type is None:
                    self._write_row_group()
            self._file.flush()
            os.fsync(self._file.fileno())


def read_batches(path: Path, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    """The schema's columns. One that a view has gained since the file was written is null."""
    with path.open("rb") as file:
        parquet = pq.ParquetFile(file)
        names = [name for name in schema.names if name in parquet.schema_arrow.names]
        for group in range(parquet.num_row_groups):
            rows = parquet.read_row_group(group, names, use_threads=False)
            columns = [
                rows[each.name] if each.name in names else pa.nulls(len(rows), each.type) for each in schema
            ]
            yield from pa.Table.from_arrays(columns, schema=schema).to_batches(10 * ROWS_AT_ONCE)
