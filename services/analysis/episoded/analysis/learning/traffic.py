"""Messages as columns of numbers, so that many of them fit in memory. A message is known by its *row*."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from episoded.analysis.learning.words import names_an_id, words_of
from episoded.capture.parsing.times import parse_time
from episoded.schemas.selectors import DESTINATION

MOST_TEXTS = 400
"""A column with more values than this keeps only their codes."""
_FIRST_SAMPLES, _SAMPLE_EVERY = 50, 97
_LARGEST_NUMBER = 2**62
_HASH_BITS = _LARGEST_NUMBER - 1
_SMALL_NUMBER = 10_000
_EARLIEST_YEAR, _LATEST_YEAR = 2005, 2100
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}").fullmatch


class Selected(NamedTuple):
    """What a column holds, as a profile would name it."""

    path: str
    pattern: str | None = None


class Column:
    """The values at one place. Equal values have equal codes: a whole number's is itself, others are negative."""

    def __init__(self, place: Selected) -> None:
        self.place = place
        self.rows, self.codes = array("I"), array("q")
        self.texts: dict[int, str] = {}
        self.samples: list[tuple[int, Any]] = []
        """Some rows, with their values as they were sent."""
        self.can_match = True
        """False for an attribute of a structured CloudEvent, which a follow-up's `match` does not read."""

    def add(self, row: int, value: str | float) -> None:
        # Some encoders write every number as a float. A profile reads the id 7.0 as 7.
        if type(value) is float and value.is_integer() and names_an_id(self.words):
            value = int(value)
        if type(value) is str:
            is_whole = value.isdigit() and _WHOLE_NUMBER(value)
            code = int(value) if is_whole else -1 - (hash(value) >> 1 & _HASH_BITS)
        elif type(value) is int and 0 <= value < _LARGEST_NUMBER:
            code = value
        else:
            # Writing a fraction in decimal is slow, and no id is one.
            code = -1 - (hash(value.hex() if type(value) is float else str(value)) >> 1 & _HASH_BITS)
        count = len(self.rows)
        self.rows.append(row)
        self.codes.append(code)
        if len(self.texts) <= MOST_TEXTS and code not in self.texts:
            self.texts[code] = str(value)[:300]
        if count < _FIRST_SAMPLES or count % _SAMPLE_EVERY == 0:
            self.samples.append((row, value[:300] if isinstance(value, str) else value))

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return zip(self.rows, self.codes, strict=True)

    def by_row(self) -> dict[int, int]:
        return dict(iter(self))

    def texts_by_row(self, rows: int) -> list[str | None]:
        """Only for a column that `has_few_values`."""
        found: list[str | None] = [None] * rows
        for row, code in self:
            found[row] = self.texts[code]
        return found

    @property
    def has_few_values(self) -> bool:
        return len(self.texts) <= MOST_TEXTS

    @cached_property
    def words(self) -> list[str]:
        return words_of(self.place.path)

    @cached_property
    def is_numeric(self) -> bool:
        return min(self.codes) >= 0

    @cached_property
    def is_small_number(self) -> bool:
        """Two counters that begin low share their values by chance."""
        return self.is_numeric and min(self.codes) < _SMALL_NUMBER

    @cached_property
    def is_time(self) -> bool:
        moments = (parse_time(value) for _, value in self.samples[:_FIRST_SAMPLES])
        plausible = all(at and _EARLIEST_YEAR < at.year < _LATEST_YEAR for at in moments)
        return plausible and not (self.is_numeric and {"id", "key", "number", "no"} & {*self.words})

    @cached_property
    def may_identify(self) -> bool:
        """Whether it could hold ids, and not measures, times or prose."""
        values = [value for _, value in self.samples]
        is_measure = any(isinstance(value, float) and not value.is_integer() for value in values)
        is_measure |= all(isinstance(value, float) for value in values)
        is_prose = any(isinstance(value, str) and value.count(" ") > 2 for value in values)
        return not (is_measure or is_prose or self.is_time)


class Receipt(NamedTuple):
    agent: str
    digest: int
    at: float


class Commit(NamedTuple):
    offset: int
    at: float
    was_seen: bool
    """False for an offset that was there before the group was first read, so that its time says nothing."""


@dataclass
class Traffic:
    at: list[float] = field(default_factory=list)
    """When each message was sent, in seconds since 1970."""
    recorded_until: list[float] = field(default_factory=list)
    """For each message, when its recording ends."""
    digests: list[int] = field(default_factory=list)
    """Equal for equal bodies."""
    shapes: list[int] = field(default_factory=list)
    """Equal for messages with the same destination and the same fields."""
    offsets: dict[int, tuple[int, int]] = field(default_factory=dict)
    """By row: its Kafka partition and offset."""
    columns: dict[Selected, Column] = field(default_factory=dict)
    destinations: list[str | None] = field(default_factory=list)
    receipts: list[Receipt] = field(default_factory=list)
    declared_kinds: dict[str, str] = field(default_factory=dict)
    commits: dict[str, dict[tuple[str, int], list[Commit]]] = field(default_factory=dict)
    """By consumer group, then by topic and partition."""
    unreadable: int = 0
    first_unreadable: str | None = None
    is_cut_short: bool = False

    def __len__(self) -> int:
        return len(self.at)

    def column(self, path: str) -> Column | None:
        return self.columns.get(Selected(path))

    def in_messages(self) -> list[Column]:
        """All columns but the destination."""
        return [column for place, column in self.columns.items() if place.path != DESTINATION]
