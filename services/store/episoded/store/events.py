"""An event: one row of the log."""

import base64
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import orjson

# These sources bring history. Live watermarks do not apply to them: a SETTLE event passes their deadlines.
# An exported event comes back with its first source after a colon, as in "import:kafka".
PAST_SOURCES = ("import", "backfill")


class Kind(StrEnum):
    MESSAGE = "message"  # whatever crossed the bus, records included
    ROW = "row"  # a row read from another database
    NOTIFICATION = "notification"  # a broker announced that a client or a subscription came or went
    GROUP = "group"  # a consumer group's committed offsets or members changed, or it could not be read
    GAP = "gap"  # the source was blind
    WATERMARK = "watermark"  # the source had delivered all that it held at `received_at`
    SETTLE = "settle"  # an import or backfill is complete, so its deadlines have passed
    SOURCES = "sources"  # which live sources are configured
    PROFILE = "profile"
    SCHEMA = "schema"  # of Avro or Protobuf bodies
    ACK = "ack"
    MUTE = "mute"
    RESEND = "resend"  # an operator has a message published again
    SUMMARY = "summary"  # what stays of episodes whose events were archived
    REMNANT = "remnant"  # what archived events showed of agents and consumers, on which later events rest
    SET_ASIDE = "set_aside"  # never in the log: it stands in for an event that cannot be projected


class Event(NamedTuple):
    source: str
    kind: str
    key: bytes
    received_at: datetime
    body: bytes | None
    destination: str | None = None
    headers: str | None = None  # from `encode_headers`
    broker_at: datetime | None = None
    origin: str | None = None  # a JSON object
    position: int = 0  # given by the log

    @property
    def live(self) -> bool:
        return not self.source.startswith(PAST_SOURCES)

    def fields(self) -> Any:
        """The body of an event that was made by `note`."""
        return orjson.loads(self.body or b"{}")


def delivery_key(*parts: object, body: bytes | None = None) -> bytes:
    """Equal for two deliveries of one thing, which makes the append idempotent."""
    named = ascii(parts).encode()
    return hashlib.sha256(named + b"-" if body is None else named + b"+" + body).digest()[:16]


def note(source: str, kind: Kind, at: datetime, /, **fields: object) -> Event:
    """An event that episoded itself produces, such as a watermark. The fields are its JSON body."""
    body = orjson.dumps(fields)
    return Event(source, kind, delivery_key(source, str(kind), at.isoformat(), body=body), at, body)


def encode_headers(headers: Iterable[tuple[str, str | bytes | None]]) -> str:
    """Headers as a JSON object that jsonb accepts, with null, binary and repeated values kept."""
    grouped: dict[str, list[object]] = {}
    for name, value in headers:
        grouped.setdefault(storable(name), []).append(encode_value(value))
    return orjson.dumps(
        {name: seen[0] if len(seen) == 1 else seen for name, seen in grouped.items()}
    ).decode()


def encode_value(value: str | bytes | None) -> object:
    if value is None:
        return None
    raw = value.encode(errors="surrogatepass") if isinstance(value, str) else value
    try:
        if b"\0" not in raw:
            return raw.decode()
    except UnicodeDecodeError:
        pass
    return {"base64": base64.b64encode(raw).decode()}


def decode_value(value: object) -> bytes | None:
    """Undoes `encode_value`. None for a null, and for what it never gives, such as a number in a recording."""
    if isinstance(value, str):
        return value.encode()
    if isinstance(value, dict) and value.keys() == {"base64"}:
        with suppress(TypeError, ValueError):
            return base64.b64decode(value["base64"], validate=True)
    return None


def storable(text: str) -> str:
    """Text that PostgreSQL accepts: NUL and lone surrogates become U+FFFD."""
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return text.replace("\0", "\ufffd")
