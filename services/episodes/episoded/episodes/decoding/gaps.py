"""Reads a gap event."""

from pydantic import BaseModel, ValidationError

from episoded.capture.parsing.names import as_name
from episoded.capture.parsing.payloads import Unreadable, parse
from episoded.episodes.gaps.coverage import Gap
from episoded.schemas.errors import describe_invalid
from episoded.schemas.records import Moment
from episoded.store.events import Event


class _Body(BaseModel):
    started_at: Moment
    ended_at: Moment | None = None
    reason: str
    healed: bool = False


def read_gap(event: Event) -> Gap:
    """The monitor source reports that another source's gap is healed, so the body may name the source."""
    fields, _ = parse(event.body)
    try:
        body = _Body.model_validate(fields)
    except ValidationError as error:
        raise Unreadable(f"a malformed gap: {describe_invalid(error)}") from None
    source = as_name(fields.get("source")) or event.source
    return Gap(source, **body.model_dump(), live=event.live, position=event.position)
