"""What is shown of an event that holds a message, a record or a row. Pure."""

from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

import orjson

from episoded.capture.databases.rows import LOGS
from episoded.capture.parsing.payloads import Payload, Unreadable, parse
from episoded.episodes.decoding.messages import Message
from episoded.episodes.masking.envelopes import find_values, headers_of, key_of
from episoded.episodes.masking.masker import Found, Masker
from episoded.episodes.masking.names import RECORD_NAMES, RECORD_TEXTS
from episoded.schemas.records import Record
from episoded.schemas.selectors import HEADER, KEY
from episoded.store.events import Event, Kind


class MaskedEvent(NamedTuple):
    """A row of `masked_events`."""

    position: int
    body: bytes | None
    headers: str | None
    origin: str | None
    payload: Payload | None
    digest: bytes | None


def mask_event(
    masker: Masker, event: Event, message: Message | None, record: Record | None
) -> tuple[MaskedEvent, Found]:
    """`message` and `record` are what was read from the event, with their names masked."""
    payload = message.fields if message else {}
    is_plain = message is not None and message.payload is None
    written = payload if is_plain else _written(event, payload)
    found = find_values(masker, payload, event)
    if not is_plain:
        masker.find(_users_part(written, record, event), "", found)
    shown_payload = masker.value(payload, "", found)
    if record:
        shown = _mask_record(masker, written, record, found)
    elif event.kind == Kind.ROW:
        shown = _mask_row(masker, written, found)
    else:
        shown = shown_payload if written is payload else _mask_envelope(masker, written, shown_payload, found)
    body = None if shown == written else orjson.dumps(shown)
    enclosed = shown.get("body") if record else None
    sent = enclosed.encode() if isinstance(enclosed, str) else body or event.body or b""
    origin = event.origin
    if (key := key_of(event, masker)) is not None:
        origin = orjson.dumps(orjson.loads(origin or "") | {"key": masker.value(key, KEY, found)}).decode()
    masked = MaskedEvent(
        event.position,
        body,
        event.headers and orjson.dumps(masker.value(headers_of(event, masker), HEADER, found)).decode(),
        origin,
        shown_payload if message else None,
        sha256(sent).digest() if message and message.digest else None,
    )
    return masked, found


def _written(event: Event, payload: Payload) -> Payload:
    """The body as JSON. For Avro and Protobuf, that is the payload."""
    with suppress(Unreadable):
        return parse(event.body)[0]
    return payload


def _users_part(written: Payload, record: Record | None, event: Event) -> Payload:
    """The fields that episoded itself defines for records and rows are not the ones that a mask names."""
    if record:
        own = type(record).model_fields.keys() - {"body"}
        return {name: value for name, value in written.items() if name not in own}
    if event.kind == Kind.ROW:
        return {name: value for name, value in written["columns"].items() if isinstance(value, dict | list)}
    return written


def _mask_envelope(masker: Masker, written: Payload, shown_payload: Payload, found: Found) -> Payload:
    """A structured CloudEvent may hold its payload in base64."""
    shown: Payload = masker.value(written, "", found)
    if "data_base64" in shown and "data_base64" not in shown_payload:
        del shown["data_base64"]
        shown["data"] = shown_payload
    return shown


def _mask_record(masker: Masker, written: Payload, record: Record, found: Found) -> Payload:
    """Free text is hidden whole, because it may quote a message that has not arrived yet."""
    if "specversion" in written and "sender" not in written:
        written = record.model_dump(mode="json", exclude_none=True)
    own = record.model_dump(mode="json")
    shown = {}
    for name, value in written.items():
        if name in RECORD_TEXTS:
            shown[name] = value and masker.token(value)
        elif name == "body" or name not in own:
            shown[name] = masker.value(value, f".{name}", found)
        else:
            shown[name] = own[name] if name in RECORD_NAMES else value
    if isinstance(body := written.get("body"), str):
        try:
            parse(body.encode())
        except Unreadable:
            shown["body"] = masker.token(body)
    return shown


def _mask_row(masker: Masker, written: Payload, found: Found) -> Payload:
    columns = {}
    for name, value in written["columns"].items():
        if isinstance(value, dict | list):
            columns[name] = masker.value(value, "", found)
        elif (written["table"], name) == (LOGS, "message"):
            columns[name] = value and masker.token(value)
        else:
            columns[name] = masker.text(value, found) if isinstance(value, str) else value
    return written | {"columns": columns}
