"""Turns events into `Traffic`, with the decoder that the projections use and a profile that names nothing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

import orjson
from pydantic import ValidationError

from episoded.analysis.learning.traffic import Column, Commit, Receipt, Selected, Traffic
from episoded.capture.kafka.groups.changes import GroupChange
from episoded.capture.parsing.names import cut_down, look_up
from episoded.capture.parsing.payloads import Payload, Unreadable
from episoded.capture.parsing.times import parse_time
from episoded.capture.registry.copies import earlier_positions
from episoded.episodes.bodies.reading import read_body
from episoded.episodes.bodies.schemas import Schemas
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Decoded, Message, Witness
from episoded.episodes.decoding.selectors import header, record_key
from episoded.schemas.profile import Fields, Profile
from episoded.schemas.records import AgentStarted, MessageConsumed
from episoded.schemas.selectors import BODY, DESTINATION, HEADER, KEY
from episoded.store.events import Event, Kind

MOST_MESSAGES = 200_000
CLOUD_TYPE = ""
"""Stands for a CloudEvent's `type` where its data has a field of that name, and for the name of an Avro or
Protobuf type. Each is read with no selector."""
_MOST_COLUMNS, _MOST_CHILDREN, _DEEPEST, _LONGEST_PATH = 1000, 150, 6, 190
_TRACE_ID = r"^\w\w-(\w{32})-"
# Brokers and clients set these, and they say nothing of the workflow.
_TRANSPORT_HEADERS = frozenset({
    "ack", "content-length", "content-type", "destination", "destination-type", "expires", "message-id", "persistent",
    "priority", "redelivered", "subscription", "timestamp",
})  # fmt: skip
_SCALARS = (str, int, float)


class TrafficReader:
    """Give it each recording's events in any number of parts, and call `end_recording` after each recording."""

    def __init__(self) -> None:
        self.traffic = Traffic()
        self._blank = FieldReader(Profile(fields=Fields(**dict.fromkeys(Fields.model_fields, ())), times=()))
        self._carried = Schemas()
        self._seen: set[bytes] = set()
        self._enclosed: dict[int, Message] = {}
        self._columns: dict[str, Column | None] = {}
        self._children: Counter[str] = Counter()
        self._destinations: dict[str | None, str | None] = {}
        self._recorded_until = 0.0

    def read(self, events: Iterable[Event], schemas: Schemas | None = None) -> None:
        """Without `schemas`, those among the events are used."""
        schemas = schemas or self._carried
        for event in events:
            if event.kind == Kind.SCHEMA:
                self._carried.add(event)
            if event.kind == Kind.GROUP:
                self._note_group(event)
            # A tombstone has no fields to learn from.
            if event.key in self._seen or event.kind != Kind.MESSAGE or event.body is None:
                continue
            if len(self.traffic) + len(self._enclosed) >= MOST_MESSAGES:
                self.traffic.is_cut_short = True
                return
            self._seen.add(event.key)
            if self.traffic.unreadable and earlier_positions(event.origin):
                self.traffic.unreadable -= 1  # it is the copy of a body that came before its schema
            decoded = Decoded()
            try:
                decoded.add(event, self._blank, schemas)
            except Unreadable as error:
                self.traffic.unreadable += 1
                self.traffic.first_unreadable = self.traffic.first_unreadable or str(error)
            self._take(decoded, event, schemas)

    def end_recording(self) -> None:
        traffic = self.traffic
        # A message that a record encloses counts only if the bus did not show it too.
        for digest in self._enclosed.keys() - set(traffic.digests):
            self._add(self._enclosed[digest], {})
        traffic.recorded_until += [self._recorded_until] * (len(traffic) - len(traffic.recorded_until))
        self._enclosed, self._recorded_until = {}, 0.0

    def _note_group(self, event: Event) -> None:
        try:
            change = GroupChange.model_validate_json(event.body or b"")
        except ValidationError:
            return
        for move in change.offsets:
            commits = self.traffic.commits.setdefault(change.group, {}).setdefault(
                (move.topic, move.partition), []
            )
            # What a group reads again after a reset, it has consumed before.
            if move.committed and (not commits or move.committed > commits[-1].offset):
                if move.previous and not commits:
                    commits.append(Commit(move.previous, event.received_at.timestamp(), was_seen=False))
                commits.append(
                    Commit(move.committed, event.received_at.timestamp(), move.previous is not None)
                )

    def _take(self, decoded: Decoded, event: Event, schemas: Schemas) -> None:
        for message in decoded.messages:
            if message.witness == Witness.BUS:
                self._add(message, (message.msg_type and read_body(event, schemas).attributes) or {})
            else:
                self._enclosed.setdefault(_shortened(message.digest), message)
        for record, _ in decoded.records:
            if isinstance(record, AgentStarted) and record.kind:
                self.traffic.declared_kinds[record.sender] = record.kind
            elif isinstance(record, MessageConsumed) and record.consumed_sha256:
                digest = _shortened(bytes.fromhex(record.consumed_sha256))
                self.traffic.receipts.append(Receipt(record.sender, digest, record.timestamp.timestamp()))

    def _add(self, message: Message, attributes: Payload) -> None:
        traffic, row = self.traffic, len(self.traffic)
        traffic.at.append(message.sent_at.timestamp())
        self._recorded_until = max(self._recorded_until, traffic.at[-1])
        traffic.digests.append(_shortened(message.digest))
        traffic.destinations.append(self._destinations.setdefault(message.destination, message.destination))
        values = dict(leaves(message.fields))
        traffic.shapes.append(hash((message.destination, frozenset(values))))
        if attributes and "type" in message.fields:
            values[CLOUD_TYPE] = attributes["type"]
        elif message.msg_type and not attributes:
            values[CLOUD_TYPE] = message.msg_type
        on_envelope = {path: value for path, value in leaves(attributes, 1) if path not in message.fields}
        for path, value in (*values.items(), *on_envelope.items(), *_beside_the_body(message)):
            column = self._columns[path] if path in self._columns else self._new_column(path)
            if column is not None:
                column.add(row, cut_down(str(value), _TRACE_ID) or value if column.place.pattern else value)
                if path in on_envelope:
                    column.can_match = False
        origin = orjson.loads(message.origin or "{}")
        if type(origin.get("partition")) is int and type(origin.get("offset")) is int:
            traffic.offsets[row] = origin["partition"], origin["offset"]

    def _new_column(self, path: str) -> Column | None:
        """None past the limits, which an object whose keys are ids would soon reach."""
        parent = path.rpartition(".")[0]
        top = path.partition(".")[0] + "."
        is_full = self._children[parent] >= _MOST_CHILDREN or self._children[top] >= 2 * _MOST_CHILDREN
        if is_full or len(self._columns) >= _MOST_COLUMNS or len(path) > _LONGEST_PATH:
            return None
        self._children.update((parent, top))
        place = Selected(path, _TRACE_ID if path.lower() == f"{HEADER}.traceparent" else None)
        column = self._columns[path] = self.traffic.columns[place] = Column(place)
        return column


