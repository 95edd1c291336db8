"""Kinds of value that profiles, records and settings share."""

import re
from datetime import timedelta
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import regex
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_PART = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|w) ?"
_LONGEST = timedelta(days=3650)


def parse_duration(value: object) -> timedelta:
    """Reads "30s", "1h30m", or a number of seconds."""
    if isinstance(value, timedelta):
        return value
    if isinstance(value, str) and re.fullmatch(f"(?:{_PART})+", value):
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_PART, value))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    else:
        raise ValueError('write a duration such as "500ms", "30s", "5m", "2h" or "7d"')
    if not 0 < seconds <= _LONGEST.total_seconds():
        raise ValueError("a duration must be more than zero and at most ten years")
    return timedelta(seconds=seconds)


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
        regex.compile(pattern)
    except (re.error, regex.error) as error:
        raise ValueError(f"not a regular expression: {error}") from None
    return pattern


def _check_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError(f'no time zone is called "{name}"; write one such as "America/New_York"') from None
    return name


Duration = Annotated[
    timedelta,
    BeforeValidator(parse_duration),
    WithJsonSchema({"anyOf": [{"type": "string", "pattern": f"^({_PART})+$"}, {"type": "number"}]}),
]
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00]*$")]
Names = Annotated[
    tuple[Name, ...],
    BeforeValidator(lambda v: [v] if isinstance(v, str) else v, json_schema_input_type=str | list[str]),
]
Pattern = Annotated[str, AfterValidator(_check_pattern)]
Zone = Annotated[str, AfterValidator(_check_zone)]


class Strict(BaseModel):
    """For what people write by hand, where an unknown key is a slip."""

    model_config = ConfigDict(extra="forbid", frozen=True)
