"""Events into messages, records and rejects. Pure: no clock and no database."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from hashlib import sha256
from typing import NamedTuple

import orjson

from episoded.capture.files.recordings import unreadable_line
from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.payloads import Payload, Unreadable, parse
from episoded.capture.parsing.times import parse_time
from episoded.episodes.bodies.reading import read_body
from episoded.episodes.bodies.schemas import NO_SCHEMAS, Schemas
from episoded.episodes.bodies.tombstones import tombstone_id, tombstone_type
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.link_values import ORIGINAL, Link
from episoded.episodes.decoding.notifications import Notification
from episoded.episodes.decoding.record_names import read_record
from episoded.episodes.decoding.send_times import time_sent, transport_time
from episoded.episodes.gaps.coverage import Gap
from episoded.episodes.groups.offsets import place_of
from episoded.episodes.groups.rows import GroupRows
from episoded.schemas.records import RECORDS, MessageConsumed, MessageSent, Record
from episoded.store.events import Event, storable
from episoded.store.projector.set_aside import SetAside

_REPEAT_ID = re.compile(r"[0-9a-f]{32}~\d+").fullmatch


class Witness(IntEnum):
    """Who saw a message. Of several deliveries, the one with the lowest witness gives its times and destination."""

    BUS = 0
    SENDER = 1  # enclosed in the sender's record
    COPY = 2  # the monitor's copy, whose bytes differ from those that were sent
    RECEIVER = 3  # enclosed in a receipt


_BUS = Witness.BUS.value


@dataclass(slots=True)
class Message:
    """One delivery of a message to us. It has every column of `messages`."""

    position: int
    sent_at: datetime
    received_at: datetime
    witness: int
    live: bool
    message_id: str
    content_id: str | None  # the hash of its content, where `message_id` is its own id and not that hash
    digest: bytes | None
    channel: str  # equal bodies through one channel are repeats; through two, one message
    episode_id: str | None
    execution_id: str | None
    namespace: str | None
    run_id: str | None
    msg_type: str | None
    sender: str | None
    destination: str | None
    file_rule: int | None
    file_name: str | None
    file_parent: str | None
    file_worker: str | None
    payload: Payload | None  # None where the event's body serves
    fields: Payload
    own_ids: tuple[str, ...] = ()
    headers: str | None = None
    origin: str | None = None
    best_delivery: int | None = None  # its own position, where `position` is that of an earlier delivery
    partition: int | None = None
    partition_offset: int | None = None
    is_copy: bool = False  # it is on a retry or dead-letter destination
    links: tuple[Link, ...] = ()
    link_rank: int | None = None

    @property
    def is_repeat(self) -> bool:
        return is_repeat_id(self.message_id)


def is_repeat_id(message_id: str) -> bool:
    """Whether an earlier message had the same body. Such a message's id is the hash of it, with `~` and a number."""
    return message_id[32:33] == "~" and _REPEAT_ID(message_id) is not None


class Reported(NamedTuple):
    """An agent's record, and the event that brought it."""

    record: Record
    event: Event


@dataclass
class Decoded:
    messages: list[Message] = field(default_factory=list)
    records: list[Reported] = field(default_factory=list)
    gaps: list[Gap] = field(default_factory=list)
    notifications: list[Notification] = field(default_factory=list)
    groups: GroupRows = field(default_factory=GroupRows)
    rejects: dict[int, str] = field(default_factory=dict)
    set_aside: list[SetAside] = field(default_factory=list)

    def reject(self, event: Event, reason: str) -> None:
        if line := unreadable_line(event):
            reason = f"{line}: {reason}"
        self.rejects[event.position] = storable(reason)

    def add(self, event: Event, reader: FieldReader, schemas: Schemas = NO_SCHEMAS) -> None:
        """Raises Unreadable."""
        body = read_body(event, schemas)
        payload, attributes = body.payload, body.attributes
        named = payload.get("msg_type") or (attributes and attributes["type"])
        if type(named) is str and named in RECORDS and (record := read_record(named, payload, event, reader)):
            self._add_record(record, event, reader)
            return
        message = read_message(payload, event, reader, attributes, None, body.type_name)
        message.digest = sha256(event.body or b"").digest()
        if event.origin:
            message.partition, message.partition_offset = place_of(event.origin)
        if message.is_copy and not message.execution_id:
            message.links += (Link(message.digest, ORIGINAL),)
        if body.rewritten:
            message.payload = payload
        if body.is_tombstone:
            message.msg_type = tombstone_type(event, reader, message.msg_type)
            message.message_id, message.content_id, message.own_ids = tombstone_id(event), None, ()
        self.messages.append(message)

    def _add_record(self, record: Record, event: Event, reader: FieldReader) -> None:
        self.records.append(Reported(record, event))
        if isinstance(record, MessageSent) and record.outcome == "failed":
            return
        if isinstance(record, MessageSent | MessageConsumed) and record.body is not None:
            self.messages.append(_read_enclosed(record, record.body.encode(), event, reader))