def leaves(value: Payload, depth: int = _DEEPEST, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each text or number that a selector can name, with its path."""
    for key, item in value.items():
        if not key or (prefix and "." in key):
            continue
        path = f"{BODY}.{key}" if key[0] == "$" and not prefix else prefix + key
        if type(item) in _SCALARS:
            if item != "":
                yield path, item
        elif type(item) is dict and depth > 1 and "." not in key:
            yield from leaves(item, depth - 1, path + ".")


def _beside_the_body(message: Message) -> Iterator[tuple[str, Any]]:
    if message.destination:
        yield DESTINATION, message.destination
    if message.origin and type(key := record_key(message)) in _SCALARS and key != "":
        yield KEY, key
    for name, value in orjson.loads(message.headers or "{}").items():
        if name and name.lower() not in _TRANSPORT_HEADERS:
            value = value if type(value) is str else header(message, name)
            if type(value) in _SCALARS and value != "":
                yield f"{HEADER}.{name}", value


def _shortened(digest: bytes | None) -> int:
    return int.from_bytes((digest or b"")[:7])


class StampGuesser:
    """Gives a bare message its time before the profile says where that is: the first field that holds one."""

    def __init__(self) -> None:
        self._known: list[str] = []

    def __call__(self, payload: Payload) -> datetime | None:
        for path in self._known:
            if moment := parse_time(look_up(payload, path)):
                return moment
        columns = []
        for path, value in leaves(payload):
            columns.append(Column(Selected(path)))
            columns[-1].add(0, value)
        # A message's own time is seldom deep inside it, where the times of the things that it describes are.
        paths = [column.place.path for column in columns if column.is_time]
        if not paths:
            return None
        path = min(paths, key=lambda path: (not path.lower().endswith("timestamp"), path.count(".")))
        self._known = [*self._known[:20], path]
        return parse_time(look_up(payload, path))
