"""Acknowledgements and mutes. Each is an event, so it survives a rebuild."""

from datetime import datetime
from types import SimpleNamespace
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError
from sqlalchemy import Table

from episoded.capture.parsing.payloads import Unreadable, parse
from episoded.consumption import tables
from episoded.episodes.rejects import save_rejects
from episoded.schemas.records import Count, Moment
from episoded.store.database import Connection
from episoded.store.events import Event, Kind, note, storable
from episoded.store.sql.derived import copy


class Ack(BaseModel):
    alert_id: Annotated[str, Field(max_length=64)]
    who: str
    why: str
    message_count: Count
    """It covers the alert until more messages than this are at fault."""


class Mute(BaseModel):
    """The latest for a namespace and kind counts. So a mute is lifted by another that has already run out."""

    namespace: str | None
    kind: str | None
    until: Moment
    who: str
    why: str


_ACTIONS: dict[str, tuple[type[BaseModel], Table]] = {
    Kind.ACK: (Ack, tables.acks),
    Kind.MUTE: (Mute, tables.mutes),
}


def as_event(action: Ack | Mute, now: datetime) -> Event:
    fields = {key: storable(value) if isinstance(value, str) else value for key, value in action}
    return note("operator", Kind.ACK if isinstance(action, Ack) else Kind.MUTE, now, **fields)


async def save_operator_actions(db: Connection, events: list[Event]) -> None:
    for event in events:
        if event.kind in _ACTIONS:
            model, table = _ACTIONS[event.kind]
            try:
                action = model.model_validate(parse(event.body)[0])
            except (Unreadable, ValidationError):
                await save_rejects(db, {event.position: f"a malformed {event.kind}"})
            else:
                row = SimpleNamespace(position=event.position, at=event.received_at, **action.model_dump())
                await copy(db, table, [row])
