"""A record that was saved as named fields: a JSON object, or a row of a table.

The tools differ only in their names for the same few things, so one reader serves kcat, rpk, Kafdrop, AKHQ,
Kafbat UI, Redpanda Console, Conduktor and Confluent's consoles.
"""

import base64
import json
import re
from contextlib import suppress
from functools import lru_cache
from typing import Any

from episoded.capture.files.dumps.record import Header, KafkaRecord
from episoded.store.events import storable

_SPELLINGS = {
    "topic": "topic topicname",
    "partition": "partition partitionid",
    "offset": "offset",
    "timestamp": "timestamp ts",
    "clock": "timestamptype tstype",
    "key": "key",
    "value": "value payload message content",
    "headers": "headers",
}
_PARTS = {spelling: part for part, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_IS_DETAIL = re.compile(
    "(key|value|payload|headers)(size|schema|serde|format|subject|error|deserialize).*"
    "|broker|compression|istransactional|exceededfields|exceptions|truncated|schema|headersformatted|leaderepoch"
).fullmatch


@lru_cache(256)
def parts_named(names: tuple[str, ...]) -> dict[str, str] | None:
    """For each part of a record, the field that holds it. None if these are not the fields of a record."""
    plain = {re.sub("[^a-z]", "", name.lower()): name for name in names}
    parts = {_PARTS[each]: name for each, name in plain.items() if each in _PARTS}
    if (
        not parts.keys() >= {"partition", "offset"}
        or not parts.keys() & {"value", "key"}
        or "msgtype" in plain
    ):
        return None
    # A message of the user's own may have a partition and an offset too, but it then has other fields besides.
    is_complete = parts.keys() >= {"timestamp", "key", "value", "headers"}
    is_plain = all(not each or each in _PARTS or _IS_DETAIL(each) for each in plain)
    return parts if is_complete or is_plain else None


def records_in(fields: dict[str, Any]) -> list[KafkaRecord]:
    """Empty if the object is not from a dump. AKHQ's API puts a page of records under `results`."""
    if "offset" in fields or "Offset" in fields:
        return list(filter(None, [read_record(fields)]))
    if type(page := fields.get("results")) is list and "size" in fields:
        records = [read_record(each) if type(each) is dict else None for each in page]
        return list(filter(None, records)) if all(records) else []
    return []


def read_record(fields: dict[str, Any]) -> KafkaRecord | None:
    if (names := parts_named(tuple(fields))) is None:
        return None
    get = {part: fields[name] for part, name in names.items()}.get
    topic = get("topic")
    if isinstance(topic, dict):
        topic = topic.get("name")
    try:
        return KafkaRecord(
            _as_bytes(get("value")),
            _as_bytes(get("key")),
            _headers(get("headers")),
            storable(topic) if topic and isinstance(topic, str) else None,
            _whole_number(get("partition")),
            _whole_number(get("offset")),
            get("timestamp"),
            "append" in str(get("clock")).lower(),
        )
    except (ValueError, TypeError, KeyError, RecursionError):
        return None


def _whole_number(value: object) -> int:
    """A spreadsheet may have added thousands separators."""
    text = str(value).strip()
    number = int(
        re.sub(r"\D", "", text) if re.fullmatch(r"\d{1,3}(\D\d{3})+", text) else text.removesuffix(".0")
    )
    if not 0 <= number < 2**63:
        raise ValueError(number)
    return number


def _as_bytes(value: Any) -> bytes | None:
    if type(value) is dict and "encoding" in value and value.keys() & {"payload", "isPayloadNull"}:
        return _from_redpanda(value)
    if value is None:
        return None
    text = value if type(value) is str else json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    with suppress(UnicodeEncodeError):
        return text.encode(errors="surrogateescape")
    return text.encode(errors="surrogatepass")


def _from_redpanda(described: dict[str, Any]) -> bytes | None:
    if described.get("isPayloadNull") or described["encoding"] in ("null", "none"):
        return None
    if raw := described.get("rawPayload"):
        return base64.b64decode(raw)
    return _as_bytes(described.get("payload"))


def _headers(saved: Any) -> list[Header]:
    if isinstance(saved, str):
        saved = json.loads(saved) if saved.strip() else None
    if not saved:
        return []
    if isinstance(saved, dict):
        pairs = [
            (name, each)
            for name, value in saved.items()
            for each in (value if isinstance(value, list) else [value])
        ]
    elif isinstance(saved[0], dict):
        pairs = [(each["key"], each.get("value", each.get("stringValue"))) for each in saved]
    elif isinstance(saved[0], list):
        pairs = saved
    else:  # kcat lists names and values in turn
        pairs = list(zip(saved[::2], saved[1::2], strict=True))
    return [(str(name), _as_bytes(value)) for name, value in pairs]
