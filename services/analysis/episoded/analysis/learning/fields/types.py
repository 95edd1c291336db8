"""The places that may hold a message's type. Which one does is decided together with the episode."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from math import log
from typing import NamedTuple

from episoded.analysis.learning import words
from episoded.analysis.learning.reading import CLOUD_TYPE
from episoded.analysis.learning.traffic import Column, Selected, Traffic
from episoded.schemas.selectors import DESTINATION, KEY

_MOST_CANDIDATES = 8
_MOST_ROWS = 20_000
_ID_PART = re.compile(r"[0-9a-fA-F-]{8,}|\d+")


class Joined(NamedTuple):
    parts: tuple[Selected, ...]


class Typing(NamedTuple):
    places: tuple[Selected | Joined, ...]
    """The first that holds a value counts."""
    types: list[str | None]
    """By row."""
    merit: float
    """How much its name and the shapes of the messages speak for it."""
    is_named: bool
    """Its name alone makes it plausible."""


def type_candidates(traffic: Traffic, ignored: set[int]) -> list[Typing]:
    """Best first. The `ignored` rows get no type."""
    rows = [row for row in range(0, len(traffic), 1 + len(traffic) // _MOST_ROWS) if row not in ignored]
    found = []
    for typing in _typings(traffic, len(traffic) - len(ignored)):
        for row in ignored:
            typing.types[row] = None
        explained = _share_explained(
            [typing.types[row] for row in rows], [traffic.shapes[row] for row in rows]
        )
        found.append(typing._replace(merit=typing.merit + 0.3 * explained))
    return sorted(found, key=lambda typing: -typing.merit)[:_MOST_CANDIDATES]


def _typings(traffic: Traffic, messages: int) -> Iterator[Typing]:
    size, topic = len(traffic), traffic.column(DESTINATION)
    topics = topic if topic and topic.has_few_values else None
    columns = sorted(filter(_may_be_a_type, traffic.in_messages()), key=len, reverse=True)
    named = [column for column in columns if _is_named(column)]
    if topics:
        yield Typing((topics.place,), topics.texts_by_row(size), 0.2 if len(topics.texts) > 1 else -0.3, True)
    for column in columns:
        if column in named:
            places, types = _first_of([column, *named, *filter(None, [topics])], size)
            merit = 0.3 * len(column) / size + 0.1 * (column.place.path == CLOUD_TYPE)
            yield Typing(places, types, merit - 0.2 * (len(column.texts) == 1), True)
        elif len(column) >= 0.95 * messages and 1 < len(column.texts) <= len(column) / 2:
            merit = -0.3 if words.names_a_sender(column.words) else 0.1 * words.names_a_state(column.words)
            yield Typing((column.place,), column.texts_by_row(size), merit, False)
        is_qualifier = (column in named or words.names_a_state(column.words)) and column.place.path
        if topics and is_qualifier and len(column) >= messages / 2:
            yield from _joined(topics, column, size)


def _is_named(column: Column) -> bool:
    return column.place.path == CLOUD_TYPE or words.names_a_type(column.words)


def _may_be_a_type(column: Column) -> bool:
    texts = column.texts.values()
    if not column.has_few_values or column.is_time or max(map(len, texts)) > 200:
        return False
    if _is_named(column):
        return True
    # Ids differ in their digits.
    without_digits = {_ID_PART.sub("", text) for text in texts}
    is_id = words.names_an_id(column.words) and column.place.path != KEY
    return not (is_id or column.is_numeric) and column.may_identify and len(without_digits) > 0.7 * len(texts)


def _first_of(columns: list[Column], size: int) -> tuple[tuple[Selected, ...], list[str | None]]:
    places: list[Selected] = []
    types: list[str | None] = [None] * size
    for column in columns:
        if added := [(row, code) for row, code in column if types[row] is None]:
            places.append(column.place)
            for row, code in added:
                types[row] = column.texts[code]
    return tuple(places), types


def _joined(topics: Column, column: Column, size: int) -> Iterator[Typing]:
    """For a field such as `action` on a topic for each kind of thing, where neither says enough alone."""
    pairs = list(zip(topics.texts_by_row(size), column.texts_by_row(size), strict=True))
    names = {pair: ".".join(filter(None, pair)) if pair[0] else None for pair in set(pairs)}
    whole = sum(all(pair) for pair in names)
    if whole > max(len(column.texts), len({topic for topic, value in names if value})):
        joined = Joined((topics.place, column.place))
        places = (joined, topics.place) if len(column) < size else (joined,)
        yield Typing(places, [names[pair] for pair in pairs], 0.25 if _is_named(column) else 0.1, True)


def _share_explained(types: list[str | None], shapes: list[int]) -> float:
    """How far a message's type tells its destination and its fields: from 0 to 1."""
    whole = _entropy(shapes)
    return (
        (whole + _entropy(types) - _entropy(zip(types, shapes, strict=True))) / whole if whole > 1e-9 else 0
    )


def _entropy(values: Iterable[object]) -> float:
    counts = Counter(values)
    total = counts.total()
    return -sum(count / total * log(count / total) for count in counts.values())
