"""Tells an agent's record from a system's own message whose type has the same name. Pure."""

from pydantic import ValidationError

from episoded.capture.parsing.payloads import Payload, Unreadable
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.selectors import NO_ENVELOPE
from episoded.schemas.errors import describe_invalid
from episoded.schemas.records import RECORDS, Record
from episoded.store.events import Event

_RECORDS_DESTINATION = "episoded.records"
_ONLY_IN_RECORDS = frozenset({
    "caused_by_sha256", "consumed_id", "consumed_sha256", "dropped_records", "heartbeat_seconds", "sent_sha256",
})  # fmt: skip
_FIELDS = {name: frozenset(model.model_fields) for name, model in RECORDS.items()}


def read_record(name: str, payload: Payload, event: Event, reader: FieldReader) -> Record | None:
    """None if it is the system's own message. Raises Unreadable for a malformed record."""
    is_surely_ours = (event.destination or "").endswith(_RECORDS_DESTINATION)
    is_surely_ours = is_surely_ours or not _ONLY_IN_RECORDS.isdisjoint(payload)
    may_be_theirs = not is_surely_ours and not payload.keys() <= _FIELDS[name]
    is_in_profile = not is_surely_ours and name in reader.message_types
    if is_in_profile and (may_be_theirs or event.destination or reader.execution_id(payload, event)):
        return None
    # A record may have fields of its writer's choosing, but then it does not join an episode by the system's id.
    if may_be_theirs and "execution_id" not in payload and reader.execution_id(payload, NO_ENVELOPE):
        return None
    try:
        return RECORDS[name].model_validate(payload | {"msg_type": name})
    except ValidationError as error:
        if may_be_theirs or is_in_profile:
            return None
        advice = "" if is_surely_ours else "; if it is the system's own message, name its type in the profile"
        raise Unreadable(f"a malformed {name}: {describe_invalid(error)}{advice}") from None
