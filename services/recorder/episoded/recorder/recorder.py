"""The recorder that an agent holds."""

import asyncio
import atexit
import itertools
import math
import os
import socket
import sys
import threading
import time
from collections.abc import Hashable, Iterable
from types import TracebackType
from typing import Any, Self

from episoded.recorder.buffer import Buffer, Record
from episoded.recorder.receipt import (
    Message,
    Outcome,
    Receipt,
    body_of,
    copy_of,
    current_receipt,
    describe,
    reference_to,
)
from episoded.recorder.sender import RecordSender, log
from episoded.recorder.transports import Transport, transport_for


def is_queue(destination: str | None) -> bool:
    return destination is not None and destination.startswith("/queue/")


class Recorder:
    """Reports one agent session. Only the constructor raises, and only `flush` and `exit` wait.

    Every other method just adds to a bounded buffer, so it suits any thread and any event loop.
    Times given as `at` are seconds since the epoch; the default is now.
    """

    def __init__(
        self,
        name: str,
        *,
        namespace: str | None,
        transport: Transport | str,
        kind: str | None = None,
        subscriptions: Iterable[str] = (),
        heartbeat_seconds: float | None = 10.0,
        max_records: int = 50_000,
        max_bytes: int = 32 << 20,
        exit_timeout: float = 5.0,
    ) -> None:
        if not name:
            raise ValueError("name must be the name that the agent sends as `sender`")
        if heartbeat_seconds is not None and not 0 < heartbeat_seconds < math.inf:
            raise ValueError("heartbeat_seconds must be above 0, or None for no heartbeats")
        self.name = name
        self.namespace = namespace
        self._buffer = Buffer(max_records, max_bytes)
        self._sender = RecordSender(
            transport_for(transport) if isinstance(transport, str) else transport,
            self._buffer,
            {"sender": name, "namespace": namespace},
            heartbeat_seconds,
        )
        self._start_record: Record = {
            "msg_type": "agent_started",
            "kind": kind,
            "hostname": socket.gethostname(),
            "heartbeat_seconds": heartbeat_seconds,
        }
        self._first_start = threading.Lock()
        self._subscriptions = [subscriptions] if isinstance(subscriptions, str) else list(subscriptions)
        self._exit_timeout = exit_timeout
        self._session_id = os.urandom(8).hex()
        self._serial = itertools.count(1)
        self._process: int | None = None
        self._exited = False
        self._warned = False

    @property
    def dropped_records(self) -> int:
        return self._buffer.dropped

    def start(self, *, pid: int | None = None, at: float | None = None) -> Self:
        """Announce the agent and begin heartbeats. The first record does this if nothing else has."""
        if self._first_start.acquire(blocking=False):
            self._process = os.getpid()
            now = {"timestamp": at or time.time(), "pid": pid or self._process}
            listening = {"subscriptions": list(self._subscriptions) or None}
            self._put(self._start_record | now | listening, essential=True)
            atexit.register(self._exit_with_interpreter)
            try:
                self._sender.start()
            except RuntimeError as error:
                self._exited = True
                log.warning("nothing is recorded, because no thread could be started: %s", error)
        return self

    def subscribed(self, *destinations: str) -> None:
        """Add to the destinations that the agent is known to listen on."""
        new = [name for name in dict.fromkeys(destinations) if name not in self._subscriptions]
        self._subscriptions += new
        if new and self._process is not None:
            self._sender.subscriptions = list(self._subscriptions)
            self.heartbeat()

    def consume(
        self,
        message: Message,
        *,
        destination: str | None = None,
        queue: bool | None = None,
        outcome: Outcome = "handled",
    ) -> Receipt:
        """A context manager around the handling of a message.

        `outcome` is reported if the block does not raise. Give the `destination` of a queue's message, so
        that its body is recorded too; `queue` is for a queue whose name does not begin with /queue/.
        """
        fields: Record = {}
        try:
            reference = reference_to(message)
            if is_queue(destination) if queue is None else queue:
                fields = {"destination": destination, "body": copy_of(message)}
        except Exception as error:
            reference = None
            self._drop_unrecordable(error)
        return Receipt(self._put, f"{self._session_id}-{next(self._serial)}", reference, fields, outcome)

    def sent(
        self,
        destination: str,
        message: Message,
        *,
        caused_by: Receipt | Message | None = None,
        queue: bool | None = None,
        at: float | None = None,
        error: BaseException | str | None = None,
    ) -> None:
        """Report a message that the agent has sent, or with `error`, has failed to send.

        Its cause is by default the message being handled.
        """
        try:
            record = {"msg_type": "message_sent", "timestamp": at or time.time(), "destination": destination}
            record["sent_sha256"] = reference_to(body_of(message))[1]
            if is_queue(destination) if queue is None else queue:
                record["body"] = copy_of(message)
            if error is not None:
                record |= {"outcome": "failed", "error": describe(error)}
            cause = current_receipt() if caused_by is None else caused_by
            if isinstance(cause, Receipt):
                if error is None:
                    cause.handled(at=at)
                reference = cause.reference
            else:
                reference = None if cause is None else reference_to(cause)
            if reference is not None:
                record[f"caused_by_{reference[0]}"] = reference[1]
        except Exception as error:
            self._drop_unrecordable(error)
        else:
            self._put(record)

    def task_submitted(
        self,
        task_id: str | int,
        *,
        run_id: str | int | None = None,
        execution_id: str | None = None,
        task_name: str | None = None,
        site: str | None = None,
    ) -> None:
        """Tie a workload manager's task to a run or an execution; give at least one of the two."""
        if receipt := current_receipt():
            receipt.handled()
        self._put(
            {
                "msg_type": "task_submitted",
                "timestamp": time.time(),
                "task_id": str(task_id),
                "run_id": None if run_id is None else str(run_id),
                "execution_id": execution_id,
                "task_name": task_name,
                "site": site,
            }
        )

    def heartbeat(self, *, connected: bool | None = None) -> None:
        """Send a heartbeat now. Pass `connected` when the agent's own bus connection drops or returns."""
        changed = connected not in (None, self._sender.connected)
        if changed:
            self._sender.connected = bool(connected)
        self._put(self._sender.heartbeat(), None if changed else "heartbeat", essential=True)

    def pause_heartbeats(self, paused: bool) -> None:
        """For a recorder that reports on another process: pause while that process is stopped."""
        self._sender.sends_heartbeats = not paused

    def count_dropped(self, count: int) -> None:
        """Report records that were lost before they reached this recorder."""
        self.start()
        self._buffer.count_dropped(count)
        self._sender.wake()

    def flush(self, timeout: float = 5.0) -> bool:
        """Wait until everything recorded so far is delivered. Returns whether it was."""
        return self._sender.flush(timeout)

    def exit(
        self, exit_code: int | None = 0, *, signal: str | None = None, reason: str | None = None
    ) -> bool:
        """Report the agent's exit and send the remaining records. Returns whether all were sent in time."""
        self.start()
        if self._exited or self._process != os.getpid():
            return self.flush(0)
        exit_fields = {"exit_code": None if signal else exit_code, "signal": signal, "reason": reason}
        self._sender.sends_heartbeats = False
        self._put({"msg_type": "agent_exited", "timestamp": time.time(), **exit_fields}, essential=True)
        self._exited = True
        atexit.unregister(self._exit_with_interpreter)
        return self._sender.stop(self._exit_timeout)

    async def aflush(self, timeout: float = 5.0) -> bool:
        return await asyncio.to_thread(self.flush, timeout)

    async def aexit(
        self, exit_code: int | None = 0, *, signal: str | None = None, reason: str | None = None
    ) -> bool:
        return await asyncio.to_thread(self.exit, exit_code, signal=signal, reason=reason)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.exit(**_exit_fields(error))

    async def __aenter__(self) -> Self:
        return self.start()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self.aexit(**_exit_fields(error))

    def _put(self, record: Record, key: Hashable = None, *, essential: bool = False) -> None:
        if self._process is None:
            self.start(at=record["timestamp"])
        if not self._exited:
            self._buffer.put(record, key, essential=essential)
            self._sender.wake()

    def _drop_unrecordable(self, error: Exception) -> None:
        self.count_dropped(1)
        if not self._warned:
            self._warned = True
            log.warning("a message cannot be recorded; pass its body as bytes or text: %r", error)

    def _exit_with_interpreter(self) -> None:
        # An exit handler can see an uncaught exception, but not the code that was given to sys.exit.
        error = getattr(sys, "last_value", None)
        self.exit(
            **(_exit_fields(error) if error else {"exit_code": None, "reason": "the interpreter exited"})
        )


def _exit_fields(error: BaseException | None) -> dict[str, Any]:
    if error is None:
        return {"exit_code": 0}
    if isinstance(error, KeyboardInterrupt):
        return {"signal": "SIGINT"}
    if isinstance(error, asyncio.CancelledError):
        return {"exit_code": 0, "reason": "cancelled"}
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return {"exit_code": int(error.code or 0)}
    return {"exit_code": 1, "reason": describe(error)}
