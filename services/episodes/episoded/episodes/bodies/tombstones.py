"""A Kafka record with a key and no value, which says that the key was deleted. Pure."""

from hashlib import sha256

from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.selectors import PlainEnvelope, record_key
from episoded.store.events import Event

_TOMBSTONE = "tombstone"


def tombstone_type(event: Event, reader: FieldReader, usual_type: str | None) -> str:
    """A deletion is not one of its topic's usual messages, and nobody answers it. Only a header can say that it is."""
    if usual_type is None:
        return _TOMBSTONE
    without_headers = reader.msg_type({}, PlainEnvelope(event.destination, None, event.origin))
    return usual_type if without_headers != usual_type else f"{usual_type}.{_TOMBSTONE}"


def tombstone_id(event: Event) -> str:
    """All tombstones have the same body, so the topic and key stand in for it."""
    return sha256(ascii((event.destination, record_key(event))).encode()).hexdigest()[:32]
