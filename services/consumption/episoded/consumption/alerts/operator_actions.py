"""What operators say of alerts. Each is an event, so it outlives a rebuild."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, Field, ValidationError

from episoded.capture.parsing.payloads import Unreadable, parse
from episoded.schemas.records import Count, Moment
from episoded.store.database import Connection
from episoded.store.events import Event, Kind, note, storable


class Ack(BaseModel):
    alert_id: Annotated[str, Field(max_length=64)]
    who: str
    why: str
    message_count: Count
    """It covers the alert until more messages than this are at fault."""


class Mute(BaseModel):
    """The latest for a namespace and kind stands, so one that has already run out lifts those before it."""

    namespace: str | None
    kind: str | None
    until: Moment
    who: str
    why: str


_SAVE: dict[str, tuple[type[BaseModel], str]] = {
    Kind.ACK: (
        Ack,
        "insert into acks (position, at, alert_id, who, why, message_count) values ($1, $2, $3, $4, $5, $6)",
    ),
    Kind.MUTE: (
        Mute,
        "insert into mutes (position, at, namespace, kind, until, who, why) values ($1, $2, $3, $4, $5, $6, $7)",
    ),
}
_REJECT = "insert into rejects values ($1, $2) on conflict do nothing"


def as_event(said: Ack | Mute, now: datetime) -> Event:
    fields = {key: storable(value) if isinstance(value, str) else value for key, value in said}
    return note("operator", Kind.ACK if isinstance(said, Ack) else Kind.MUTE, now, **fields)


async def save_remarks(db: Connection, events: list[Event]) -> None:
    for event in events:
        if event.kind in _SAVE:
            model, statement = _SAVE[event.kind]
            try:
                said = model.model_validate(parse(event.body)[0])
            except (Unreadable, ValidationError):
                await db.execute(_REJECT, event.position, f"a malformed {event.kind}")
            else:
                await db.execute(statement, event.position, event.received_at, *said.model_dump().values())
