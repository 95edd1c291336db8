"""Masks a batch: saves what is shown of its events, and masks the names and errors that were read from them."""

from collections.abc import Collection
from typing import NamedTuple

from episoded.episodes import tables
from episoded.episodes.decoding.messages import Decoded, Reported
from episoded.episodes.masking.events import mask_event
from episoded.episodes.masking.masker import Masker
from episoded.episodes.masking.names import RECORD_TEXTS, mask_names
from episoded.episodes.profiles import Profiles
from episoded.store.database import Connection
from episoded.store.events import Event, Kind, storable
from episoded.store.sql.derived import copy, insert_new
from episoded.store.sql.statements import Statement

_SAVE_VALUES = insert_new(tables.masked_values)
_MASK_TEXTS = Statement("""
select mask_text(written) from unnest(cast(:texts as text[])) with ordinality given (written, number) order by number
""")
_MASK_ERRORS = Statement("""
update receipts set error = mask_text(error) where message = any(:messages) and error is not null
""")


class _Value(NamedTuple):
    first_words: str
    token: str
    value: str


async def mask_batch(db: Connection, events: list[Event], decoded: Decoded, profiles: Profiles) -> None:
    """An event that could not be read gets no row, so nothing of it is shown."""
    masker = profiles.masker
    mask_names(decoded, profiles.in_force, masker)
    messages = {each.position: each for each in decoded.messages}
    records = {event.position: record for record, event in decoded.records}
    shown = []
    values: set[tuple[str, str]] = set()
    for event in events:
        message, record = messages.get(event.position), records.get(event.position)
        if event.kind == Kind.ROW:
            record = None
        if message or record or (event.kind == Kind.ROW and event.position not in decoded.rejects):
            masked, found = mask_event(masker, event, message, record)
            shown.append(masked)
            values.update((words, value) for words, same in found.items() for value in same)
    await copy(db, tables.masked_events, shown)
    await _SAVE_VALUES.run(db, batch=[_Value(words, masker.token(value), value) for words, value in values])
    await _mask_record_texts(db, decoded.records, masker)
    decoded.rejects = {position: masker.text(reason) for position, reason in decoded.rejects.items()}


async def mask_errors_of(db: Connection, messages: Collection[int]) -> None:
    """A receipt may come before the message that its error quotes."""
    if messages:
        await _MASK_ERRORS.run(db, messages=messages)


async def _mask_record_texts(db: Connection, records: list[Reported], masker: Masker) -> None:
    places = [(record, name) for record, _ in records for name in RECORD_TEXTS if getattr(record, name, None)]
    if places:
        texts = await _MASK_TEXTS.column(db, texts=[storable(getattr(*place)) for place in places])
        for (record, name), text in zip(places, texts, strict=True):
            setattr(record, name, masker.text(text))