def _read_enclosed(
    record: MessageSent | MessageConsumed, body: bytes, event: Event, reader: FieldReader
) -> Message:
    try:
        payload, _ = parse(body)
    except Unreadable as error:
        raise Unreadable(f"inside a {record.msg_type}, which is kept: {error}") from None
    delivered = event._replace(
        broker_at=record.timestamp, destination=record.destination, headers=None, origin=None
    )
    sender = as_name(record.sender) if isinstance(record, MessageSent) else None
    message = read_message(payload, delivered, reader, recorded_sender=sender)
    message.digest, message.payload = sha256(body).digest(), payload
    if isinstance(record, MessageSent):
        message.witness, message.channel = Witness.SENDER, f"{event.source} sent"
        message.namespace = message.namespace or as_name(record.namespace)
    else:
        message.witness, message.channel = Witness.RECEIVER, f"{event.source} taken"
    return message


def read_message(
    payload: Payload,
    event: Event,
    reader: FieldReader,
    cloud: Payload | None = None,
    recorded_sender: str | None = None,
    type_name: str | None = None,
) -> Message:
    fields = cloud | payload if cloud else payload
    # A retry or a dead letter has the type and sender of its original, even where the destination gives those.
    copy = reader.copy_at(event.destination)
    envelope = event._replace(destination=copy.original_destination) if copy else event
    msg_type, sender = reader.msg_type(fields, envelope), reader.sender(fields, envelope)
    if type_name and not cloud:
        msg_type = msg_type or as_name(type_name)
    own_id = reader.message_id(payload, envelope)
    own_ids: tuple[str, ...] = (own_id,) if own_id else ()
    transported_at = transport_time(event)
    stamp = reader.stamp(fields, transported_at, envelope)
    content_id = sha256(orjson.dumps(payload, option=orjson.OPT_SORT_KEYS)).hexdigest()[:32]
    if cloud:
        msg_type, sender = msg_type or as_name(cloud["type"]), sender or as_name(cloud["source"])
        stamp = stamp or parse_time(cloud.get("time"))
        own_ids += tuple(filter(None, map(as_name, (f"{cloud['source']}#{cloud['id']}", cloud["id"]))))
    file_rule, file_name, file_parent, file_worker = reader.file(msg_type, fields, envelope)
    message = Message(
        event.position,
        time_sent(stamp, transported_at, event),
        event.received_at,
        _BUS,
        event.live,
        own_ids[0] if own_ids else content_id,
        content_id if own_ids else None,
        None,
        event.source,
        None,
        reader.execution_id(fields, envelope),
        reader.namespace(fields, envelope),
        reader.run_id(fields, envelope),
        msg_type,
        sender or recorded_sender or reader.usual_sender(msg_type, envelope.destination),
        event.destination,
        file_rule,
        file_name,
        file_parent,
        file_worker,
        None,
        payload,
        own_ids,
        event.headers,
        event.origin,
    )
    message.is_copy = envelope is not event
    if reader.has_links:
        message.links = tuple(reader.links.read(fields, envelope, message.namespace))
    return message


def id_ref(own_id: str) -> bytes:
    """A record names a message by a *ref*: the hash of its bytes, or this hash of its own id."""
    return sha256(f"id {own_id}".encode()).digest()
