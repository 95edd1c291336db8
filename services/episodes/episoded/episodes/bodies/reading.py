"""Reads an event's body, in whichever format it is. Pure."""

from dataclasses import dataclass, replace

from episoded.capture.parsing.payloads import Payload, Unreadable, parse
from episoded.episodes.bodies.schemas import NO_SCHEMAS, NeedsSchema, Schemas, unknown_schema
from episoded.episodes.decoding import cloudevents
from episoded.episodes.decoding.selectors import record_key
from episoded.store.events import Event


@dataclass(slots=True)
class Body:
    payload: Payload
    rewritten: bool
    """The event's bytes are not the payload as JSON."""
    attributes: Payload | None = None
    """Of a CloudEvent."""
    type_name: str | None = None
    """Of an Avro record or a Protobuf message."""
    is_tombstone: bool = False


def read_body(event: Event, schemas: Schemas = NO_SCHEMAS) -> Body:
    """Raises Unreadable."""
    if attributes := cloudevents.from_headers(event.headers):
        return replace(_binary_mode_data(event, attributes, schemas), attributes=attributes)
    if event.body is None and record_key(event) is not None:
        return Body({}, True, is_tombstone=True)
    body = _fields(event, schemas)
    if envelope := cloudevents.from_envelope(body.payload):
        return Body(envelope.data, True, envelope.attributes)
    return body


def _fields(event: Event, schemas: Schemas) -> Body:
    misfit = None
    try:
        if schemas is not NO_SCHEMAS and (decoded := schemas.read(event)):
            return Body(decoded[0], True, type_name=decoded[1])
    except NeedsSchema as error:
        misfit = error
    try:
        return Body(*parse(event.body))
    except Unreadable as error:
        raise misfit or unknown_schema(event) or error from None


def _binary_mode_data(event: Event, attributes: Payload, schemas: Schemas) -> Body:
    if not event.body:
        return Body({}, True)
    try:
        return _fields(event, schemas)
    except Unreadable as error:
        if isinstance(error, NeedsSchema) or cloudevents.should_be_json(
            event.body, attributes, event.headers
        ):
            raise
        return Body(cloudevents.other_data(event.body), True)
