"""Masks the ids and names that were read from messages and records, before anything is stored under them. Pure."""

from collections.abc import Callable
from functools import lru_cache

from episoded.capture.parsing.names import as_name
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Decoded, Message, Reported
from episoded.episodes.masking.masker import Masker
from episoded.schemas.records import Record

_OF_MESSAGES = ("execution_id", "run_id", "namespace", "file_name", "file_parent")
RECORD_NAMES = ("execution_id", "run_id", "namespace", "consumed_id", "caused_by_id")
RECORD_TEXTS = ("error", "reason")
"""Free text, which may quote any value."""


class NameMasker:
    """A name is masked alike wherever it was read, so that messages and records still meet under it."""

    def __init__(self, reader: FieldReader, masker: Masker) -> None:
        fields, files = reader.profile.fields, reader.profile.file
        own_id = masker.hides([*fields.message_id, "id"])  # a CloudEvent's is `id`
        file_name = masker.hides(place for rule in files for place in (rule.name, rule.parent))
        self._masker = masker
        self._is_hidden = {
            "execution_id": masker.hides(fields.execution_id),
            "run_id": masker.hides(fields.run_id),
            "namespace": masker.hides(fields.namespace),
            **dict.fromkeys(("message_id", "consumed_id", "caused_by_id"), own_id),
            **dict.fromkeys(("file_name", "file_parent"), file_name),
        }

    def mask_message(self, message: Message) -> None:
        for field in _OF_MESSAGES:
            if name := getattr(message, field):
                setattr(message, field, self.name(field, name))
        if message.own_ids:
            message.own_ids = tuple(self.name("message_id", each) for each in message.own_ids)
            message.message_id = message.own_ids[0]

    def of_record(self, record: Record) -> dict[str, str]:
        """Its masked names, by field."""
        names = ((field, as_name(getattr(record, field, None))) for field in RECORD_NAMES)
        return {field: self.name(field, name) for field, name in names if name}

    def name(self, field: str, name: str) -> str:
        return self._masker.token(name) if self._is_hidden[field] else as_name(self._masker.text(name)) or ""


@lru_cache(16)
def name_masker(reader: FieldReader, masker: Masker) -> NameMasker:
    return NameMasker(reader, masker)


def mask_names(decoded: Decoded, reader_in_force: Callable[[bool], FieldReader], masker: Masker) -> None:
    names = {live: name_masker(reader_in_force(live), masker) for live in (False, True)}
    for message in decoded.messages:
        names[message.live].mask_message(message)
    decoded.records = [
        Reported(record.model_copy(update=names[event.live].of_record(record)), event)
        for record, event in decoded.records
    ]
