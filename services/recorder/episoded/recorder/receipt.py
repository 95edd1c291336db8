"""One delivery of one message to a handler."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from types import TracebackType
from typing import Any, Literal, Protocol, Self

from episoded.recorder.buffer import Record


class _Frame(Protocol):
    @property
    def body(self) -> Any: ...


class _KafkaRecord(Protocol):
    @property
    def value(self) -> Any: ...


Message = bytes | bytearray | memoryview | str | Mapping[str, Any] | _Frame | _KafkaRecord
"""A body as it was sent, an object that holds one, or a parsed message with a `message_id`."""

Outcome = Literal["received", "handled", "failed"]

_LONGEST_ERROR = 2000
_LONGEST_BODY = 1 << 20
_current: ContextVar["Receipt | None"] = ContextVar("episoded_receipt", default=None)


def current_receipt() -> "Receipt | None":
    """The receipt of the message that this thread or task is handling."""
    return _current.get()


def body_of(message: Message) -> bytes:
    if isinstance(message, bytes):
        return message
    if isinstance(message, bytearray | memoryview):
        return bytes(message)
    if isinstance(message, str):
        return message.encode(errors="replace")
    if isinstance(message, Mapping):
        return json.dumps(dict(message)).encode()
    return body_of((message.body if hasattr(message, "body") else message.value) or b"")


def reference_to(message: Message) -> tuple[str, str]:
    """How records name a message: ("id", its own id) or ("sha256", the hash of its body)."""
    if isinstance(message, bytes):
        return "sha256", hashlib.sha256(message).hexdigest()
    if isinstance(message, Mapping):
        own_id = message.get("message_id")
        if own_id not in (None, ""):
            return "id", str(own_id)
    return reference_to(body_of(message))


def copy_of(message: Message) -> str | None:
    """The body as text, to record for a queue's message, which capture cannot see. None if too long or binary."""
    body = body_of(message)
    try:
        return body.decode() if len(body) <= _LONGEST_BODY else None
    except UnicodeDecodeError:
        return None


def origin_of(message: Message) -> tuple[Any, Any]:
    """The namespace and the sender that a body names, each None where it names none."""
    try:
        fields = json.loads(body_of(message))
        return fields.get("namespace") or None, fields.get("sender")
    except Exception:
        return None, None


def describe(error: BaseException | str) -> str:
    try:
        text = error if isinstance(error, str) else f"{type(error).__name__}: {error}".removesuffix(": ")
    except Exception:
        text = type(error).__name__
    # Lone surrogates, as in an undecodable file name, would make the record invalid JSON text.
    return text[:_LONGEST_ERROR].encode(errors="backslashreplace").decode()


class Receipt:
    """Reports `received` on entry and the outcome on exit. Use it with `with` or `async with`."""

    def __init__(
        self,
        put: Callable[[Record, str], None],
        receipt_id: str,
        reference: tuple[str, str] | None,
        fields: Record,
        outcome: Outcome,
    ) -> None:
        self.reference = reference
        self._put = put
        self._id = receipt_id
        self._record = fields
        self._outcome = outcome
        self._error: str | None = None
        self._finished = False
        self._outer: Receipt | None = None

    def handled(self, *, at: float | None = None) -> None:
        """The agent acted on the message. This does not replace an earlier failure."""
        self._change("handled", at)

    def ignored(self) -> None:
        """The agent looked at the message and did not act. This does not replace an earlier failure."""
        self._change("received", None)

    def failed(self, error: BaseException | str, *, at: float | None = None) -> None:
        """Handling went wrong. The first error is kept, since later ones tend to follow from it."""
        self._error = self._error or describe(error)
        self._change("failed", at)

    def begin(self, *, at: float | None = None) -> None:
        """With `finish`, for handling that does not fit in one block. `at` is in seconds since the epoch."""
        if self.reference is not None:
            form, name = self.reference
            self._record = {
                "msg_type": "message_consumed",
                "timestamp": at or time.time(),
                "receipt_id": self._id,
                f"consumed_{form}": name,
                "outcome": "received",
                **self._record,
            }
            self._put(self._record, self._id)

    def finish(self, *, at: float | None = None) -> None:
        self._finished = True
        if "timestamp" in self._record:
            ended = max(at or time.time(), self._record["timestamp"])
            record = {**self._record, "outcome": self._outcome, "finished_at": ended}
            if self._error is not None:
                record["error"] = self._error
            self._put(record, self._id)

    def become_current(self) -> None:
        """Make this message the cause of what this thread or task sends, until `cease_current`."""
        self._outer = _current.get()
        _current.set(self)

    def cease_current(self) -> None:
        _current.set(self._outer)

    def _change(self, outcome: Outcome, at: float | None) -> None:
        if self._outcome not in (outcome, "failed"):
            self._outcome = outcome
            if self._finished:
                self.finish(at=at)

    def __enter__(self) -> Self:
        self.begin()
        self.become_current()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.cease_current()
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            self.failed(error)
        self.finish()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.__exit__(kind, error, trace)
