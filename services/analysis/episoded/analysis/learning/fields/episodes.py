"""Chooses the type and the episode together: the right pair gives episodes that begin alike and hold many types."""

from collections import Counter
from typing import NamedTuple

from episoded.analysis.learning import words
from episoded.analysis.learning.fields.keys import Key, KeyFinder
from episoded.analysis.learning.fields.types import Typing
from episoded.analysis.learning.traffic import Column, Traffic
from episoded.schemas.selectors import KEY

_MOST_KEYS, _MOST_WITH_LINKS, _MOST_WORKFLOWS = 40, 5, 6
_SAMPLE_ROWS, _SAMPLE_GROUPS = 6000, 600


class Choice(NamedTuple):
    typing: Typing
    keys: list[Key]
    """One for each workflow on the bus."""


class _Sample(NamedTuple):
    """Some of a key's episodes."""

    groups: list[list[int]]
    episodes: int
    coverage: float
    linked: set[int]


def choose(traffic: Traffic, typings: list[Typing], finder: KeyFinder, ignored: set[int]) -> Choice:
    rows = set(range(len(traffic))) - ignored
    typing, key = _best(traffic, typings, finder, rows)
    keys: list[Key] = []
    while key and len(keys) < _MOST_WORKFLOWS:
        # Order 7 and invoice 7 would be one episode.
        values = set(key.of_row.values())
        if all(values.isdisjoint(earlier.of_row.values()) for earlier in keys):
            keys.append(key)
        rows -= key.of_row.keys()
        key = _best(traffic, [typing], finder, rows)[1] if rows else None
    return Choice(typing, keys)


def _best(
    traffic: Traffic, typings: list[Typing], finder: KeyFinder, rows: set[int]
) -> tuple[Typing, Key | None]:
    type_counts = [len({typing.types[row] for row in rows}) for typing in typings]
    scores: dict[tuple[int, Column], float] = {}
    for column in sorted(finder.columns, key=_promise, reverse=True)[:_MOST_KEYS]:
        sample = _sample(finder.key(column, rows), traffic, len(rows))
        for number, typing in enumerate(typings):
            if column.place not in typing.places and (
                fit := _fit(sample, typing, type_counts[number], column)
            ):
                scores[number, column] = fit + typing.merit + _merit(column, typing)
    if not scores:
        return typings[0], None
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    number = ranked[0][0]
    typing = typings[number]

    def with_links(column: Column) -> tuple[float, Key]:
        key = finder.key(column, rows)
        finder.add_links(key, rows)
        fit = _fit(_sample(key, traffic, len(rows)), typing, type_counts[number], column)
        return fit + _merit(column, typing) - 0.01 * (len(key.links) + len(key.columns)), key

    finalists = [column for each, column in ranked if each == number][:_MOST_WITH_LINKS]
    return typing, max(map(with_links, finalists), key=lambda scored: scored[0])[1]


def _promise(column: Column) -> tuple[bool, bool, int]:
    return words.names_an_id(column.words), len(column.texts) > 20, len(column)


def _merit(column: Column, typing: Typing) -> float:
    """Decides between keys that fit alike, such as an order's number and its customer's, who ordered once."""
    in_types = set().union(*(words.stems_of(name) for name in set(typing.types[:_SAMPLE_ROWS]) if name))
    return (
        0.04 * (words.names_an_id(column.words) and column.place.path != KEY)
        + 0.07 * words.names_a_workflow(column.words)
        + 0.04 * bool(words.stems_of(" ".join(words.core(column.words))) & in_types)
        + 0.01 * (column.place.path[0] != "$")
        - 0.08 * words.names_a_party(column.words)
    )


def _sample(key: Key, traffic: Traffic, messages: int) -> _Sample:
    groups = key.groups(traffic.at)
    chosen, size = [], 0
    for group in groups[:: 1 + len(groups) // _SAMPLE_GROUPS]:
        chosen.append(group if len(group) < _SAMPLE_ROWS // 3 else group[:1000] + group[-1000:])
        if (size := size + len(chosen[-1])) > _SAMPLE_ROWS:
            break
    return _Sample(chosen, len(groups), len(key.of_row) / messages, key.linked)


def _fit(sample: _Sample, typing: Typing, type_count: int, column: Column) -> float:
    """From 0 to 1. It is 0 for a key that ties no two types together."""
    types = typing.types
    present: Counter[str | None] = Counter()
    first: Counter[str | None] = Counter()
    tied_types: set[str | None] = set()
    tied = once = size = last_once = 0
    for group in sample.groups:
        counts = Counter(map(types.__getitem__, group))
        present.update(counts.keys())
        first[types[group[0]]] += counts[types[group[0]]] == 1 and group[0] not in sample.linked
        last_once += counts[types[group[-1]]] == 1
        size, once = size + len(group), once + len(counts)
        if len(counts) > 1:
            tied, tied_types = tied + len(group), tied_types | counts.keys()
    if tied < 0.3 * size or not tied:
        return 0
    starts = sum(count for name, count in first.items() if count >= 0.8 * present[name]) / len(sample.groups)
    if (
        starts < 0.5
        and not words.names_an_id(column.words)
        and (sample.episodes < 10 or column.is_small_number)
    ):
        return 0
    coverage = (sample.coverage * tied / size + len(tied_types) / type_count) / 2
    # Ids taken for types, and types for ids, fit just as well. But there are more ids than types.
    is_swapped = not typing.is_named and type_count > sample.episodes and not words.names_an_id(column.words)
    regularity = 0.35 + 0.5 * starts + 0.05 * last_once / len(sample.groups) + 0.1 * once / size
    return coverage * regularity * (0.5 if is_swapped else 1)
