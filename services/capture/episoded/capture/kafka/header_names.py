"""Lets aiokafka read a record with a header name that is not UTF-8.

Kafka accepts one, but aiokafka raises on it and so would never read that partition further. It has no
hook for this, so the class that its fetcher reads batches with is replaced, the first time that such a name appears.
"""

from typing import Any

from aiokafka.consumer import fetcher
from aiokafka.record.default_records import DefaultRecordBatch, _DefaultRecordBatchPy
from aiokafka.record.memory_records import _MemoryRecordsPy


class _Bytes(bytearray):
    def __getitem__(self, index: Any) -> Any:
        item = super().__getitem__(index)
        return _Bytes(item) if isinstance(index, slice) else item

    def decode(self, encoding: str = "utf-8", errors: str = "backslashreplace") -> str:
        return super().decode(encoding, errors)


class _Batch(_DefaultRecordBatchPy):  # type: ignore[misc]
    _buffer: bytearray

    def __iter__(self) -> Any:
        super().__iter__()  # which decompresses
        self._buffer = _Bytes(self._buffer)
        return self


class _Batches(_MemoryRecordsPy):  # type: ignore[misc]
    def next_batch(self) -> Any:
        raw = self._next_slice
        batch = super().next_batch()
        if not isinstance(batch, DefaultRecordBatch):
            return batch
        try:
            list(batch)
        except UnicodeDecodeError:
            return _Batch(raw)
        return DefaultRecordBatch(raw)


def accept_any_header_name() -> None:
    fetcher.MemoryRecords = _Batches
