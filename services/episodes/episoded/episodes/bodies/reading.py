"""Reads an event's body, in whichever format it is. Pure."""

from typing import NamedTuple

from episoded.capture.parsing.payloads import Payload, Unreadable, parse
from episoded.episodes.decoding import cloudevents
from episoded.episodes.decoding.selectors import record_key
from episoded.store.events import Event


class Body(NamedTuple):
    payload: Payload
    rewritten: bool
    """The event's bytes are not the payload as JSON."""
    attributes: Payload | None = None
    """Of a CloudEvent."""
    is_tombstone: bool = False


def read_body(event: Event) -> Body:
    """Raises Unreadable."""
    if attributes := cloudevents.from_headers(event.headers):
        if not event.body:
            return Body({}, True, attributes)
        try:
            return Body(*parse(event.body), attributes)
        except Unreadable:
            if cloudevents.should_be_json(event.body, attributes, event.headers):
                raise
            return Body(cloudevents.other_data(event.body), True, attributes)
    if event.body is None and record_key(event) is not None:
        return Body({}, True, is_tombstone=True)
    payload, rewritten = parse(event.body)
    if envelope := cloudevents.from_envelope(payload):
        return Body(envelope.data, True, envelope.attributes)
    return Body(payload, rewritten)
