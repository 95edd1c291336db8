"""A row of another database, as an event."""

from datetime import datetime, timedelta
from hashlib import blake2b, sha256
from typing import Any, NamedTuple

import orjson

from episoded.capture.databases.redaction import redact
from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.payloads import Payload, Unreadable, parse
from episoded.capture.parsing.times import parse_time
from episoded.store.events import Event, Kind, delivery_key

MONITOR, PANDA, BACKFILL = "monitor", "panda", "backfill"
EXECUTIONS = "swf_workflow_executions"
AGENTS = "swf_systemagent"
MESSAGES = "swf_workflow_messages"
STF_FILES = "swf_stf_files"
TF_FILES = "swf_fastmon_files"
SLICES = "swf_tf_slices"
LOGS = "swf_applog"
TASKS = "jedi_tasks"
JOBS = "jobs"  # a job is one row, whichever table holds it


class Row(NamedTuple):
    table: str
    key: str
    """Identifies the row for good: even a monitor that was reset does not reuse it."""
    columns: Payload
    context: Payload
    """What the source knew about the row besides its columns, such as its execution."""

    def identity(self) -> bytes:
        return blake2b(f"{self.table} {self.key}".encode(), digest_size=16).digest()

    def body(self) -> bytes:
        return orjson.dumps(self._asdict(), option=orjson.OPT_SORT_KEYS)

    def name(self, column: str) -> str | None:
        return as_name(self.columns.get(column))

    def text(self, column: str) -> str | None:
        value = self.columns.get(column)
        return (value if isinstance(value, str) else as_name(value)) or None

    def texts(self, column: str) -> list[str] | None:
        value = self.columns.get(column)
        return [name for item in value if (name := as_name(item))] if isinstance(value, list) else None

    def integer(self, column: str) -> int | None:
        value = self.columns.get(column)
        return value if type(value) is int and abs(value) < 2**63 else None

    def object(self, column: str) -> Payload:
        value = self.columns.get(column)
        return value if isinstance(value, dict) else {}

    def time(self, column: str) -> datetime | None:
        """A time with no zone, such as any of PanDA's, is read as UTC."""
        return parse_time(self.columns.get(column))

    def shift(self) -> timedelta:
        """How far ahead the row's times are, if an agent in another time zone posted them."""
        seconds = self.context.get("shift")
        return timedelta(seconds=seconds if type(seconds) is int and abs(seconds) < 2 * 86400 else 0)

    def require(self, value: Any, column: str) -> Any:
        if value is None:
            raise Unreadable(f"a row of {self.table} with no usable {column}")
        return value


def digest_of(body: bytes | None) -> bytes:
    return blake2b(body or b"", digest_size=12).digest()


def as_event(row: Row, body: bytes, source: str, read_at: datetime, first_version: bool) -> Event:
    """The event for one version of a row.

    The key of a first version depends only on its content, so that two readers append it once. The key of
    a later version includes the time, because a row may return to an earlier state.
    """
    key = delivery_key("row", None if first_version else read_at.isoformat(), body=body)
    return Event(source, Kind.ROW, key, read_at, body, row.table)


def from_event(event: Event) -> Row:
    """Raises Unreadable."""
    fields, _ = parse(event.body)
    table, key, columns, context = (fields.get(name) for name in Row._fields)
    if not (isinstance(table, str) and isinstance(key, str)):
        raise Unreadable("a malformed row: it names no table or no key")
    if not (isinstance(columns, dict) and isinstance(context, dict)):
        raise Unreadable(f"a malformed row of {as_name(table)}: it has no columns")
    if reason := as_name(context.get("unreadable")):
        raise Unreadable(f"a row of {as_name(table)}: {reason}")
    return Row(table, key, columns, context)


_KEYS = {
    EXECUTIONS: ("execution_id", "start_time"),
    AGENTS: ("instance_name", "created_at"),
    MESSAGES: ("message_id",),
    STF_FILES: ("file_id",),
    TF_FILES: ("tf_file_id",),
    SLICES: ("id", "created_at"),
    LOGS: ("id", "timestamp"),
    TASKS: ("jeditaskid",),
    JOBS: ("pandaid",),
}


def key_columns(table: str) -> tuple[str, ...]:
    return _KEYS[table]


def make_row(table: str, columns: Payload, context: Payload | None = None) -> Row:
    """A row with these columns, from which credentials have been removed."""
    context, cleaned = context or {}, redact(columns)
    if table == MESSAGES and cleaned != columns:
        content = orjson.dumps(columns.get("message_content"), option=orjson.OPT_SORT_KEYS)
        context = context | {"content_id": sha256(content).hexdigest()[:32]}
    return Row(table, "@".join(str(columns.get(name)) for name in _KEYS[table]), cleaned, context)


def of_execution(execution: Row) -> Payload:
    """The context for the file rows of an execution."""
    return {"execution": as_name(execution.key), "execution_id": execution.name("execution_id")}
