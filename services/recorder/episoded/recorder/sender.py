"""The thread that sends records from the buffer to the transport, and adds heartbeats."""

import asyncio
import inspect
import json
import logging
import threading
import time
from collections.abc import Awaitable
from contextlib import suppress
from datetime import UTC, datetime

from episoded.recorder.buffer import Buffer, Record
from episoded.recorder.transports import Refused, Transport

log = logging.getLogger("episoded.recorder")

_BATCH_RECORDS = 500
_BATCH_BYTES = 512 * 1024
# Long enough for a quick handler's two receipts to merge, and for batches to form.
_LINGER_SECONDS = 0.02
_LONGEST_RETRY_SECONDS = 1.0
_ASYNC_TRANSPORT_SECONDS = 30.0


class RecordSender:
    def __init__(
        self, transport: Transport, buffer: Buffer, identity: Record, heartbeat_seconds: float | None
    ) -> None:
        self.transport = transport
        self.connected = True
        self.sends_heartbeats = True
        self.subscriptions: list[str] | None = None
        self._buffer = buffer
        self._identity = identity
        self._heartbeat_seconds = heartbeat_seconds
        self._thread = threading.Thread(target=self._run, name="episoded-recorder", daemon=True)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._work = threading.Event()
        self._progress = threading.Condition()
        self._batch: list[bytes] = []
        self._last_heartbeat = 0.0
        self._reported_drops = 0
        self._failures = 0
        self._stopping = False

    def start(self) -> None:
        with suppress(RuntimeError):
            self._loop = asyncio.get_running_loop()
        self._last_heartbeat = time.monotonic()
        self._thread.start()

    def wake(self) -> None:
        if not self._work.is_set():
            self._work.set()

    def heartbeat(self) -> Record:
        return {
            "msg_type": "agent_heartbeat",
            "timestamp": time.time(),
            "connected": self.connected,
            "dropped_records": self._buffer.dropped,
            "subscriptions": self.subscriptions,
        }

    def flush(self, timeout: float) -> bool:
        with self._progress:
            return self._progress.wait_for(lambda: not self._has_work(), timeout)

    def stop(self, timeout: float) -> bool:
        """Send the remaining records, for at most `timeout` seconds. Returns whether all were sent."""
        deadline = time.monotonic() + timeout
        flushed = self.flush(timeout)
        self._stopping = True
        self.wake()
        self._thread.join(max(0.0, deadline - time.monotonic()))
        if not flushed:
            log.warning("%d records were not delivered before exit", len(self._buffer) + len(self._batch))
        return flushed

    def _has_work(self) -> bool:
        return bool(self._batch or len(self._buffer) or self._buffer.dropped > self._reported_drops)

    def _until_heartbeat(self) -> float:
        if self._heartbeat_seconds is None:
            return 3600.0
        return self._last_heartbeat + self._heartbeat_seconds - time.monotonic()

    def _run(self) -> None:
        while not self._stopping:
            self._work.clear()
            if not self._has_work():
                self._work.wait(self._until_heartbeat())
            if 0 < len(self._buffer) < _BATCH_RECORDS:
                time.sleep(_LINGER_SECONDS)
            try:
                self._deliver()
            except (Exception, asyncio.CancelledError) as error:
                self._failures += 1
                # The first failure is often just an idle connection that the broker has closed.
                if self._failures == 2:
                    log.warning("records cannot be delivered, and wait in the buffer: %r", error)
                time.sleep(min(_LONGEST_RETRY_SECONDS, 0.05 * self._failures))
            else:
                self._failures = 0
            with self._progress:
                self._progress.notify_all()
        with suppress(Exception):
            self._finish(getattr(self.transport, "close", lambda: None)())

    def _deliver(self) -> None:
        if self._until_heartbeat() <= 0:
            self._last_heartbeat = time.monotonic()
            if self.sends_heartbeats:
                self._buffer.put(self.heartbeat(), "heartbeat", essential=True)
        # Dropped records are reported before the backlog is sent, so that the daemon gives the verdict `unknown`,
        # not `unconsumed`, where a receipt is missing.
        if self._buffer.dropped > self._reported_drops:
            heartbeat = self.heartbeat()
            self._send(self._encode([heartbeat]))
            self._reported_drops = heartbeat["dropped_records"]
        with self._progress:
            self._batch = self._batch or self._encode(self._buffer.take(_BATCH_RECORDS, _BATCH_BYTES))
        self._buffer.count_dropped(self._send(self._batch))
        self._batch = []

    def _send(self, batch: list[bytes]) -> int:
        """Returns how many records were permanently refused. A refused batch is halved until they are found."""
        try:
            if batch:
                self._finish(self.transport(batch))
        except Refused as error:
            if len(batch) > 1:
                return self._send(batch[: len(batch) // 2]) + self._send(batch[len(batch) // 2 :])
            log.warning("a record of %d bytes was refused: %s", len(batch[0]), error)
            return 1
        return 0

    def _finish(self, result: object) -> None:
        if not inspect.isawaitable(result):
            return
        if self._loop is not None and self._loop.is_running():
            asyncio.run_coroutine_threadsafe(_wait(result), self._loop).result(_ASYNC_TRANSPORT_SECONDS)
        else:
            asyncio.run(_wait(result))

    def _encode(self, records: list[Record]) -> list[bytes]:
        lines = []
        for record in records:
            fields = {key: value for key, value in record.items() if value is not None}
            try:
                for key in fields.keys() & ("timestamp", "finished_at"):
                    fields[key] = datetime.fromtimestamp(fields[key], UTC).isoformat(timespec="microseconds")
                lines.append(json.dumps(fields | self._identity, separators=(",", ":"), default=str).encode())
            except (TypeError, ValueError, OverflowError, OSError):
                self._buffer.count_dropped(1)
        return lines


async def _wait(result: Awaitable[object]) -> None:
    await result
