"""Times as people type them."""

from contextlib import suppress
from datetime import UTC, datetime

from episoded.schemas.errors import InputError
from episoded.schemas.values import parse_duration


def parse_moment(text: str, option: str) -> datetime:
    """A date or time, in UTC unless it has an offset, or a duration that counts back from now."""
    with suppress(ValueError):
        return datetime.now(UTC) - parse_duration(text)
    try:
        moment = datetime.fromisoformat(text)
        return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).astimezone(UTC)
    except (ValueError, OverflowError):
        raise InputError(
            f'{option} "{text}" is not a time; write 2026-08-02, 2026-08-02T20:00Z or 7d'
        ) from None
