"""The buffer between the agent's threads, which add records, and the thread that sends them."""

import threading
from collections.abc import Hashable
from itertools import islice
from typing import Any

Record = dict[str, Any]

_RECORD_BYTES = 400


def _size_of(record: Record) -> int:
    if "body" not in record and "error" not in record:
        return _RECORD_BYTES
    return _RECORD_BYTES + len(record.get("body") or "") + len(record.get("error") or "")


class Buffer:
    """A queue with a bound on records and on bytes. A record that does not fit is dropped and counted."""

    def __init__(self, max_records: int, max_bytes: int) -> None:
        self._max_records = max_records
        self._max_bytes = max_bytes
        # Re-entrant, because a signal handler may record while its own thread holds the lock.
        self._lock = threading.RLock()
        self._records: dict[Hashable, Record] = {}
        self._bytes = 0
        self.dropped = 0

    def __len__(self) -> int:
        return len(self._records)

    def put(self, record: Record, key: Hashable = None, *, essential: bool = False) -> None:
        """Add a record, replacing a waiting one with the same key. An essential record is never dropped."""
        size = _size_of(record)
        with self._lock:
            earlier = self._records.get(key)
            if earlier is not None:
                size -= _size_of(earlier)
            elif not essential and (
                len(self._records) >= self._max_records or self._bytes + size > self._max_bytes
            ):
                self.dropped += 1
                return
            self._records[object() if key is None else key] = record
            self._bytes += size

    def take(self, max_records: int, max_bytes: int) -> list[Record]:
        """Remove the oldest records, up to the limits; at least one if there is any."""
        taken: list[Record] = []
        with self._lock:
            for key, record in list(islice(self._records.items(), max_records)):
                size = _size_of(record)
                max_bytes -= size
                if taken and max_bytes < 0:
                    break
                taken.append(self._records.pop(key))
                self._bytes -= size
        return taken

    def count_dropped(self, count: int) -> None:
        with self._lock:
            self.dropped += count
