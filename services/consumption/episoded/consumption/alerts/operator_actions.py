"""Acknowledgements, mutes and resends. Each is an event, so it survives a rebuild."""

from datetime import datetime
from types import SimpleNamespace
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError
from sqlalchemy import Table

from episoded.capture.parsing.payloads import Unreadable, parse
from episoded.consumption import tables
from episoded.consumption.rules.resends import Outcome
from episoded.episodes.rejects import save_rejects
from episoded.schemas.records import Count, Moment
from episoded.store.database import Connection
from episoded.store.events import Event, Kind, note, storable
from episoded.store.sql.derived import copy
from episoded.store.sql.statements import Statement


class Ack(BaseModel):
    alert_id: Annotated[str, Field(max_length=64)]
    who: str
    why: str
    message_count: Count
    """It covers the alert until more messages than this are at fault."""
    whole_incident: bool = False
    """It covers the alert's incident instead, with the alerts that join it later."""


class AlertMute(BaseModel):
    """The latest for an alert or an incident counts."""

    alert_id: Annotated[str, Field(max_length=64)]
    whole_incident: bool
    until: Moment
    who: str
    why: str


class Mute(BaseModel):
    """The latest for a namespace and kind counts. So a mute is lifted by another that has already run out."""

    namespace: str | None
    kind: str | None
    until: Moment
    who: str
    why: str


class Resend(BaseModel):
    """One message of a resend. It is logged as `unknown` before it is published, and again with the outcome."""

    resend_id: Annotated[str, Field(max_length=64)]
    number: Annotated[int, Field(ge=0, lt=2**31)]
    message_id: Annotated[str, Field(max_length=600)]
    episode_id: Annotated[str, Field(max_length=600)] | None
    destination: str
    outcome: Outcome
    error: str | None
    who: str
    why: str


Action = Ack | Mute | AlertMute | Resend
_READERS: dict[str, TypeAdapter[Any]] = {
    Kind.ACK: TypeAdapter(Ack),
    Kind.MUTE: TypeAdapter(Mute | AlertMute),
    Kind.RESEND: TypeAdapter(Resend),
}
_KINDS: dict[type, Kind] = {Ack: Kind.ACK, Mute: Kind.MUTE, AlertMute: Kind.MUTE, Resend: Kind.RESEND}
_TABLES: dict[type, Table] = {Ack: tables.acks, Mute: tables.mutes, AlertMute: tables.alert_mutes}
_SAVE_RESEND = Statement("""
insert into resends (resend_id, number, message_id, episode_id, destination, outcome, error, at, who, why, positions)
values (:resend_id, :number, :message_id, :episode_id, :destination, :outcome, :error, :at, :who, :why,
        array[cast(:position as bigint)])
on conflict (resend_id, number) do update
set outcome = excluded.outcome, error = excluded.error, positions = resends.positions || excluded.positions
""")


def as_event(action: Action, now: datetime) -> Event:
    fields = {key: storable(value) if isinstance(value, str) else value for key, value in action}
    return note("operator", _KINDS[type(action)], now, **fields)


async def save_operator_actions(db: Connection, events: list[Event]) -> None:
    for event in events:
        if event.kind in _READERS:
            try:
                action = _READERS[event.kind].validate_python(parse(event.body)[0])
            except (Unreadable, ValidationError):
                await save_rejects(db, {event.position: f"a malformed {event.kind}"})
                continue
            row = {"position": event.position, "at": event.received_at, **action.model_dump()}
            if isinstance(action, Resend):
                await _SAVE_RESEND.run(db, **row)
            else:
                await copy(db, _TABLES[type(action)], [SimpleNamespace(**row)])
